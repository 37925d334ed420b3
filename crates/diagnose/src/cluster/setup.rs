//! Groups the nodes that are set up alike, so that a bad node can be compared with the others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use model::cluster::SetupGroup;
use model::snapshot::Snapshot;
use model::units;

use super::facts::ClusterFacts;

pub(super) struct Setups {
    /// The largest group comes first.
    pub groups: Vec<SetupGroup>,
    /// For each node, the index of its group. A node that never joined has none.
    group_of_node: Vec<Option<usize>>,
}

impl Setups {
    pub fn new(facts: &ClusterFacts) -> Self {
        let nodes = facts.nodes.iter().enumerate();
        let alike = nodes.filter_map(|(node, it)| Some((setup_of(it.snapshot.as_ref()?), node)));
        let largest_first =
            alike.into_group_map().into_iter().sorted_by_key(|it| (Reverse(it.1.len()), it.1[0]));
        let mut group_of_node = vec![None; facts.nodes.len()];
        let group = |(index, (setup, nodes)): (usize, (_, Vec<usize>))| {
            nodes.iter().for_each(|&node| group_of_node[node] = Some(index));
            SetupGroup { count: nodes.len() as u32, nodes: facts.list(nodes), setup }
        };
        Self { groups: largest_first.enumerate().map(group).collect(), group_of_node }
    }

    /// A line of evidence that says how the node differs from most other nodes.
    pub fn describe(&self, node: usize) -> Option<String> {
        let own = self.group_of_node[node]?;
        // The node does not count towards its own group, so that in a tie the other group is usual.
        let others = |&(index, group): &(usize, &SetupGroup)| group.count - u32::from(index == own);
        let (_, usual) = self.groups.iter().enumerate().rev().max_by_key(others)?;
        Some(match &self.groups[own].differences(usual)[..] {
            [] => "its set-up is like the others'".to_owned(),
            lines => format!("its set-up differs: {}", lines.join("; ")),
        })
    }
}

/// The settings that should be the same on all nodes, by name.
fn setup_of(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let machine = &snapshot.machine;
    // A node lists other libraries only once a test has loaded them, so they would differ by chance.
    let mut setup = machine.libraries.clone();
    setup.retain(|name, _| name == "libibverbs");
    setup.insert("kernel".into(), machine.kernel.clone());
    for port in &machine.ports {
        let mut add = |name: &str, value: Option<String>| {
            setup.extend(value.map(|value| (format!("{} {name}", port.name), value)));
        };
        let pcie = snapshot.device(&port.name.device).and_then(|device| device.pcie.as_ref());
        add("firmware", port.firmware.clone().filter(|it| it != "0.0.0"));
        add("PCIe", pcie.map(|it| it.current.to_string()));
        add("state", Some(port.state.clone()));
        add("MTU", port.is_active().then(|| port.mtu_bytes.to_string()));
        add("rate", port.bits_per_second.filter(|_| port.is_active()).map(units::link_rate));
    }
    if !machine.ports.is_empty() {
        let memlock = machine.limits.memlock_bytes.map_or("unlimited".into(), units::size);
        setup.insert("locked memory".into(), memlock);
    }
    setup
}
