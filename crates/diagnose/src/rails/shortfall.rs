//! Compares a rail's link and PCIe rates with those of the other rails of its machine.

use model::Machine;
use model::ceiling::Limiter;
use model::machine::Port;

/// What makes a rail slower than the best rail of its machine. `rate` is its own and `usual` is the
/// best rail's, both in bits a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shortfall {
    Link { rate: u64, usual: u64 },
    Pcie { rate: u64, usual: u64 },
}

/// Returns `None` for a port that is as fast as the others, or is not an active rail.
///
/// Only known adapters are compared. Unknown ones may be of different kinds, and a software device
/// has the rate of whatever interface it was put on.
pub(crate) fn shortfall(machine: &Machine, port: &Port) -> Option<Shortfall> {
    let mut rails = machine.rails();
    rails.retain(|it| it.is_active() && it.has_known_adapter());
    rails.iter().find(|it| it.name == port.name)?;
    let best = |rate: fn(&Port) -> Option<u64>| rails.iter().filter_map(|it| rate(it)).max();
    let (rate, usual) = (port.bits_per_second?, best(|it| it.bits_per_second)?);
    if rate < usual {
        return Some(Shortfall::Link { rate, usual });
    }
    let rate = port.ceiling().filter(|it| it.limiter == Limiter::Pcie)?.bits_per_second;
    let usual = best(Port::usable_bits_per_second)?;
    (rate < usual).then_some(Shortfall::Pcie { rate, usual })
}
