//! What is wrong with a machine before any run, judged from a [`Snapshot`] of it.
//!
//! # Adding a rule
//!
//! 1. Write a function that takes a `&Snapshot` and returns an `Option<Finding>` or a `Vec<Finding>`.
//!    Put it in the file for its subject. `gpus::peer_memory` is a short example.
//! 2. Add one line for it to [`judge_snapshot`].
//! 3. Add a test to `tests.rs`, where `after` spoils one thing on a sound machine.
//!
//! If the rule needs a fact that the snapshot lacks, add a field in `model::snapshot`, and read it in
//! `inventory`: in its `tree` module if a file holds the fact, and otherwise in `live`.
//! If a tool prints the fact, read it in `pasted` too, so that `explain` has it.
//!
//! Every rule keeps to these conventions:
//!
//! - A fact that is unknown is never judged. A snapshot may come from a partial copy of sysfs, or
//!   from a user who may not read everything. See [`Snapshot`] for how it marks such facts.
//! - Only what stops RDMA on the whole machine is an error. A fault of one port is a warning.
//!   Whatever the machine's owner may have intended is only `info`.
//! - Each finding has an id of its own, such as `gpu.iommu`, and at least one next step.

mod addresses;
mod cables;
mod counters;
mod ends;
mod expected_rails;
mod fabric;
mod flow_control;
mod gpus;
mod links;
mod missing_rails;
mod names;
mod pcie;
mod ports_down;
mod software;
mod user;

pub(crate) use counters::{
    LATE_RECEIVES_STEP, MANY_ERRORS, MANY_LINK_DOWNS, bit_errors, stuck_counter,
};
pub(crate) use ends::compare_machines;
pub use ends::{compare_ends, only_large_messages_fail};
pub(crate) use expected_rails::unmet as unmet_expectations;
pub(crate) use links::degraded as degraded_link;
pub(crate) use missing_rails::VANISHED_ADAPTER;
use model::expected_rails::ExpectedRails;
use model::snapshot::{DoctorResult, EndSnapshot, Snapshot, SnapshotPart};
use model::{Finding, Report, Role, Severity, finding};

/// Applies every rule to one machine. `role` only changes how a finding refers to the user's shell.
pub fn judge_snapshot(snapshot: &Snapshot, role: Role) -> Vec<Finding> {
    let mut findings = Vec::new();
    findings.extend(software::idle_adapters(snapshot));
    findings.extend(software::missing_libraries(snapshot));
    findings.extend(software::unusable_devices(snapshot));
    findings.extend(software::connection_manager(snapshot));
    // If a rule above has said why there is no device, it would be noise to say that there is none.
    if !snapshot.machine.ports.is_empty()
        || findings.iter().all(|it| it.severity != Severity::Error)
    {
        findings.extend(software::no_device(snapshot));
    }
    // On a machine without a port, nothing else matters yet. Pasted output may only have left the
    // ports out.
    if snapshot.machine.ports.is_empty() && snapshot.has_read(SnapshotPart::OtherPorts) {
        return findings;
    }
    findings.extend(ports_down::dead_management_queues(snapshot));
    findings.extend(addresses::wrong_routes(snapshot));
    findings.extend(addresses::shared_subnets(snapshot));
    findings.extend(addresses::missing_addresses(snapshot));
    findings.extend(flow_control::lossy_settings(snapshot));
    findings.extend(links::uneven_mtus(snapshot));
    findings.extend(ports_down::inactive_ports(snapshot));
    findings.extend(links::degraded_links(snapshot));
    findings.extend(missing_rails::vanished_adapter(snapshot));
    findings.extend(links::bonds(snapshot));
    findings.extend(cables::faults(snapshot));
    findings.extend(fabric::reports(snapshot));
    findings.extend(counters::rising(snapshot));
    findings.extend(counters::stuck(snapshot));
    findings.extend(counters::large_totals(snapshot));
    findings.extend(counters::old_errors(snapshot));
    findings.extend(pcie::slow_links(snapshot));
    findings.extend(gpus::peer_memory(snapshot));
    findings.extend(gpus::acs(snapshot));
    findings.extend(gpus::unplaced_acs(snapshot));
    findings.extend(gpus::far_from_adapters(snapshot));
    findings.extend(gpus::data_direct(snapshot));
    findings.extend(gpus::unread_acs(snapshot));
    findings.extend(gpus::iommu(snapshot));
    findings.extend(user::locked_memory(snapshot, role));
    findings.extend(user::open_files(snapshot, role));
    findings.extend(user::dat_conf(snapshot));
    findings.extend(user::profiling(snapshot));
    findings
}

/// Judges each machine of a `doctor` run. With two, each summary begins with its machine's name.
pub fn judge_machines(result: &DoctorResult) -> Vec<Finding> {
    on_each_machine(result, |end| judge_snapshot(&end.snapshot, end.role))
}

/// Holds each machine of a `doctor` run to `--expect-ports` and `--expect-rate`.
pub fn judge_expected_rails(expected: ExpectedRails, report: &mut Report) {
    let judge = |end: &EndSnapshot| {
        unmet_expectations(expected, &end.snapshot.machine.rails(), &end.snapshot)
    };
    let unmet: Vec<_> = report.doctor.iter().flat_map(|it| on_each_machine(it, judge)).collect();
    // The user has said how many rails there are, so we need not guess that from the GPUs.
    report.findings.retain(|it| expected.count.is_none() || it.rule != VANISHED_ADAPTER);
    if !unmet.is_empty() {
        report.ok = false;
        report.findings.extend(unmet);
        finding::rank(&mut report.findings);
    }
}

fn on_each_machine(
    result: &DoctorResult,
    judge: impl Fn(&EndSnapshot) -> Vec<Finding>,
) -> Vec<Finding> {
    let judge = |end: &EndSnapshot| {
        let mut findings = judge(end);
        for finding in findings.iter_mut().filter(|_| result.machines.len() > 1) {
            finding.summary = format!("{}: {}", result.title(end), finding.summary);
        }
        findings
    };
    result.machines.iter().flat_map(judge).collect()
}

#[cfg(test)]
mod tests;
