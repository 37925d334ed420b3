//! Why there is no profile, or why it is incomplete.

use std::io::ErrorKind;

use model::recording::{RecordingProblem, XperfFailure};
use model::text::counted;
use model::{Cause, Finding};

/// The one finding that reports `problem`.
pub(super) fn finding(problem: &RecordingProblem) -> Finding {
    let ended = |rule: &'static str, cause, status: Option<&String>| {
        let how = status.map_or("was interrupted".into(), |it| format!("ended with {it}"));
        let summary = format!("The program {how}. The profile covers it until then");
        Finding::warning(rule, cause, summary)
    };
    match problem {
        RecordingProblem::CutShort { file, why } => {
            let summary = format!("Only part of {file} could be read");
            Finding::warning("profile.file-cut-short", Cause::LOG_CUT_SHORT, summary).evidence(why)
        }
        RecordingProblem::MachineRefused(why) => {
            let summary = "This user may not profile the whole machine";
            Finding::new("profile.machine-refused", Cause::PROFILING_LIMITED, summary)
                .evidence(why)
                .next_command("Or profile one program", "rdmalens profile -- COMMAND")
        }
        RecordingProblem::NotStarted { program, error } => {
            let is_missing = error.kind() == ErrorKind::NotFound;
            let why = if is_missing { "no such command".to_owned() } else { error.to_string() };
            let summary = format!("Cannot run {program}: {why}");
            Finding::new("profile.not-started", Cause::PROGRAM_FAILED, summary)
        }
        RecordingProblem::ProgramFailed(status) | RecordingProblem::ProgramCrashed(status) => {
            ended("profile.program-failed", Cause::PROGRAM_FAILED, Some(status))
        }
        RecordingProblem::ProgramInterrupted(status) => {
            ended("profile.program-interrupted", Cause::INTERRUPTED, status.as_ref())
        }
        RecordingProblem::ChildrenRunning { host, children } => children_running(host, children),
        RecordingProblem::Xperf(failure) => xperf_failed(failure).evidence(failure.to_string()),
        RecordingProblem::TraceUnread { why, trace } => {
            let trace = model::shell::file(&trace.to_string_lossy());
            let summary = "The trace was recorded, but gave no profile";
            Finding::new("xperf.trace-unread", Cause::CALL_FAILED, summary)
                .evidence(why)
                .next_command("It is kept", format!("xperf -i {trace} -o trace.txt -symbols -tle -tti -a dumper -stacktimeshifting"))
                .next_command("Then", "rdmalens profile --import trace.txt")
        }
    }
}

fn children_running(host: &str, children: &[(String, i32)]) -> Finding {
    const MOST_NAMED: usize = 8;
    let mut named: Vec<_> =
        children.iter().take(MOST_NAMED).map(|(name, pid)| format!("{name} ({pid})")).collect();
    let unnamed = (children.len() - named.len()) as u64;
    named.extend((unnamed > 0).then(|| counted(unnamed, "other")));
    let pid = children.first().map_or(0, |(_, pid)| *pid);
    let summary = "The command ended before processes that it started. The profile lacks the rest of their work";
    Finding::warning("profile.children-running", Cause::CHILDREN_RUNNING, summary)
        .evidence(format!("still running on {host}: {}", named.join(", ")))
        .next("Keep the command in the foreground; a script can end with `wait`.")
        .next_command("Or watch one of them, on that host", format!("rdmalens profile --pid {pid}"))
}

fn xperf_failed(failure: &XperfFailure) -> Finding {
    let limited =
        |rule: &'static str, summary| Finding::new(rule, Cause::PROFILING_LIMITED, summary);
    match failure {
        XperfFailure::NotInstalled(_) => {
            limited("xperf.not-installed", "Recording on Windows needs xperf")
                .next("Install the Windows Performance Toolkit, a part of the Windows ADK and SDK.")
        }
        XperfFailure::NotAllowed(_) => {
            limited("xperf.not-allowed", "Recording on Windows needs an administrator")
                .next("Open the terminal with \"Run as administrator\", and run this again.")
        }
        XperfFailure::Busy(_) => {
            let step =
                "Close the tool that started it, such as Process Monitor or another rdmalens.";
            limited("xperf.busy", "Another kernel trace is running, and Windows allows only one")
                .next(step)
                .next_command("If it was left behind, end it", "xperf -stop")
        }
        XperfFailure::TakenOver => {
            limited("xperf.taken-over", "The trace was lost to another tool")
                .next("Run this again when that tool has finished.")
        }
        XperfFailure::NotStopped(_) => {
            limited("xperf.not-stopped", "The kernel trace may still be running")
                .next_command("End it", "xperf -stop")
        }
        XperfFailure::Other(_) => {
            Finding::new("xperf.failed", Cause::CALL_FAILED, "xperf could not record")
        }
    }
}
