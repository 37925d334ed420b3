//! Watches what is running already, until it ends, the time is up, or the user has seen enough.

use std::time::Duration;

use model::{Cause, Finding, Interrupt, Report};
use profile::linux::{Access, Target, cpu_ns, program_name};

use super::{Recording, Settings, report, this_machine, unsampled};
use crate::profile::watch::watch;

/// `None` if there is no such process.
pub fn of_process(
    pid: i32,
    time: Duration,
    settings: Settings,
    interrupt: &Interrupt,
) -> Option<Report> {
    cpu_ns(pid)?;
    let name = program_name(pid.unsigned_abs()).map(|it| format!(" ({it})")).unwrap_or_default();
    let machine = this_machine();
    let recording = Recording::start(
        Target::Process(pid),
        settings,
        &machine,
        Box::new(|span| span.end - span.start),
    );
    let (access, before) = (recording.access, cpu_ns(pid).unwrap_or_default());
    let mut after = before;
    watch(time, interrupt, || cpu_ns(pid).map(|now| after = now).is_some());
    let mut part = recording.finish(format!("process {pid}{name}"), None);
    if access < Access::Kernel {
        unsampled::fill(
            &mut part,
            access,
            [0, 1].map(|kind| after[kind].saturating_sub(before[kind])),
        );
    }
    if part.layers.is_empty() && part.missing.is_empty() {
        part.missing.push(format!("No thread ran or woke: it is stopped, or was blocked throughout. See where: ps -L -o stat,wchan:30 -p {pid}"));
    }
    Some(report(vec![part], &machine))
}

pub fn of_machine(time: Duration, settings: Settings, interrupt: &Interrupt) -> Report {
    let refusal = |why: String| {
        let finding = Finding::new(
            "TODO",
            Cause::PROFILING_LIMITED,
            "This user may not profile the whole machine",
        )
        .evidence(why);
        Report {
            findings: vec![finding.next("Or profile one program: rdmalens profile -- COMMAND")],
            ..Report::default()
        }
    };
    if let Some(why) = Access::of_this_user().lack() {
        return refusal(why);
    }
    let machine = this_machine();
    let recording = Recording::start(
        Target::Machine,
        settings,
        &machine,
        Box::new(|span| span.end - span.start),
    );
    if recording.access == Access::Nothing {
        return refusal(recording.missing.concat());
    }
    watch(time, interrupt, || true);
    report(vec![recording.finish("the whole machine".into(), None)], &machine)
}
