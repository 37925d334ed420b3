//! What `top` and `watch` show of a history.

use std::time::SystemTime;

use knowledge::counters::{CounterClass, class, find};
use model::monitor::history::{NodeHistory, PortHistory};
use model::monitor::status::{CounterStatus, PeerStatus, PortStatus, WatchStatus};
use model::monitor::top::{PortActivity, TopResult, TroubleCount};

use crate::tracker::Tracker;
use crate::traffic;

/// The rails first. Names are in the order of their numbers, so `mlx5_2` is ahead of `mlx5_10`.
fn in_order(history: &NodeHistory) -> Vec<&PortHistory> {
    let mut ports: Vec<_> = history.ports.values().collect();
    ports.sort_by_key(|it| (!it.is_rail, it.port.name.device.len()));
    ports
}

/// The ports in the latest sample. The caller adds the interval and the processes.
pub fn top_result(tracker: &Tracker) -> TopResult {
    let history = tracker.history();
    TopResult {
        host: history.snapshot.machine.name.clone(),
        ports: in_order(history).into_iter().map(activity).collect(),
        ..TopResult::default()
    }
}

fn activity(it: &PortHistory) -> PortActivity {
    let [sent_bits_per_second, received_bits_per_second] = traffic::bits_per_second(it);
    let link = it.port.bits_per_second.filter(|_| it.port.has_link() && !it.is_gone);
    let trouble = |wanted| {
        let counters = it.counters.iter().filter(|(name, _)| class(name) == Some(wanted));
        let is_complete = counters.clone().all(|(_, it)| it.value.is_some() && !it.is_stuck);
        let counts = counters.map(|(_, it)| TroubleCount { now: it.risen, total: it.total });
        let most = counts
            .reduce(|a, b| TroubleCount { now: a.now.max(b.now), total: a.total.max(b.total) });
        most.filter(|it| is_complete || it.total > 0)
    };
    let risen =
        it.counters.iter().filter(|(name, series)| series.risen > 0 && class(name).is_some());
    PortActivity {
        name: it.port.name.clone(),
        state: if it.is_gone { "gone".to_owned() } else { it.port.state.clone() },
        rail: it.is_rail,
        link_bits_per_second: link,
        ceiling_bits_per_second: link
            .map(|link| pcie_limit(it).map_or(link, |pcie| pcie.min(link))),
        sent_bits_per_second,
        received_bits_per_second,
        rates_of_interface: traffic::is_of_interface(it),
        errors: trouble(CounterClass::Damage),
        retries: trouble(CounterClass::Loss),
        pauses: trouble(CounterClass::Pause),
        congestion_marks: trouble(CounterClass::CongestionNotice),
        link_downs: it.downs.total,
        rises: risen.map(|(name, series)| (name.clone(), series.risen)).collect(),
    }
}

/// With Data Direct, traffic to the GPU takes another PCIe link than the adapter's own.
fn pcie_limit(it: &PortHistory) -> Option<u64> {
    it.port.adapter.pcie_bits_per_second.filter(|_| !it.port.adapter.data_direct)
}

/// The node after the latest sample, which was just taken.
pub fn watch_status(tracker: &Tracker) -> WatchStatus {
    let history = tracker.history();
    let peers = history.peers.iter().map(|(name, peer)| PeerStatus {
        name: name.clone(),
        is_up: peer.rounds.back().is_some_and(|(_, round)| round.faults.is_empty()),
        rails: peer.totals.iter().map(|(rail, counts)| (rail.clone(), *counts)).collect(),
    });
    WatchStatus {
        sampled: SystemTime::now(),
        ports: in_order(history).into_iter().map(port_status).collect(),
        conditions: tracker.conditions(),
        peers: peers.collect(),
    }
}

fn port_status(it: &PortHistory) -> PortStatus {
    let is_traffic = |name: &str| match find(name) {
        Some(known) => known.traffic.is_some(),
        None => class(name).is_none(),
    };
    let counters =
        it.counters.iter().filter(|(name, _)| !is_traffic(name)).filter_map(|(name, series)| {
            let value = Some(series.value?).filter(|_| !series.is_stuck);
            Some(CounterStatus {
                name: name.clone(),
                class: class(name).map_or("", CounterClass::name),
                value,
            })
        });
    PortStatus {
        port: it.port.clone(),
        is_rail: it.is_rail,
        is_up: it.port.is_active() && !it.is_gone,
        bytes: traffic::bytes(it),
        packets: traffic::packets(it),
        link_downs: it.downs.total,
        counters: counters.collect(),
    }
}
