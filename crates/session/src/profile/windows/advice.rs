//! What to do when xperf gave no profile.

use std::path::Path;

use model::{Cause, Finding, Report};
use profile::windows::Failure;

pub(super) fn failed(failure: &Failure) -> Report {
    Report { findings: vec![finding(failure)], ..Report::default() }
}

pub(super) fn finding(failure: &Failure) -> Finding {
    let told = |summary| {
        Finding::new("TODO", Cause::PROFILING_LIMITED, summary).evidence(failure.to_string())
    };
    match failure {
        Failure::NotInstalled => told("Recording on Windows needs xperf")
            .next("Install the Windows Performance Toolkit, a part of the Windows ADK and SDK."),
        Failure::NotAllowed(_) => told("Recording on Windows needs an administrator")
            .next("Open the terminal with \"Run as administrator\", and run this again."),
        Failure::Busy(_) => told("Another kernel trace is running, and Windows allows only one")
            .next("Close the tool that started it, such as Process Monitor or another rdmalens.")
            .next("If it was left behind, end it: xperf -stop"),
        Failure::TakenOver => told("The trace was lost to another tool")
            .next("Run this again when that tool has finished."),
        Failure::NotStopped(_) => {
            told("The kernel trace may still be running").next("End it: xperf -stop")
        }
        Failure::Other(_) => Finding::new("TODO", Cause::CALL_FAILED, "xperf could not record")
            .evidence(failure.to_string()),
    }
}

/// The run need not be repeated, since its trace is kept.
pub(super) fn unread(why: String, trace: &Path) -> Report {
    let trace = model::shell::file(&trace.to_string_lossy());
    let finding = Finding::new(
        "TODO",
        Cause::CALL_FAILED,
        "The trace was recorded, but gave no profile",
    )
    .evidence(why)
    .next(format!(
        "It is kept: xperf -i {trace} -o trace.txt -symbols -tle -tti -a dumper -stacktimeshifting"
    ))
    .next("Then: rdmalens profile --import trace.txt");
    Report { findings: vec![finding], ..Report::default() }
}
