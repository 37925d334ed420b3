//! Finds out which signals were sent to our whole process group.
//!
//! The kernel does not say whether a signal was meant for one process or for its group. So we keep
//! a third process in the group, which nobody has a reason to signal alone. It reports what it
//! gets.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, set_parent_process_death_signal, waitpid,
};

use super::signals::{self, ReceivedSignal};

const NAME: &CStr = c"sigwatch";
/// This program becomes the watcher if it starts with this in its environment.
const VARIABLE: &str = "RDMALENS_SIGWATCH";
/// The watcher answers at once, unless someone has stopped it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

type Bytes = [u8; size_of::<ReceivedSignal>()];

pub(super) struct GroupWatcher {
    pub pid: Pid,
    reports: UnixStream,
    questions: u64,
}

impl GroupWatcher {
    /// Starts this program again as the watcher, through the dynamic loader.
    ///
    /// That way it has neither our name, nor our command line, nor our executable file. Otherwise
    /// `pkill` and `pidof` would pick it too, and their signal would seem to have gone to the
    /// group.
    pub fn start() -> io::Result<Self> {
        let (reports, its_end) = UnixStream::pair()?;
        reports.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut command = Command::new(dynamic_loader().ok_or(io::ErrorKind::NotFound)?);
        command.arg0(OsStr::from_bytes(NAME.to_bytes())).arg("/proc/self/fd/0").env(VARIABLE, "1");
        command.stdin(File::open("/proc/self/exe")?).stdout(OwnedFd::from(its_end));
        let prepare = || {
            signals::block_all();
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: between fork and exec it only makes system calls.
        let child = unsafe { command.pre_exec(prepare) }.stderr(Stdio::null()).spawn()?;
        Ok(Self { pid: Pid::from_child(&child), reports, questions: 0 })
    }

    /// The signals that the watcher has received since the last call.
    pub fn seen(&mut self) -> Vec<ReceivedSignal> {
        // We send it the highest signal, which the kernel delivers last. When that one is reported,
        // all earlier ones have been.
        self.questions += 1;
        let (number, value) = (libc::SIGRTMAX(), self.questions);
        ReceivedSignal { number, code: libc::SI_QUEUE, value, ..ReceivedSignal::default() }
            .send_to(self.pid);
        let is_question = |it: &ReceivedSignal| it.sender == i64::from(std::process::id());
        let reports = std::iter::from_fn(|| {
            let mut bytes = Bytes::default();
            self.reports.read_exact(&mut bytes).ok()?;
            // SAFETY: any bytes are a valid `ReceivedSignal`.
            Some(unsafe { std::mem::transmute::<Bytes, ReceivedSignal>(bytes) })
        });
        let earlier = reports.take_while(|it| !(is_question(it) && it.value == value));
        earlier.filter(|it| !is_question(it)).collect()
    }

    /// Kills the watcher. It must not have been waited for, or its id may be another process's by
    /// now.
    pub fn end(self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn dynamic_loader() -> Option<&'static OsStr> {
    // SAFETY: all zeros is a valid `Dl_info`. The loader is never unloaded, so its path stays.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(libc::getauxval(libc::AT_BASE) as _, &mut found);
        let path = (!found.dli_fname.is_null()).then(|| CStr::from_ptr(found.dli_fname))?;
        Some(OsStr::from_bytes(path.to_bytes()))
    }
}

/// The C library calls this before `main`, so the watcher runs none of the program's own code.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = watch_if_asked;

extern "C" fn watch_if_asked() {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    let _ = rustix::thread::set_name(NAME);
    loop {
        let Some(signal) = signals::next(None) else { continue };
        // SAFETY: `ReceivedSignal` has no padding.
        let bytes = unsafe { std::mem::transmute::<ReceivedSignal, Bytes>(signal) };
        if rustix::io::write(io::stdout(), &bytes).is_err() {
            std::process::exit(0);
        }
    }
}
