//! Adds snapshots, samples and probes to a node's history.

use std::time::Duration;

use inventory::PHYSICAL_LINK_DOWNS;
use knowledge::counters::{CounterClass, class, is_stuck};
use model::machine::{Port, PortName};
use model::monitor::history::{NodeHistory, PortHistory};
use model::monitor::probe::ProbeRound;
use model::monitor::sample::PortSample;
use model::port_list::PortList;
use model::snapshot::Snapshot;

/// A link that goes down or trains counts errors and loses packets. For this long those are part of
/// that event, and say nothing more.
const SETTLING_TIME: Duration = Duration::from_secs(10);

/// Takes the ports that `--device` leaves out from the snapshot, so that they are not even read.
pub(crate) fn keep_chosen_ports(snapshot: &mut Snapshot, list: &PortList) {
    if *list == PortList::default() {
        return;
    }
    let machine = &mut snapshot.machine;
    let is_chosen = |name: &PortName| {
        let is_left_out = list.excluded.iter().any(|it| it.matches(name));
        list.named.iter().any(|it| it.matches(name))
            || (list.every_rail && machine.is_rail(name) && !is_left_out)
    };
    let (kept, others): (Vec<Port>, Vec<Port>) =
        machine.ports.iter().cloned().partition(|it| is_chosen(&it.name));
    // The GPUs are not short of rails for the lack of those that the user left out.
    machine.withheld_devices += others.len() as u32;
    machine.ports = kept;
    snapshot.ports.retain(|it| machine.port(&it.name).is_some());
}

/// A port that `list` names counts as a rail.
pub(crate) fn add_snapshot(history: &mut NodeHistory, snapshot: Snapshot, list: &PortList) {
    let machine = &snapshot.machine;
    let new_ports: Vec<&Port> =
        machine.ports.iter().filter(|it| !history.ports.contains_key(&it.name)).collect();
    // udev renames devices, and a bond replaces both of a card's devices with one.
    let is_replaced = |old: &Port| {
        let place = |it: &Port| match it.class().is_virtual {
            true => it.adapter.pci_address.clone(),
            false => it.adapter.card_and_function().map(|(card, _)| card.to_owned()),
        };
        place(old).is_some() && new_ports.iter().any(|new| place(new) == place(old))
    };
    history.ports.retain(|name, it| {
        it.is_gone = machine.port(name).is_none();
        // Virtual functions come and go with containers, so they are missed only if they are rails.
        let is_adapter = it.port.adapter.pci_address.is_some() && !it.port.class().is_virtual;
        !it.is_gone || ((it.is_rail || (is_adapter && it.was_active)) && !is_replaced(&it.port))
    });
    let rails = machine.rails();
    for port in machine.network_ports() {
        let known = history.ports.entry(port.name.clone()).or_default();
        let has_fallen = known.port.has_link() && !known.port.state.is_empty() && !port.has_link();
        known.seen_going_down |= has_fallen;
        if port.is_active() || !known.was_active {
            let is_named = list.named.iter().any(|it| it.matches(&port.name));
            known.is_rail = is_named
                || (rails.contains(&port) && (port.has_link() || !machine.may_be_uncabled(port)));
        }
        if port.is_active() {
            known.was_active = true;
            known.best_bits_per_second = known.best_bits_per_second.or(port.bits_per_second);
        }
        if known.port.bits_per_second != port.bits_per_second {
            known.rate_since = history.now;
        }
        known.port = port.clone();
    }
    history.snapshot = snapshot;
}

/// Returns whether a counter fell, as it does when its device is made again.
pub(crate) fn add_samples(history: &mut NodeHistory, samples: &[PortSample]) -> bool {
    let (mut has_any_fallen, nothing) = (false, PortSample::default());
    for (name, port) in &mut history.ports {
        let sample = samples.iter().find(|it| it.name == *name).unwrap_or(&nothing);
        has_any_fallen |= add_sample(port, sample, history.now);
    }
    has_any_fallen
}

fn add_sample(port: &mut PortHistory, sample: &PortSample, now: Duration) -> bool {
    // The sums over other interfaces are other counters.
    if !sample.interfaces.is_empty() && sample.interfaces != port.interfaces {
        port.counters.retain(|name, _| !name.contains('/'));
        port.interfaces.clone_from(&sample.interfaces);
    }
    for name in sample.readings.iter().map(|it| &it.0).chain(&sample.unreadable) {
        if !port.counters.contains_key(name) {
            port.counters.insert(name.clone(), Default::default());
        }
    }
    let mut has_any_fallen = false;
    for (name, series) in &mut port.counters {
        let reading = sample.readings.iter().find(|it| it.0 == *name).map(|it| it.1);
        has_any_fallen |= series.record(reading);
        series.is_stuck = reading.map_or(series.is_stuck, |it| is_stuck(name, it.value));
    }
    let risen = port.counters.iter().filter(|(_, series)| series.risen > 0);
    let counted = risen.filter(|(name, _)| class(name) == Some(CounterClass::LinkDowned));
    let seen = ("state", u64::from(std::mem::take(&mut port.seen_going_down)));
    // Drivers also drop their carrier to change a setting such as the MTU. Where the physical link
    // has a counter of its own, only that is believed.
    let has_physical = port.counters.get(PHYSICAL_LINK_DOWNS).is_some_and(|it| it.value.is_some());
    let sources = counted.map(|(name, series)| (name.as_str(), series.risen)).chain([seen]);
    let sources = sources.filter(|(name, _)| !has_physical || *name == PHYSICAL_LINK_DOWNS);
    let is_active = port.port.is_active() && !port.is_gone;
    port.downs.record(now, sources, is_active);
    // While an Ethernet link comes up, its driver may give a default in place of its rate.
    if is_active && now >= port.rate_since + SETTLING_TIME {
        port.best_bits_per_second = port.best_bits_per_second.max(port.port.bits_per_second);
    }
    if is_active && !port.downs.is_recent(now, SETTLING_TIME) {
        for (_, series) in
            port.counters.iter_mut().filter(|(name, it)| it.risen > 0 && class(name).is_some())
        {
            series.log.add(now, series.risen);
        }
    }
    has_any_fallen
}

/// A rail whose own link was down during the round is left out, since it says nothing of the peer.
pub(crate) fn add_round(history: &mut NodeHistory, peer: String, mut round: ProbeRound) {
    /// A round on eight rails that lose every probe takes half of this.
    const LONGEST_ROUND: Duration = Duration::from_secs(60);
    let was_down = |it: &PortHistory| it.is_gone || it.downs.is_recent(history.now, LONGEST_ROUND);
    round.rails.retain(|(name, _)| !history.ports.get(name).is_some_and(was_down));
    history.peers.entry(peer).or_default().record(history.now, round);
}
