//! What is wrong with a machine before any run. Only what stops RDMA there is an error, and what may
//! be as its owner wants it is a note.

mod bus;
mod counters;
mod ends;
mod gpus;
mod links;
mod missing_rails;
mod names;
mod ports;
mod ports_down;
mod process;
mod software;

pub use ends::{compare_ends, only_large_messages_fail};
pub(crate) use links::{Shortfall, shortfall};
use model::snapshot::DoctorResult;
use model::{Finding, Severity};

pub fn judge_machines(result: &DoctorResult) -> Vec<Finding> {
    let mut findings = Vec::new();
    for examined in &result.machines {
        let snapshot = &examined.snapshot;
        let mut own = software::findings(snapshot);
        own.extend(ports::findings(snapshot, own.iter().all(|it| it.severity != Severity::Error)));
        // With no device, its limits and GPUs are beside the point.
        if !snapshot.machine.ports.is_empty() {
            own.extend(links::findings(snapshot));
            own.extend(counters::findings(snapshot));
            own.extend(bus::findings(snapshot));
            own.extend(gpus::findings(snapshot));
            own.extend(process::findings(snapshot, examined.role));
        }
        if result.machines.len() > 1 {
            let name = result.title(examined);
            own.iter_mut()
                .for_each(|finding| finding.summary = format!("{name}: {}", finding.summary));
        }
        findings.append(&mut own);
    }
    findings
}

#[cfg(test)]
mod tests;
