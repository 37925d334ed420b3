//! A fabric: what it is made of, and how it was read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::fabric::{FabricGraph, FabricResult, FabricSource};
use model::text::counted;
use model::units::{self, grouped};

use crate::page::{Page, Picture, Table};

const MOST_MANAGERS: usize = 8;

pub(super) fn headline(fabric: &FabricResult) -> String {
    let links = counted(fabric.links.len() as u64, "link");
    let size = format!("{} and {links}", counted(fabric.switches.len() as u64, "switch"));
    let whole = if fabric.gaps.is_empty() { "a fabric" } else { "part of a fabric" };
    match fabric.faults.len() {
        0 => format!("No fault was found in {whole} of {size}."),
        faults => format!("{} in {whole} of {size}.", counted(faults as u64, "fault")),
    }
}

/// A switch's name in at most `room` characters, for a drawing.
pub(crate) fn switch_label(name: &str, room: usize) -> String {
    // A managed switch calls itself `MF0;NAME:MODEL/U1`.
    let own = name.strip_prefix("MF0;").and_then(|it| it.split(':').next()).unwrap_or(name);
    // Names that are too long usually differ at their ends.
    match own.chars().count().checked_sub(room) {
        Some(excess @ 1..) => "…".chars().chain(own.chars().skip(excess + 1)).collect(),
        _ => own.into(),
    }
}

/// The usual name of a tier, where 0 is that of the hosts.
pub(crate) fn tier_name(tier: u8) -> String {
    match tier {
        0 => "host".into(),
        1 => "leaf".into(),
        2 => "spine".into(),
        3 => "core".into(),
        _ => format!("tier {tier}"),
    }
}

pub(super) fn write(page: &mut dyn Page, fabric: &FabricResult) {
    let graph = FabricGraph::new(fabric);
    let from = fabric.read_from.join(", ");
    page.heading(&match fabric.source {
        FabricSource::Live => format!("Fabric, read from {from}"),
        FabricSource::Ibnetdiscover => format!("Fabric in {from}, from ibnetdiscover"),
        FabricSource::IbnetdiscoverPorts => format!("Fabric in {from}, from ibnetdiscover -p"),
        FabricSource::Iblinkinfo => format!("Fabric in {from}, from iblinkinfo"),
    });
    let mut fact = |label, text: String| page.fact(label, 8, &text);
    let tiers = graph.tiers.iter().counts().into_iter().sorted();
    let tiers = tiers
        .map(|(&tier, count)| format!("{} {}", grouped(count as u64), tier_name(tier)))
        .join(", ");
    fact(
        "switches",
        if tiers.is_empty() {
            "none".into()
        } else {
            format!("{}: {tiers}", grouped(graph.tiers.len() as u64))
        },
    );
    fact("adapters", adapters(fabric));
    if !fabric.routers.is_empty() {
        fact("routers", grouped(fabric.routers.len() as u64));
    }
    for manager in fabric.subnet_managers.iter().flatten().take(MOST_MANAGERS) {
        let state = manager.state.map_or("no answer", |it| it.name());
        let priority = manager.priority.map_or(String::new(), |it| format!(", priority {it}"));
        fact("manager", format!("{}: {state}{priority}", graph.end_title(&manager.at)));
    }
    match &fabric.counters {
        None => fact(
            "not seen",
            "error counters and subnet managers, which only a live reading has".into(),
        ),
        Some(counters) => fact(
            "counters",
            match (counters.ports_read, counters.interval_ns) {
                (0, _) => "none could be read".into(),
                (read, None) => format!("no errors on {}", counted(read.into(), "port")),
                (read, Some(ns)) => format!(
                    "read on {}, and again within {}",
                    counted(read.into(), "port"),
                    units::time(ns)
                ),
            },
        ),
    }
    if !fabric.other_ports.is_empty() {
        fact(
            "not read",
            format!("the subnet of {}. Choose it with --device", fabric.other_ports.join(", ")),
        );
    }
    if !fabric.links.is_empty() {
        page.gap();
        page.table(&links(&graph));
    }
    page.picture(Picture::Fabric(&graph));
}

fn adapters(fabric: &FabricResult) -> String {
    let (inside, others): (Vec<_>, Vec<_>) =
        fabric.adapters.iter().partition(|it| it.is_aggregation_node());
    let named: Vec<&str> = others.iter().filter_map(|it| Some(it.host_and_device()?.0)).collect();
    let hosts = counted(BTreeSet::from_iter(&named).len() as u64, "host");
    let parts = [
        (named.len(), format!("in {hosts}")),
        (others.len() - named.len(), "without a host's name".into()),
        (inside.len(), "for aggregation in switches".into()),
    ];
    let parts: Vec<_> = parts.into_iter().filter(|it| it.0 > 0).collect();
    let all = grouped(fabric.adapters.len() as u64);
    match &parts[..] {
        [] => all,
        [(_, only)] => format!("{all} {only}"),
        _ => format!(
            "{all}: {}",
            parts
                .iter()
                .map(|(count, what)| format!("{} {what}", grouped(*count as u64)))
                .join(", ")
        ),
    }
}

/// How many links of each rate join each two tiers.
fn links(graph: &FabricGraph<'_>) -> Table {
    let mut counts = BTreeMap::<_, u64>::new();
    for (link, nodes) in graph.fabric.links.iter().zip(&graph.link_nodes) {
        let Some(mut nodes) = *nodes else { continue };
        nodes.sort_by_key(|&it| graph.tier(it));
        let is_other = !graph.is_switch(nodes[0]) && !graph.is_host_adapter(nodes[0]);
        let between = match graph.nodes[nodes[0]].is_aggregation_node() {
            _ if !is_other => Ok(nodes.map(|it| graph.tier(it))),
            true => Err("aggregation nodes"),
            false => Err("routers"),
        };
        let fastest_first = Reverse(link.rate().map(|it| (it.capacity(), it)));
        *counts.entry((between, fastest_first)).or_default() += 1;
    }
    let mut rows = Vec::new();
    for ((between, Reverse(rate)), count) in counts {
        let between = between.map_or_else(str::to_owned, |tiers| tiers.map(tier_name).join(" to "));
        let (name, bits) =
            rate.map(|(_, it)| (it.to_string(), units::link_rate(it.bits_per_second()))).unzip();
        rows.push(vec![
            between,
            name.unwrap_or("unknown".into()),
            bits.unwrap_or("-".into()),
            grouped(count),
        ]);
    }
    Table { rows, has_two_name_columns: true, ..Table::new(&["links", "lanes", "rate", "count"]) }
}
