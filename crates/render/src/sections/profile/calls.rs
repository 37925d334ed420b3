//! The RDMA calls that were counted inside the program, and the traffic that they posted.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::profile::{Part, Traffic};
use model::units;

use crate::page::{Page, Table};

const MOST_ROWS: usize = 10;

pub(super) fn write(page: &mut dyn Page, parts: &[Part]) {
    let mut sums: BTreeMap<&str, (u64, Option<u64>, bool)> = BTreeMap::new();
    for call in parts.iter().flat_map(|part| &part.calls).flat_map(|calls| &calls.calls) {
        let (count, ns, is_estimate) = sums.entry(&call.name).or_default();
        *count = count.saturating_add(call.count);
        *ns = call.ns.map(|more| ns.unwrap_or(0).saturating_add(more)).or(*ns);
        *is_estimate |= call.timed < call.count;
    }
    if sums.is_empty() {
        return;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, (_, ns, _))| std::cmp::Reverse(*ns));
    let row = |&(name, (count, ns, is_estimate)): &(&str, (u64, Option<u64>, bool))| {
        let time = |ns: Option<u64>| {
            ns.map_or("-".into(), |ns| {
                format!("{}{}", if is_estimate { "~" } else { "" }, units::time(ns))
            })
        };
        vec![name.to_owned(), units::grouped(count), time(ns.map(|ns| ns / count.max(1))), time(ns)]
    };
    page.heading("Calls: wall time over the whole run (~ is scaled up from those that were timed)");
    let rows = sums.iter().take(MOST_ROWS).map(row).collect();
    page.table(&Table { rows, ..Table::new(&["", "count", "each", "in all"]) });
    if let Some((part, traffic)) =
        parts.iter().find_map(|part| Some((part, part.calls.as_ref()?.traffic.as_ref()?)))
    {
        page.heading(&if parts.len() > 1 {
            format!("Traffic of {}", part.title())
        } else {
            "Traffic".into()
        });
        shape(page, traffic);
    }
}

fn shape(page: &mut dyn Page, traffic: &Traffic) {
    const LABEL: usize = 10;
    let share =
        |count: u64| format!("{:.0}%", 100.0 * count as f64 / traffic.requests.max(1) as f64);
    let mut operations =
        traffic.operations.iter().map(|(name, count)| format!("{name} {}", share(*count)));
    page.fact(
        "requests",
        LABEL,
        &format!("{}: {}", units::grouped(traffic.requests), operations.join(", ")),
    );
    let mut sizes = traffic.sizes.clone();
    sizes.sort_by_key(|class| std::cmp::Reverse(class.count));
    let mut sizes = sizes
        .iter()
        .take(4)
        .map(|class| format!("{} {}", units::rough_size(class.mean_bytes), share(class.count)));
    page.fact("sizes", LABEL, &sizes.join(", "));
    let facts = [
        Some(format!("{:.1} requests a post", traffic.requests_a_post())),
        Some(format!("{} signalled", share(traffic.signalled))),
        Some(format!("{} inline (up to {} B)", share(traffic.inlined), traffic.max_inline_bytes)),
        traffic.outstanding.map(|count| format!("about {count:.0} in flight")),
        traffic.mtu_bytes.map(|bytes| format!("path MTU {bytes}")),
    ];
    page.fact("shape", LABEL, &facts.into_iter().flatten().join(", "));
    if let Some(command) = &traffic.benchmark {
        page.fact(
            "to compare",
            LABEL,
            "run this, with `rdmalens serve` on HOST; then without the flags, for the best:",
        );
        page.command(command);
    }
}
