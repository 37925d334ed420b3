//! Fuzzes the readers of fabrics, node-name maps and Slurm's topology.conf, and the fabric's rules.

use inventory::fabric::{NodeNameMap, read_slurm_topology, read_text};

use crate::shown;

/// Checks that whatever is read can be judged, compared and shown. Returns whether the input parsed.
pub fn fabrics(bytes: &[u8]) -> bool {
    let text = input::text(bytes);
    let is_other = NodeNameMap::parse(&text).is_ok() | read_slurm_topology(&text).is_ok();
    let Ok(fabric) = read_text(&text) else { return is_other };
    let report = diagnose::fabric::report(fabric);
    shown::report(&report);
    shown::report(&diagnose::compare(("old", &report), ("new", &report), Some(0.0)));
    true
}
