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
mod process;
mod software;

pub use ends::{compare_ends, only_large_messages_fail};
pub(crate) use links::{Shortfall, shortfall};
use model::checkup::DoctorResult;
use model::{Finding, Severity};
pub(crate) use ports::{dead_management_queue, interface};

pub fn examine(result: &DoctorResult) -> Vec<Finding> {
    let mut findings = Vec::new();
    for examined in &result.machines {
        let checkup = &examined.checkup;
        let mut own = software::findings(checkup);
        own.extend(ports::findings(checkup, own.iter().all(|it| it.severity != Severity::Error)));
        // With no device, its limits and GPUs are beside the point.
        if !checkup.machine.ports.is_empty() {
            own.extend(links::findings(checkup));
            own.extend(counters::findings(checkup));
            own.extend(bus::findings(checkup));
            own.extend(gpus::findings(checkup));
            own.extend(process::findings(checkup, examined.role));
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
