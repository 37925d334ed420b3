//! How a profiled command ended.

use std::io;

use model::{Cause, Finding, Report};

pub struct Ended {
    pub report: Report,
    /// As a shell would give it.
    pub status: i32,
}

pub(super) fn not_started(program: &str, error: &io::Error) -> Ended {
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let why = if is_missing { "no such command".to_owned() } else { error.to_string() };
    let finding =
        Finding::new("TODO", Cause::PROGRAM_FAILED, format!("Cannot run {program}: {why}"));
    Ended {
        report: Report { findings: vec![finding], ..Report::default() },
        status: if is_missing { 127 } else { 126 },
    }
}
