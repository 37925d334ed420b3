//! Which of a machine's ports are its rails: those that a job's traffic is meant to use.
//!
//! Ports are put into classes by their hardware, and one class is chosen as the rails. A port's
//! present rate does not affect its class, so a rail that is slow or down is still a rail.

use std::collections::BTreeMap;

use crate::Machine;
use crate::grouping::group_in_order;
use crate::machine::{LinkKind, Port, PortName};

/// The facts that put a port into a class. Ports of one class are expected to behave alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortClass<'a> {
    /// The adapter's PCI ids.
    pub model: Option<&'a str>,
    /// The link layer that the port is set to.
    pub kind: LinkKind,
    /// Whether the adapter shares a PCIe switch with a GPU.
    pub beside_gpu: bool,
    /// How many ports the card has. It counts only beside GPUs, where a dual-port storage card
    /// often has the same chip as the single-port rails.
    pub card_ports: Option<u8>,
    /// Whether it is a virtual function or a sub-function.
    pub is_virtual: bool,
    /// Whether it leads only to the machine's own NVSwitches.
    pub manages_nvswitch: bool,
}

impl Port {
    /// Ports whose classes are equal are either all rails or all not.
    pub fn class(&self) -> PortClass<'_> {
        let adapter = &self.adapter;
        PortClass {
            model: adapter.model.as_deref(),
            kind: self.kind,
            beside_gpu: adapter.beside_gpu,
            card_ports: adapter.card_ports.filter(|_| adapter.beside_gpu),
            is_virtual: adapter.physical_function.is_some(),
            manages_nvswitch: adapter.manages_nvswitch,
        }
    }

    /// Whether it has an IP address other than the link-local one that every interface gets.
    pub fn has_routable_address(&self) -> bool {
        self.addresses.iter().any(|address| !address.is_link_local())
    }

    /// Whether the adapter's model is known. If it is not, as where sysfs hides the PCI bus, ports
    /// of different adapters fall into one class.
    pub fn has_known_adapter(&self) -> bool {
        self.adapter.model.is_some()
    }

    /// A name that all the ports of one card share.
    fn card(&self) -> &str {
        self.adapter.card_and_function().map_or(&self.name.device, |(card, _)| card)
    }

    /// Identifies the port's connector on its card. It is the same on every card of that model.
    fn connector(&self) -> (Option<&str>, u8) {
        (self.adapter.card_and_function().map(|(_, function)| function), self.name.port)
    }
}

/// The ports of one class. There is at least one.
struct ClassPorts<'a>(Vec<&'a Port>);

impl<'a> ClassPorts<'a> {
    /// Each card of the class, with the rate of its PCIe link in the best slot.
    fn cards(&self) -> BTreeMap<&'a str, Option<u64>> {
        self.0.iter().map(|port| (port.card(), port.adapter.best_pcie_bits_per_second)).collect()
    }

    /// The sum of the cards' PCIe rates. It is `None` if any of them is unknown.
    fn capacity(&self) -> Option<u64> {
        self.cards().into_values().try_fold(0, |sum: u64, card| Some(sum.saturating_add(card?)))
    }

    /// The rate of the fastest port that has a link, if any has. A bond counts as one of its
    /// members, because a queue pair gets no more.
    fn best_rate(&self) -> Option<u64> {
        let rate = |port: &&Port| port.bond_member_bits_per_second.or(port.bits_per_second);
        self.0.iter().filter(|port| port.has_link()).map(|port| rate(port).unwrap_or(0)).max()
    }

    fn design_rate(&self) -> Option<u64> {
        self.0.iter().filter_map(|port| port.adapter.design_bits_per_second()).max()
    }

    /// Decides between classes that are otherwise equal, such as adapters and their own virtual
    /// functions.
    fn preference(&self) -> impl Ord + use<> {
        let has_address = self.0.iter().any(|port| port.has_routable_address());
        // InfiniBand counts for more than an address, because a host's main address is often on an
        // Ethernet port that is as fast as the InfiniBand fabric.
        let is_infiniband = self.0[0].kind == LinkKind::InfiniBand;
        let is_physical = !self.0[0].class().is_virtual;
        (self.cards().len(), is_infiniband, has_address, is_physical, self.0.len())
    }

    /// Whether the class is meant to carry traffic, and is down or far slower than it should be.
    ///
    /// InfiniBand is never fitted just for management, and it trains at the best rate that both
    /// ends have, so any such state is a failure. Fast Ethernet ports are often left unplugged, or
    /// cabled to a slow switch on purpose, so they have failed only if they are down and have an
    /// address.
    fn has_failed(&self, machine: &Machine) -> bool {
        let mut in_use = self.0.iter().filter(|port| !machine.may_be_uncabled(port));
        match (self.0[0].kind, self.best_rate()) {
            (LinkKind::InfiniBand, None) => in_use.next().is_some(),
            (LinkKind::InfiniBand, Some(rate)) => {
                self.design_rate().is_some_and(|it| rate < it / 4)
            }
            (_, None) => in_use.any(|port| port.has_routable_address()),
            (_, Some(_)) => false,
        }
    }
}

