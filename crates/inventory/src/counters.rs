//! The live machine's counters of ports and interfaces.

use model::machine::{Counters, Port};

use crate::ethtool;
use crate::tree::SystemTree;

/// A port's own counters, together with the [`interface_counters`] of its first address.
pub fn port_counters(port: &Port) -> Counters {
    // Each reading of such a port's counters writes a firmware error to the kernel's log.
    if port.adapter.manages_nvswitch {
        return Counters::new();
    }
    let mut all = SystemTree::live().counters(&port.name);
    all.extend(port.addresses.iter().take(1).flat_map(|it| interface_counters(&it.interface)));
    all
}

/// An interface's drops and errors, and its driver's counts of pause frames.
pub fn interface_counters(interface: &str) -> Counters {
    let tree = SystemTree::live();
    let mut counters = tree.interface_counters(interface);
    counters.extend(driver_counters(&tree.physical_interfaces(interface), pause_counter));
    counters
}

/// Our name for one of ethtool's statistics, if it is about pause frames.
pub fn pause_counter(name: &str) -> Option<String> {
    let is_pause = name.contains("pause")
        || name.contains("xoff")
        || (name.contains("pfc") && name.contains("frames"));
    is_pause.then(|| format!("ethtool/{name}"))
}

/// Those of the drivers' statistics to which `our_name` gives a name, added up over the interfaces.
pub fn driver_counters(interfaces: &[String], our_name: fn(&str) -> Option<String>) -> Counters {
    let mut counters = Counters::new();
    for (name, value) in interfaces.iter().filter_map(|it| ethtool::statistics(it)).flatten() {
        if let Some(name) = our_name(&name) {
            let sum = counters.entry(name).or_default();
            *sum = sum.saturating_add(value);
        }
    }
    counters
}

/// How far each counter rose. A counter that fell was reset, and is left out, as is one that only
/// one of the two readings has.
pub fn rises(before: &Counters, now: &Counters) -> Counters {
    let rise = |(name, now): (&String, &u64)| {
        let rise = now.checked_sub(*before.get(name)?)?;
        (rise > 0).then(|| (name.clone(), rise))
    };
    now.iter().filter_map(rise).collect()
}
