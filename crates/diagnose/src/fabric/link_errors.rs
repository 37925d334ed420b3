//! What a link's error counters show. A count that stands may be years old, so only one that
//! rises, or that can rise no further, is a fault.

use knowledge::counters::{self, CounterClass};
use model::fabric::{FabricGraph, LinkEnd};
use model::units::{self, grouped};
use model::{Cause, Finding};

use super::located::Located;
use super::names::address;
use crate::doctor::{MANY_ERRORS, MANY_LINK_DOWNS};
use crate::evidence::first_lines;

/// It counts packets that a link further back has damaged, so it says nothing about its own.
const DAMAGED_ELSEWHERE: &str = "port_rcv_remote_physical_errors";

/// One counter of one port.
#[derive(Clone, Copy)]
pub(super) struct PortCounter<'a> {
    link: usize,
    pub end: &'a LinkEnd,
    name: &'a str,
    count: u64,
    /// 0 if it did not rise.
    rise: u64,
    pub class: CounterClass,
}

impl PortCounter<'_> {
    /// Whether it counts trouble on the port's own cable.
    pub fn is_of_cable(&self) -> bool {
        self.class != CounterClass::Loss && self.name != DAMAGED_ELSEWHERE
    }

    pub fn is_stuck(&self) -> bool {
        counters::is_stuck(self.name, self.count)
    }

    /// Whether it rose by more than a sound link may count. Among thousands of sound links, one
    /// error in a few seconds is to be expected somewhere.
    pub fn is_rising(&self, graph: &FabricGraph<'_>) -> bool {
        let hours = interval_ns(graph) as f64 / 3600e9;
        match counters::find(self.name).and_then(|it| it.most_per_hour) {
            Some(most @ 1..) => self.rise as f64 > 1.0 + 2.0 * most as f64 * hours,
            _ => self.rise > 0,
        }
    }

    pub fn line(&self, graph: &FabricGraph<'_>) -> String {
        let (name, count) = (self.name, grouped(self.count));
        let state = match self.rise {
            0 if self.is_stuck() => format!("is stuck at its top of {count}"),
            0 => format!("is {count}"),
            rise => format!(
                "rose by {} in {}, to {count}",
                grouped(rise),
                units::time(interval_ns(graph))
            ),
        };
        format!("{}: {name} {state}", graph.end_title(self.end))
    }

    /// The command that clears its port's error counters. The mask spares those of traffic.
    pub fn reset_command(&self) -> Option<String> {
        Some(format!("perfquery -R {} 0x0fff", address(self.end)?))
    }
}

fn interval_ns(graph: &FabricGraph<'_>) -> u64 {
    graph.fabric.counters.as_ref().and_then(|it| it.interval_ns).unwrap_or(0)
}

/// The error counters at both ends of a link that are not 0.
pub(super) fn of_link<'a>(graph: &FabricGraph<'a>, link: usize) -> Vec<PortCounter<'a>> {
    let of_end = |end: &'a LinkEnd| {
        end.counters.iter().filter_map(move |(name, &count)| {
            let rise = end.rises.get(name).copied().unwrap_or(0);
            Some(PortCounter { link, end, name, count, rise, class: counters::class(name)? })
        })
    };
    graph.fabric.links[link].ends().into_iter().flat_map(of_end).collect()
}

/// The findings about the counters of links that have no finding of their own.
pub(super) fn of_other_links(
    graph: &FabricGraph<'_>,
    mut all: Vec<PortCounter<'_>>,
) -> Vec<Located> {
    all.sort_by_key(|it| std::cmp::Reverse((it.rise, it.count)));
    let group = |finding: Finding, is_wanted: &dyn Fn(&PortCounter<'_>) -> bool| {
        let counters: Vec<_> = all.iter().filter(|it| is_wanted(it)).collect();
        let finding = finding.evidence_lines(first_lines(counters.iter().map(|it| it.line(graph))));
        (!counters.is_empty())
            .then(|| Located::at_links(finding, counters.iter().map(|it| it.link)))
    };
    // One slow receiver or one wrong partition makes many ports drop packets, so they share a finding.
    let dropping = Finding::warning("fabric.discards", Cause::PACKET_LOSS, "Ports are dropping packets")
        .next("For port_xmit_discards, look at what the port leads to: a host that hangs, or a slow or bad link further on")
        .next("For constraint errors, compare the job's partition key with the subnet manager's partitions");
    let summary =
        "Counters of dropped or damaged packets are stuck at their top, so new ones do not show";
    let stuck = Finding::warning("fabric.stuck-discards", Cause::PACKET_LOSS, summary)
        .next_command("They may be old. Clear the fabric's error counters, and read them again after some traffic", "ibqueryerrors --clear-errors");
    let summary = "Some links have counted many errors, and none just now";
    let old = Finding::info("fabric.old-errors", Cause::CABLE_FAULT, summary)
        .confidence(model::Confidence::Possible)
        .next_command("Watch them for longer, while jobs run", "rdmalens fabric --interval 10m");
    let is_large = |it: &PortCounter<'_>| {
        it.count >= if it.class == CounterClass::LinkDowned { MANY_LINK_DOWNS } else { MANY_ERRORS }
    };
    let found = [
        group(dropping, &|it| it.class == CounterClass::Loss && it.rise > 0),
        group(stuck, &|it| it.is_stuck() && it.rise == 0),
        group(old, &|it| it.is_of_cable() && is_large(it)),
    ];
    found.into_iter().flatten().chain(unread(graph).map(Located::from)).collect()
}

/// Says so if counters could not be read, since those links may have errors that no finding names.
fn unread(graph: &FabricGraph<'_>) -> Option<Finding> {
    let coverage = graph.fabric.counters.as_ref().filter(|it| it.ports_unread > 0)?;
    let (unread, all) = (u64::from(coverage.ports_unread), u64::from(coverage.ports_read));
    let summary = format!(
        "The error counters of {} of {} ports could not be read",
        grouped(unread),
        grouped(all + unread)
    );
    let finding = Finding::info("fabric.counters-unread", Cause::INCONCLUSIVE, summary)
        .evidence("a port answers only if it is active, has a LID of its own, shares a partition with this host and has no PM_Key");
    Some(finding.next(
        "Run it on the subnet manager's host, which is a full member of the default partition",
    ))
}