impl Machine {
    /// All ports except those that lead only to the machine's own NVSwitches.
    pub fn network_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| !port.adapter.manages_nvswitch)
    }

    /// The ports of the class that is beside the GPUs. If no class is, they are those of the class
    /// with the fastest port. They are in the order of `ports`, and include ports that are down.
    pub fn rails(&self) -> Vec<&Port> {
        let groups = group_in_order(self.network_ports().map(|port| (port.class(), port)));
        // Of equal classes we want the first, and `max_by_key` takes the last.
        let classes: Vec<_> = groups.into_iter().rev().map(|(_, it)| ClassPorts(it)).collect();
        let chosen = largest_beside_gpus(&classes).or_else(|| self.fastest(&classes));
        chosen.map(|class| class.0.clone()).unwrap_or_default()
    }

    /// A faster kind of adapter whose links have all failed still wins. Otherwise a machine that
    /// had lost its fabric would be judged by its management port, and would pass.
    fn fastest<'c, 'a>(&self, classes: &'c [ClassPorts<'a>]) -> Option<&'c ClassPorts<'a>> {
        let fastest =
            classes.iter().max_by_key(|it| (it.best_rate(), it.preference(), it.design_rate()))?;
        let to_beat = fastest.design_rate().max(fastest.best_rate());
        let is_better = |it: &&ClassPorts<'a>| {
            let [ours, theirs] = [it.0[0].class(), fastest.0[0].class()];
            // Between cards that are built alike, or in a virtual machine that hides their links, an
            // InfiniBand adapter is there for the fabric and an Ethernet one for management.
            let is_the_fabric = ours.kind == LinkKind::InfiniBand
                && theirs.kind != LinkKind::InfiniBand
                && ours.model != theirs.model
                && it.design_rate().is_none_or(|rate| Some(rate) >= to_beat);
            is_the_fabric || (fastest.design_rate().is_some() && it.design_rate() > to_beat)
        };
        let failed = classes.iter().filter(is_better).filter(|it| it.has_failed(self));
        failed.max_by_key(|it| (it.design_rate(), it.preference())).or(Some(fastest))
    }

    /// Whether the port is among [`Self::rails`].
    pub fn is_rail(&self, name: &PortName) -> bool {
        self.rails().iter().any(|port| port.name == *name)
    }

    /// Whether a port that is down may never have had a cable. That is so if its card has several
    /// connectors, and the machine's other cards of that kind do not use this one.
    pub fn may_be_uncabled(&self, port: &Port) -> bool {
        let linked = || self.ports.iter().filter(|it| it.has_link());
        let is_other_connector =
            |it: &&Port| it.card() == port.card() && it.connector() != port.connector();
        // For each other card of the class that has a link: whether this connector has one.
        let mut others: BTreeMap<&str, bool> = BTreeMap::new();
        for other in linked().filter(|it| it.class() == port.class() && it.card() != port.card()) {
            *others.entry(other.card()).or_default() |= other.connector() == port.connector();
        }
        let cabled = others.values().filter(|&&is_cabled| is_cabled).count();
        // Another connector of this card has a link. This one should too if most other cards use it.
        if linked().any(|it| is_other_connector(&it)) {
            let is_enough = cabled > 1 || port.adapter.beside_gpu;
            return !(is_enough && 2 * cabled > others.len());
        }
        // The whole card is down, so at least one of its ports must be reported. This one is
        // spare only if the other cards use a different connector.
        let is_in_use_elsewhere = |sibling: &Port| {
            linked().any(|it| it.class() == port.class() && it.connector() == sibling.connector())
        };
        cabled == 0 && self.ports.iter().filter(is_other_connector).any(is_in_use_elsewhere)
    }

    /// Whether a GPU depends on this rail, so that it is surely meant to work. Where the GPUs share
    /// no switch with the adapters, as on GB200, we assume so if there is a GPU for every rail.
    pub fn serves_a_gpu(&self, rail: &Port) -> bool {
        rail.adapter.beside_gpu
            || (self.gpu_count as usize >= self.rails().len() && !self.may_be_uncabled(rail))
    }

    /// Whether some GPUs seem to have lost their rail. Makers fit one rail for each GPU, or one for
    /// every two or more GPUs. They never fit seven rails for eight GPUs.
    pub fn is_short_of_rails(&self) -> bool {
        let (rails, gpus) = (self.rails().len(), self.gpu_count as usize);
        rails < gpus && 2 * rails > gpus && self.withheld_devices == 0
    }

    /// Whether the machine has RDMA hardware, whether or not it works.
    pub fn has_adapter(&self) -> bool {
        self.network_ports().next().is_some() || !self.unusable.is_empty() || self.has_idle_adapter
    }
}

/// Of the classes beside the GPUs, the one with the most PCIe capacity. Storage and management
/// adapters may share the GPUs' switches too, but they are fewer or slower.
fn largest_beside_gpus<'c, 'a>(classes: &'c [ClassPorts<'a>]) -> Option<&'c ClassPorts<'a>> {
    let beside_gpus = || classes.iter().filter(|class| class.0[0].adapter.beside_gpu);
    let are_all_known = beside_gpus().all(|class| class.capacity().is_some());
    beside_gpus().max_by_key(|class| {
        let capacity = class.capacity().filter(|_| are_all_known);
        (capacity, class.cards().len(), class.design_rate(), class.best_rate(), class.preference())
    })
}

#[cfg(test)]
mod tests;
