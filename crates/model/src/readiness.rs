//! Whether a rail's port is ready to carry traffic.

use crate::Machine;
use crate::machine::{LinkKind, Port};

/// Why it is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unready {
    Down,
    /// It is an Ethernet port with no IP address, and other rails of its machine have one.
    NoAddress,
}

impl Machine {
    pub fn unready(&self, port: &Port) -> Option<Unready> {
        if !port.is_active() {
            return Some(Unready::Down);
        }
        let lacks_address = port.kind != LinkKind::InfiniBand
            && !port.has_routable_address()
            && self.rails().into_iter().any(Port::has_routable_address);
        lacks_address.then_some(Unready::NoAddress)
    }
}
