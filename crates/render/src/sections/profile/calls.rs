//! The RDMA calls that were counted inside the program, and the traffic that they posted.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::profile::{Part, SizeClass, Traffic};
use model::units;

use super::percent_of;
use crate::page::{Page, Table, joined};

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
    let sums = sums.into_iter().sorted_by_key(|(_, (_, ns, _))| std::cmp::Reverse(*ns));
    let row = |(name, (count, ns, is_estimate)): (&str, (u64, Option<u64>, bool))| {
        let mark = if is_estimate { "~" } else { "" };
        let time =
            |ns: Option<u64>| ns.map_or("-".into(), |ns| format!("{mark}{}", units::time(ns)));
        vec![name.to_owned(), units::grouped(count), time(ns.map(|ns| ns / count.max(1))), time(ns)]
    };
    page.heading("Calls: wall time over the whole run (~ is scaled up from those that were timed)");
    let rows = sums.take(MOST_ROWS).map(row).collect();
    page.table(&Table { rows, ..Table::new(&["", "count", "each", "in all"]) });
    if let Some((part, traffic)) = parts.iter().find_map(|part| Some((part, part.traffic()?))) {
        let whose = if parts.len() > 1 { format!(" of {}", part.title()) } else { String::new() };
        page.heading(&format!("Traffic{whose}"));
        shape(page, traffic);
    }
}

fn shape(page: &mut dyn Page, traffic: &Traffic) {
    const LABEL: usize = 10;
    let share = |count: u64| percent_of(count, traffic.requests);
    let with_bytes = |count: u64, bytes: Option<u64>| match bytes.filter(|_| traffic.bytes() > 0) {
        Some(bytes) => {
            format!(
                "{} ({} of bytes)",
                share(count),
                percent_of(bytes.min(traffic.bytes()), traffic.bytes())
            )
        }
        None => share(count),
    };
    let operation = |(name, &count): (&String, &u64)| {
        let bytes = traffic.operation_bytes.get(name).filter(|_| traffic.operations.len() > 1);
        format!("{name} {}", with_bytes(count, bytes.copied()))
    };
    let (requests, bytes) = (units::grouped(traffic.requests), units::rough_size(traffic.bytes()));
    let operations = traffic.operations.iter().map(operation).join(", ");
    page.fact("requests", LABEL, &format!("{requests} with {bytes}: {operations}"));
    // The classes that have the most of either the requests or the bytes.
    let weight = |it: &&SizeClass| {
        (it.count as f64 / traffic.requests as f64)
            .max(it.bytes() as f64 / traffic.bytes().max(1) as f64)
    };
    let sizes = traffic.sizes.iter().sorted_by(|a, b| weight(b).total_cmp(&weight(a))).take(4);
    let size = |it: &SizeClass| {
        format!(
            "{} {}",
            units::rough_size(it.mean_bytes),
            with_bytes(it.count, (traffic.sizes.len() > 1).then(|| it.bytes()))
        )
    };
    page.fact(
        "sizes",
        LABEL,
        &sizes.sorted_by_key(|it| std::cmp::Reverse(it.bytes())).map(size).join(", "),
    );
    let facts = [
        Some(format!("{:.1} requests a post", traffic.requests_a_post())),
        Some(format!("{} signalled", share(traffic.signalled))),
        Some(format!("{} inline (up to {} B)", share(traffic.inlined), traffic.max_inline_bytes)),
        traffic.outstanding.map(|count| format!("about {count:.0} in flight")),
        traffic.mtu_bytes.map(|bytes| format!("path MTU {bytes}")),
    ];
    page.fact("shape", LABEL, &joined(facts));
    if let Some(command) = &traffic.benchmark {
        let text = "run this, with `rdmalens serve` on HOST; then without the flags, for the best:";
        page.fact("to compare", LABEL, text);
        page.command(command);
    }
}
