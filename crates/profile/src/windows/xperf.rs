//! Finds xperf, runs it, and tells its failures apart.

use std::env;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use model::recording::XperfFailure;
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_ALREADY_EXISTS, ERROR_NO_SUCH_PRIVILEGE, ERROR_PRIVILEGE_NOT_HELD,
};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

/// Where the toolkit is installed, under `Program Files (x86)`. The path has a 10 on Windows 11
/// too.
const TOOLKIT: &str = r"Windows Kits\10\Windows Performance Toolkit";

/// A run of xperf that failed.
pub(super) struct FailedRun {
    /// The line of its output that says why.
    pub message: String,
    printed: String,
    status: Option<i32>,
}

impl FailedRun {
    /// Whether it failed with this Windows error. The number is compared, because the message is in
    /// the system's language. The exit status is an HRESULT.
    pub fn is(&self, error: u32) -> bool {
        self.status == Some((0x8007_0000 | error) as i32)
            || self.message.contains(&format!("({error:#x})"))
    }

    pub fn into_start_failure(self) -> XperfFailure {
        let refusals = [ERROR_ACCESS_DENIED, ERROR_NO_SUCH_PRIVILEGE, ERROR_PRIVILEGE_NOT_HELD];
        if refusals.into_iter().any(|error| self.is(error)) {
            XperfFailure::NotAllowed(self.message)
        } else if self.is(ERROR_ALREADY_EXISTS) {
            XperfFailure::Busy(self.message)
        } else {
            self.into()
        }
    }
}

impl From<FailedRun> for XperfFailure {
    fn from(failed: FailedRun) -> Self {
        Self::Other(failed.message)
    }
}

#[derive(Clone)]
pub(super) struct Xperf(PathBuf);

impl Xperf {
    /// Never looks in the current folder, because xperf runs with an administrator's rights.
    pub fn find() -> Result<Self, XperfFailure> {
        let path = env::var_os("PATH").unwrap_or_default();
        let installed = env::var_os("ProgramFiles(x86)").map(|it| Path::new(&it).join(TOOLKIT));
        let folders = env::split_paths(&path).chain(installed).filter(|it| it.is_absolute());
        let found = folders.map(|folder| folder.join("xperf.exe")).find(|it| it.is_file());
        found.map(Self).ok_or(XperfFailure::NotInstalled(TOOLKIT))
    }

    /// A run of xperf in our console, which Ctrl-C ends.
    pub fn command(&self) -> Command {
        Command::new(&self.0)
    }

    /// A run in a console of its own, so that Ctrl-C cannot leave a trace half started or half
    /// stopped.
    pub fn detached(&self) -> Command {
        let mut command = self.command();
        command.creation_flags(CREATE_NO_WINDOW);
        command
    }
}

/// Runs xperf, and returns all that it printed.
pub(super) fn run(xperf: &mut Command) -> Result<String, FailedRun> {
    log::debug!("running {xperf:?}");
    let output = xperf.output().map_err(|error| FailedRun {
        message: format!("cannot run {}: {error}", xperf.get_program().display()),
        printed: String::new(),
        status: None,
    })?;
    let printed = [output.stdout, output.stderr].join(&b'\n');
    let printed = String::from_utf8_lossy(&printed);
    if output.status.success() {
        return Ok(printed.into_owned());
    }
    let lines = || printed.lines().map(str::trim).filter(|line| !line.is_empty());
    let message = lines().find(|line| line.contains("error")).or_else(|| lines().next_back());
    let message =
        message.map_or_else(|| format!("xperf ended with {}", output.status), String::from);
    Err(FailedRun { message, printed: printed.into_owned(), status: output.status.code() })
}

/// Runs xperf to write `file`, and returns what it said about lost events. xperf may exit with an
/// error for those, though the file is sound.
pub(super) fn write(xperf: &mut Command, file: &Path) -> Result<Vec<String>, FailedRun> {
    let is_written = || file.metadata().is_ok_and(|it| it.len() > 0);
    match run(xperf) {
        Ok(printed) => Ok(losses(&printed)),
        Err(failed) => match losses(&failed.printed) {
            losses if !losses.is_empty() && is_written() => Ok(losses),
            _ => Err(failed),
        },
    }
}

fn losses(printed: &str) -> Vec<String> {
    let lines = printed.lines().filter(|line| line.contains(" were lost"));
    lines.map(|line| line.trim().to_owned()).collect()
}
