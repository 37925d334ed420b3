//! Which of a machine's ports are its rails: those that a job's traffic is meant to use.
//!
//! Ports are classed by what they are, and never by their present rate, so a rail that is slow or
//! down is still a rail.

use crate::Machine;
use crate::machine::{LinkKind, Port, PortName};

/// Ports of one class are expected to behave alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PortClass<'a> {
    pub model: Option<&'a str>,
    pub kind: LinkKind,
    pub beside_gpu: bool,
}

impl Port {
    pub fn class(&self) -> PortClass<'_> {
        PortClass {
            model: self.adapter.model.as_deref(),
            kind: self.kind,
            beside_gpu: self.adapter.beside_gpu,
        }
    }
}

impl Machine {
    /// The class beside the GPUs; with none, the class whose best port is fastest. In the order of
    /// `ports`, and with those that are down.
    pub fn rails(&self) -> Vec<&Port> {
        let usable = || self.ports.iter().filter(|port| !port.adapter.manages_nvswitch);
        let members = |port: &Port| usable().filter(|it| it.class() == port.class()).collect();
        let merit = |class: &Vec<&Port>| {
            let active = class.iter().filter(|port| port.is_active());
            let best_rate = active.map(|port| port.bits_per_second).max();
            let beside_gpus = if class[0].adapter.beside_gpu { class.len() } else { 0 };
            (beside_gpus, best_rate, class.len())
        };
        usable().rev().map(members).max_by_key(merit).unwrap_or_default()
    }

    pub fn is_rail(&self, name: &PortName) -> bool {
        self.rails().iter().any(|port| port.name == *name)
    }
}

impl Machine {
    /// Whether a port that is down may never have had a cable: another port of its card is up.
    pub fn may_be_uncabled(&self, port: &Port) -> bool {
        fn card(port: &Port) -> Option<&str> {
            Some(port.adapter.pci_address.as_deref()?.rsplit_once('.')?.0)
        }
        let is_of_card = |other: &Port| {
            other.name.device == port.name.device
                || (card(port).is_some() && card(other) == card(port))
        };
        self.active_ports().any(|other| other.name != port.name && is_of_card(other))
    }

    pub fn has_adapter(&self) -> bool {
        !self.ports.is_empty() || !self.unusable.is_empty()
    }
}
