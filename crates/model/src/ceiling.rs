//! What can hold one queue pair below the rate of its port's link.

use crate::machine::Port;

/// A part of the machine that can be slower than a port's link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limiter {
    /// The slowest PCIe link between the adapter and the root.
    Pcie,
    /// A bond sends each queue pair through one of its members.
    BondMember,
}

/// The most that one queue pair can get, where that is less than the link's rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ceiling {
    /// The part that sets this limit.
    pub limiter: Limiter,
    /// The rate of that part.
    pub bits_per_second: u64,
}

impl Port {
    /// Returns `None` if the link itself is the limit, or if its rate is unknown.
    pub fn ceiling(&self) -> Option<Ceiling> {
        let link = self.bits_per_second?;
        let limits = [
            (Limiter::Pcie, self.adapter.pcie_bits_per_second),
            (Limiter::BondMember, self.bond_member_bits_per_second),
        ];
        let known = limits
            .into_iter()
            .filter_map(|(limiter, rate)| Some(Ceiling { limiter, bits_per_second: rate? }));
        known.filter(|it| it.bits_per_second < link).min_by_key(|it| it.bits_per_second)
    }

    /// The most that one queue pair can get: the ceiling if there is one, or else the link's rate.
    pub fn usable_bits_per_second(&self) -> Option<u64> {
        self.ceiling().map(|it| it.bits_per_second).or(self.bits_per_second)
    }
}
