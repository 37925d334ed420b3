//! Profiles that are recorded on Windows: xperf traces the machine, and its export is imported.

mod advice;
mod command;

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

pub use command::of_command;
use model::{Interrupt, Report};
pub use profile::windows::default_rate;
use profile::windows::{Process, Trace, host_name};

use super::watch::watch;
use super::{Settings, of_file};

/// `None` if there is no such process.
pub fn of_process(
    pid: i32,
    time: Duration,
    settings: Settings,
    interrupt: &Interrupt,
) -> Option<Report> {
    let process = Process::find(pid.try_into().ok()?)?;
    let settings = Settings { process: Some(pid.to_string()), ..settings };
    Some(during(format!("process {pid}"), settings, || watch(time, interrupt, || process.runs())))
}

pub fn of_machine(time: Duration, settings: Settings, interrupt: &Interrupt) -> Report {
    let settings = Settings { process: Some("*".into()), ..settings };
    during("the whole machine".into(), settings, || watch(time, interrupt, || true))
}

fn during(subject: String, settings: Settings, wait: impl FnOnce()) -> Report {
    match Trace::start(settings.sample_ns) {
        Ok(trace) => {
            wait();
            finish(trace, subject, settings)
        }
        Err(failure) => advice::failed(&failure),
    }
}

fn finish(trace: Trace, subject: String, settings: Settings) -> Report {
    let mut recording = match trace.stop() {
        Ok(recording) => recording,
        Err(failure) => return advice::failed(&failure),
    };
    let _ = writeln!(io::stderr(), "Converting the trace. Loading symbols can take minutes.");
    let rank = settings.rank;
    let imported = recording.export().map_err(|failure| failure.to_string()).and_then(|text| {
        let report = File::open(text).and_then(|file| of_file(&subject, file, settings));
        report.map_err(|error| format!("xperf's export: {error}"))
    });
    let mut report = match imported {
        Ok(report) => report,
        Err(why) => return advice::unread(why, &recording.keep()),
    };
    for part in report.profile.iter_mut().flat_map(|profile| &mut profile.parts) {
        (part.host, part.rank, part.subject) = (host_name(), rank, subject.clone());
        part.missing.extend(recording.losses.iter().map(|line| format!("xperf: {line}")));
    }
    report
}
