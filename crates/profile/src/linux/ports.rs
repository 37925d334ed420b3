//! How far the counters of the RDMA ports rose during a recording.

use model::machine::{Counters, Port};

pub(super) struct PortsWatch<'a>(Vec<(&'a Port, Counters)>);

impl<'a> PortsWatch<'a> {
    pub fn start(ports: impl Iterator<Item = &'a Port>) -> Self {
        Self(ports.map(|port| (port, inventory::port_counters(port))).collect())
    }

    pub fn changes(&self, device: Option<&str>) -> Counters {
        let mut sum = Counters::new();
        for (port, before) in &self.0 {
            if device.is_none_or(|name| port.name.device == name) {
                for (name, rise) in inventory::rises(before, &inventory::port_counters(port)) {
                    *sum.entry(name).or_default() += rise;
                }
            }
        }
        sum
    }
}
