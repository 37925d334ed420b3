//! Whether a rail's port is ready to carry traffic.

use crate::Machine;
use crate::machine::{LinkKind, Port};

/// Why a rail's port cannot carry traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unready {
    /// It is not active. That includes a port that waits for a subnet manager.
    Down,
    /// It is an Ethernet port without an IP address, although its partner or another rail of its
    /// machine has one.
    NoAddress,
}

impl Unready {
    /// The words that follow a port's name in a sentence.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Down => "is down",
            Self::NoAddress => "has no IP address",
        }
    }
}

impl Machine {
    /// Returns `None` if `port` is ready. `partner` is the port of the same rail on another
    /// machine.
    pub fn unready(&self, port: &Port, partner: Option<&Port>) -> Option<Unready> {
        if !port.is_active() {
            return Some(Unready::Down);
        }
        let lacks_address = port.kind != LinkKind::InfiniBand
            && !port.has_routable_address()
            && partner.into_iter().chain(self.rails()).any(Port::has_routable_address);
        lacks_address.then_some(Unready::NoAddress)
    }
}
