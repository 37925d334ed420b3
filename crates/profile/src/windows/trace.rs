//! A kernel trace, from its start to its export. A machine has one kernel logger, which runs on
//! until it is told to stop.

use std::fs;
use std::path::{Path, PathBuf};

use model::recording::XperfFailure;
use tempfile::TempDir;
use windows_sys::Win32::Foundation::ERROR_WMI_INSTANCE_NOT_FOUND;

use super::xperf::{Xperf, run, write};

const EVENTS: [&str; 4] =
    ["-on", "PROC_THREAD+LOADER+PROFILE+CSWITCH+DPC+INTERRUPT", "-stackwalk", "Profile+CSwitch"];
/// Buffers of 64 to 512 MiB. The default is at most 20 MiB, and loses events when stacks are
/// recorded.
const BUFFERS: [&str; 6] = ["-buffersize", "1024", "-minbuffers", "64", "-maxbuffers", "512"];

/// The time between samples is one setting for the whole machine, in ticks of 100 ns.
const DEFAULT_TICKS: u64 = 10_000;
const FEWEST_TICKS: u64 = 1_221;
const MOST_TICKS: u64 = 10_000_000;

const UNMERGED: &str = "kernel.etl";
const MERGED: &str = "trace.etl";
const EXPORT: &str = "trace.txt";

/// A running trace. Fields are dropped in order, so the logger closes its file before the folder is
/// removed.
pub(super) struct KernelTrace {
    logger: Logger,
    folder: TempDir,
}

impl KernelTrace {
    pub fn start(sample_ns: u64) -> Result<Self, XperfFailure> {
        let xperf = Xperf::find()?;
        let folder = tempfile::Builder::new().prefix("rdmalens-").tempdir().map_err(|error| {
            XperfFailure::Other(format!("cannot make a folder for the trace in TEMP: {error}"))
        })?;
        let mut start = xperf.detached();
        start.args(EVENTS).args(BUFFERS).arg("-f").arg(folder.path().join(UNMERGED));
        run(&mut start).map_err(|failed| failed.into_start_failure())?;
        let folder_name =
            folder.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let trace = Self { logger: Logger { xperf, folder_name, is_running: true }, folder };
        // The rate is set only after our trace has started, so that another tool's trace is not
        // changed.
        match trace.logger.set_interval((sample_ns / 100).clamp(FEWEST_TICKS, MOST_TICKS)) {
            Ok(()) => Ok(trace),
            Err(failure) => trace.cancel().and(Err(failure)),
        }
    }

    pub fn stop(self) -> Result<StoppedTrace, XperfFailure> {
        let Self { mut logger, folder } = self;
        let losses = logger.stop(Some(&folder.path().join(MERGED)))?;
        let _ = fs::remove_file(folder.path().join(UNMERGED));
        Ok(StoppedTrace { xperf: logger.xperf.clone(), folder, losses })
    }

    pub fn cancel(mut self) -> Result<(), XperfFailure> {
        self.logger.stop(None).map(drop)
    }
}

/// The kernel logger, which we started.
struct Logger {
    xperf: Xperf,
    /// The name of our temporary folder, by which we recognise the logger's file as ours.
    folder_name: String,
    is_running: bool,
}

impl Logger {
    fn set_interval(&self, ticks: u64) -> Result<(), XperfFailure> {
        run(self.xperf.detached().args(["-setprofint", &ticks.to_string()]))?;
        Ok(())
    }

    /// Some tools stop the logger that they find, and start their own. In doubt, we take it to be
    /// ours.
    fn is_taken_over(&self) -> bool {
        run(self.xperf.detached().args(["-loggers", "NT Kernel Logger"])).is_ok_and(|listing| {
            listing.contains("Log Filename") && !listing.contains(&self.folder_name)
        })
    }

    /// Stops the logger, and returns what xperf said about lost events. The trace is kept only if
    /// `merged` names a file for it: xperf must merge a trace before it can look up symbols.
    fn stop(&mut self, merged: Option<&Path>) -> Result<Vec<String>, XperfFailure> {
        self.is_running = false;
        if self.is_taken_over() {
            return Err(XperfFailure::TakenOver);
        }
        let stopped =
            match merged.map(|path| write(self.xperf.detached().arg("-d").arg(path), path)) {
                Some(Ok(losses)) => Ok(losses),
                // It may have failed before it stopped the logger, or after.
                Some(Err(failed)) => self.discard().and(Err(failed.into())),
                None => self.discard().map(|()| Vec::new()),
            };
        let _ = self.set_interval(DEFAULT_TICKS);
        stopped
    }

    fn discard(&self) -> Result<(), XperfFailure> {
        match run(self.xperf.detached().arg("-stop")) {
            Err(failed) if !failed.is(ERROR_WMI_INSTANCE_NOT_FOUND) => {
                Err(XperfFailure::NotStopped(failed.message))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        if self.is_running {
            let _ = self.stop(None);
        }
    }
}

/// A trace that has been stopped. Dropping it removes its files.
pub(super) struct StoppedTrace {
    xperf: Xperf,
    folder: TempDir,
    /// What xperf has said of lost events.
    pub losses: Vec<String>,
}

impl StoppedTrace {
    /// Converts the trace to text, and returns the path of that file.
    pub fn export(&mut self) -> Result<PathBuf, XperfFailure> {
        let [trace, text] = [MERGED, EXPORT].map(|name| self.folder.path().join(name));
        let mut xperf = self.xperf.command();
        xperf.arg("-i").arg(trace).arg("-o").arg(&text);
        // Without -tle and -tti, one event that is lost or out of order fails the whole export.
        let flags = "-symbols -quiet -tle -tti -a dumper -stacktimeshifting";
        let losses = write(xperf.args(flags.split(' ')), &text)?;
        if self.losses.is_empty() {
            self.losses = losses;
        }
        Ok(text)
    }

    /// Leaves the trace on disk, and returns its path.
    pub fn keep(self) -> PathBuf {
        let _ = fs::remove_file(self.folder.path().join(EXPORT));
        self.folder.keep().join(MERGED)
    }
}
