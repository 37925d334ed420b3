//! Runs a program as it would have run without us, inside a trace.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use model::{Cause, Finding, Severity};
use profile::windows::{Trace, outlive_console_events};

use super::{advice, finish};
use crate::profile::ended::{Ended, not_started};
use crate::profile::{Settings, subject};

const STATUS_CONTROL_C_EXIT: i32 = 0xc000_013a_u32 as i32;

/// Calls are never counted here. Ctrl-C reaches the program by itself.
pub fn of_command(words: &[OsString], _counts_calls: bool, settings: Settings) -> Ended {
    let keeps_arguments = settings.keeps_arguments;
    let unstarted =
        |error: io::Error| not_started(&subject::of_unstarted(words, keeps_arguments), &error);
    // It is set when the console closes, which leaves only seconds.
    let to_end = match outlive_console_events() {
        Ok(requests) => &requests.to_end,
        Err(error) => return unstarted(error),
    };
    let trace = match Trace::start(settings.sample_ns) {
        Ok(trace) => trace,
        Err(failure) => return Ended { report: advice::failed(&failure), status: 1 },
    };
    let spawned = Command::new(&words[0]).args(&words[1..]).spawn();
    // The child is held to the end, so that no other process is given its id within the trace.
    let (child, status) = match spawned.and_then(|child| wait(child, to_end)) {
        Ok(waited) => waited,
        Err(error) => {
            let mut ended = unstarted(error);
            ended.report.findings.extend(trace.cancel().err().as_ref().map(advice::finding));
            return ended;
        }
    };
    let process = Some(child.id().to_string());
    let subject = subject::of_command(words, keeps_arguments, quoted);
    let mut report = finish(trace, subject, Settings { process, ..settings });
    let code = status.and_then(|status| status.code()).unwrap_or(STATUS_CONTROL_C_EXIT);
    let status = if code == 0 && !report.ok { 1 } else { code };
    report.ok &= code == 0;
    report.partial |= code == STATUS_CONTROL_C_EXIT || is_crash(code);
    report.findings.extend(how_it_ended(code));
    Ended { report, status }
}

/// There is no status if we must end first.
fn wait(mut child: Child, to_end: &AtomicBool) -> io::Result<(Child, Option<ExitStatus>)> {
    loop {
        let status = child.try_wait()?;
        if status.is_some() || to_end.load(Relaxed) {
            return Ok((child, status));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// An exception that nothing handled leaves its NTSTATUS as the exit code.
fn is_crash(code: i32) -> bool {
    code as u32 >> 28 == 0xc
}

fn how_it_ended(code: i32) -> Option<Finding> {
    let (cause, how) = match code {
        0 => return None,
        STATUS_CONTROL_C_EXIT => (Cause::INTERRUPTED, "was interrupted".to_owned()),
        _ if is_crash(code) => (Cause::PROGRAM_FAILED, format!("ended with status {code:#x}")),
        _ => (Cause::PROGRAM_FAILED, format!("ended with exit code {code}")),
    };
    let summary = format!("The program {how}. The profile covers it until then");
    Some(Finding::new("TODO", cause, summary).severity(Severity::Warning))
}

fn quoted(word: &str) -> Cow<'_, str> {
    if word.is_empty() || word.contains(' ') { format!("\"{word}\"").into() } else { word.into() }
}
