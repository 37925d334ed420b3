//! The communication calls that take the most time, with the places that make them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use model::profile::{ProfileResult, Site};
use model::units;

use super::percent_of;
use crate::page::{Page, shortened};

const MOST_SHOWN: usize = 8;
const LABEL: usize = 5;

/// `all_ns` is the time of all threads in the steady run.
pub(super) fn write(page: &mut dyn Page, result: &ProfileResult, all_ns: u64) {
    let by_place = result.sites.iter().into_group_map_by(|site| site.place());
    let total = |sites: &[&Site]| sites.iter().map(|site| site.ns).fold(0, u64::saturating_add);
    let worth_showing = by_place.values().filter(|sites| total(sites) > all_ns / 200);
    let heaviest = worth_showing
        .sorted_by_key(|sites| (Reverse(total(sites)), sites[0].place()))
        .take(MOST_SHOWN);
    for (at, sites) in heaviest.enumerate() {
        if at == 0 {
            page.heading("Call sites: their share of the time, on CPU and blocked");
        }
        let ns = total(sites);
        page.fact(&percent_of(ns, all_ns), LABEL, &shortened(&sites[0].title(), 200));
        page.fact(
            "",
            LABEL,
            &format!("{}; {}", times(sites, result.ranks.len()), layers(sites, ns)),
        );
    }
}

/// The time of a lone rank, or the least and the most of several.
fn times(sites: &[&Site], ranks: usize) -> String {
    let of = |site: &Site| {
        let rank = site.rank.filter(|_| ranks > 1).map(|rank| format!(" in rank {rank}"));
        units::time(site.ns) + &rank.unwrap_or_default()
    };
    match sites.iter().minmax_by_key(|site| site.ns).into_option() {
        Some((least, most)) if sites.len() > 1 => format!("from {} to {}", of(least), of(most)),
        only => only.map(|(site, _)| of(site)).unwrap_or_default(),
    }
}

fn layers(sites: &[&Site], all_ns: u64) -> String {
    let mut sums = BTreeMap::<&str, u64>::new();
    for layer in sites.iter().flat_map(|site| &site.layers) {
        let sum = sums.entry(&layer.name).or_default();
        *sum = sum.saturating_add(layer.ns);
    }
    let largest =
        sums.into_iter().filter(|(_, ns)| *ns >= all_ns / 50).sorted_by_key(|it| Reverse(it.1));
    largest.take(4).map(|(name, ns)| format!("{name} {}", percent_of(ns, all_ns))).join(", ")
}
