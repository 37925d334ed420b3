//! Nodes grouped by how they are set up, and what `doctor` says of them.

use std::collections::{BTreeMap, BTreeSet};

use model::cluster::SetupGroup;
use model::snapshot::{DoctorResult, EndSnapshot, Snapshot};
use model::{Finding, Role, Severity, hostlist, units};

pub struct Setups {
    /// The largest first.
    pub groups: Vec<SetupGroup>,
    /// Each node's place among them.
    of_node: Vec<Option<usize>>,
}

fn facts(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let machine = &snapshot.machine;
    // The others are listed only once a test has loaded them.
    let mut facts = machine.libraries.clone();
    facts.retain(|name, _| name == "libibverbs");
    facts.insert("kernel".into(), machine.kernel.clone());
    for port in &machine.ports {
        let mut add = |name: &str, value: Option<String>| {
            facts.extend(value.map(|value| (format!("{} {name}", port.name), value)));
        };
        let pcie = snapshot.device(&port.name.device).and_then(|device| device.pcie.as_ref());
        add("firmware", port.firmware.clone().filter(|it| it != "0.0.0"));
        add("PCIe", pcie.map(|it| it.current.to_string()));
        add("state", Some(port.state.clone()));
        add("MTU", port.is_active().then(|| port.mtu_bytes.to_string()));
        add("rate", port.bits_per_second.filter(|_| port.is_active()).map(units::link_rate));
    }
    if !machine.ports.is_empty() {
        facts.insert(
            "locked memory".into(),
            machine.limits.memlock_bytes.map_or("unlimited".into(), units::size),
        );
    }
    facts
}

impl Setups {
    /// A node that was not reached has no snapshot.
    pub fn new(nodes: &[(&str, Option<&Snapshot>)]) -> Self {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (node, (_, snapshot)) in nodes.iter().enumerate() {
            snapshot.iter().for_each(|it| alike.entry(facts(it)).or_default().push(node));
        }
        let mut alike: Vec<_> = alike.into_iter().collect();
        alike.sort_by_key(|(_, members)| (std::cmp::Reverse(members.len()), members[0]));
        let mut of_node = vec![None; nodes.len()];
        let group = |(place, (setup, members)): (usize, (_, Vec<usize>))| {
            members.iter().for_each(|&node| of_node[node] = Some(place));
            let nodes = hostlist::compress(members.iter().map(|&node| nodes[node].0));
            SetupGroup { nodes, count: members.len() as u32, setup }
        };
        Self { groups: alike.into_iter().enumerate().map(group).collect(), of_node }
    }

    /// In a line, how it differs from most others.
    pub(super) fn describe(&self, node: usize) -> Option<String> {
        let own = self.of_node[node]?;
        // The largest group without the node itself.
        let others = |&(place, group): &(usize, &SetupGroup)| group.count - u32::from(place == own);
        let (_, usual) = self.groups.iter().enumerate().rev().max_by_key(others)?;
        Some(match &self.groups[own].differences(usual)[..] {
            [] => "its set-up is like the others'".to_owned(),
            lines => format!("its set-up differs: {}", lines.join("; ")),
        })
    }
}

/// One warning for each kind of trouble, with the nodes that have it. The measurements say what is broken.
pub fn health(nodes: &[(&str, Option<&Snapshot>)]) -> Vec<Finding> {
    let mut kinds: Vec<Vec<(Finding, Vec<&str>)>> = Vec::new();
    for &(name, snapshot) in nodes {
        let machines = snapshot
            .into_iter()
            .map(|it| EndSnapshot { role: Role::Server, snapshot: it.clone() })
            .collect();
        let found = crate::judge_machines(&DoctorResult { machines, trials: Vec::new() });
        for finding in found.into_iter().filter(|it| it.severity != Severity::Info) {
            let Some(kind) = kinds.iter_mut().find(|it| it[0].0.cause == finding.cause) else {
                kinds.push(vec![(finding, vec![name])]);
                continue;
            };
            match kind.iter_mut().find(|(known, _)| known.summary == finding.summary) {
                Some((_, names)) => names.push(name),
                None => kind.push((finding, vec![name])),
            }
        }
    }
    kinds.into_iter().map(of_one_kind).collect()
}

/// Takes the findings of one cause that differ in their summaries, each with the nodes that have it.
fn of_one_kind(mut kind: Vec<(Finding, Vec<&str>)>) -> Finding {
    const MOST_LINES: usize = 8;
    let line = |(finding, names): &(Finding, Vec<&str>)| {
        format!("{}: {}", hostlist::compress(names.iter().copied()), finding.summary)
    };
    let untold = kind.split_off(kind.len().min(1 + MOST_LINES));
    let mut finding = Finding { summary: line(&kind[0]), ..kind[0].0.clone() };
    finding.evidence.extend(kind[1..].iter().map(|it| format!("also {}", line(it))));
    let nodes: BTreeSet<&str> = untold.into_iter().flat_map(|(_, names)| names).collect();
    if !nodes.is_empty() {
        finding.evidence.push(format!("more of the same kind on {}", hostlist::compress(nodes)));
    }
    finding.severity(Severity::Warning)
}
