//! Runs a program as it would have run without us, and watches.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use model::{Cause, Finding, Severity};
use profile::linux::{Access, CallCounter, Ending, Parent, Target};
use rustix::process::Signal;

use super::{Recording, Settings, report, this_machine, unsampled};
use crate::profile::ended::{Ended, not_started};
use crate::profile::subject;

/// Call it on the main thread, before any other starts: it takes over this process's signals.
pub fn of_command(words: &[OsString], counts_calls: bool, settings: Settings) -> Ended {
    let (parent, keeps_arguments) = (Parent::prepare(), settings.keeps_arguments);
    let subject = subject::of_command(words, keeps_arguments, model::shell::word);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    inventory::restore_limits_in(&mut command);
    let (counter, uncounted) = match counts_calls.then(CallCounter::new).transpose() {
        Ok(counter) => (counter.map(Arc::new), None),
        Err(error) => (None, Some(format!("Calls were not counted: {error}"))),
    };
    counter.iter().for_each(|counter| counter.attach(&mut command));
    let (machine, clock) = (this_machine(), counter.clone());
    let steady_ns = Box::new(move |span: std::ops::Range<u64>| {
        let first_ns = clock.as_ref().map_or(Some(0), |counter| counter.first_post_ns());
        first_ns.map_or(0, |first_ns| span.end.saturating_sub(span.start.max(first_ns)))
    });
    let recording = Recording::start(Target::Command, settings, &machine, steady_ns);
    let (access, start_ns) = (recording.access, recording.start_ns);
    let waited = parent.run(&mut command);

    let calls = counter.as_ref().and_then(|counter| counter.calls());
    let device = calls.as_ref().and_then(|calls| calls.traffic.as_ref()?.device.clone());
    let mut part = recording.finish(subject, device.as_deref());
    let Ending { status, survivors } = match waited {
        Ok(ending) => ending,
        Err(error) => return not_started(&subject::of_unstarted(words, keeps_arguments), &error),
    };
    part.calls = calls;
    if let Some(traffic) = part.calls.as_mut().and_then(|calls| calls.traffic.as_mut()) {
        traffic.benchmark = diagnose::profile::same_shape(traffic);
    }
    part.missing.extend(uncounted);
    let first_post_ns = counter.as_ref().and_then(|counter| counter.first_post_ns());
    unsampled::split(&mut part, first_post_ns.map(|ns| ns.saturating_sub(start_ns)));
    if !survivors.is_empty() {
        counter.and_then(Arc::into_inner).into_iter().for_each(CallCounter::leave_library);
    }
    if access < Access::Kernel {
        unsampled::fill(&mut part, access, inventory::children_cpu_ns());
    }
    let mut report = report(vec![part], &machine);
    report.ok = status.success();
    report.partial = status.signal().is_some() || !survivors.is_empty();
    report.findings.extend(how_it_ended(status));
    let survivors: Vec<_> = survivors.iter().map(|child| (&*child.name, child.pid)).collect();
    report.findings.extend(diagnose::profile::children_running(&machine.name, &survivors));
    Ended {
        report,
        status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1),
    }
}

fn how_it_ended(status: ExitStatus) -> Option<Finding> {
    let is_interrupt = [Signal::INT, Signal::TERM, Signal::HUP]
        .iter()
        .any(|signal| status.signal() == Some(signal.as_raw()));
    let cause = if is_interrupt { Cause::INTERRUPTED } else { Cause::PROGRAM_FAILED };
    let finding = Finding::new(
        "TODO",
        cause,
        format!("The program ended with {status}. The profile covers it until then"),
    );
    (!status.success()).then(|| finding.severity(Severity::Warning))
}
