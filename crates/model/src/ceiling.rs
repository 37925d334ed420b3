//! What limits one queue pair before the port's own link does.

use crate::machine::Port;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limiter {
    /// The slowest PCIe link between the adapter and the root.
    Pcie,
    /// A bond sends each queue pair through one of its members.
    BondMember,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ceiling {
    pub limiter: Limiter,
    pub bits_per_second: u64,
}

impl Port {
    /// `None` where the link itself is the limit, or its rate is not known.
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

    /// The link's rate, or the ceiling beneath it.
    pub fn usable_bits_per_second(&self) -> Option<u64> {
        self.ceiling().map(|it| it.bits_per_second).or(self.bits_per_second)
    }
}
