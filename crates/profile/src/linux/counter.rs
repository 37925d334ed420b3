//! Preloads the library that counts a program's calls, and maps the file that it counts in.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use interpose::counters::{MOST_THREADS, SharedCounters, ThreadCounters, VARIABLE};
use memmap2::{MmapOptions, MmapRaw};
use model::profile::Stall;
use tempfile::TempDir;

use super::counted_calls::CountedThreads;
use super::now_ns;
use super::stalls::StallWatch;

/// The library's file name. The layer map knows it by this name.
const LIBRARY: &str = "rdmalens-calls.so";
const COUNTERS: &str = "counters";
const THREADS_OF_A_RANK: usize = 128;

pub(super) struct CallCounter {
    folder: TempDir,
    shared: MmapRaw,
}

impl CallCounter {
    /// Writes the library to the first temporary folder from which code may be run.
    ///
    /// That is usually /dev/shm, which the job needs too. So if this `is_one_rank` of many, there
    /// are counters for fewer threads.
    pub fn new(is_one_rank: bool) -> io::Result<Self> {
        let threads = if is_one_rank { THREADS_OF_A_RANK } else { MOST_THREADS };
        let homes =
            ["XDG_RUNTIME_DIR", "HOME"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let places = [PathBuf::from("/dev/shm"), std::env::temp_dir()].into_iter().chain(homes);
        // LD_PRELOAD cannot hold a path with a colon or a space.
        let is_plain = |place: &PathBuf| {
            place.is_absolute()
                && !place.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte))
        };
        let try_in = |place: PathBuf| {
            let log = |error: &_| log::debug!("cannot preload from {}: {error}", place.display());
            Self::within(&place, threads).inspect_err(log).ok()
        };
        let none = "no folder for temporary files may be written and run from; set TMPDIR to one";
        places.filter(is_plain).find_map(try_in).ok_or_else(|| io::Error::other(none))
    }

    fn within(place: &Path, threads: usize) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("rdmalens-").tempdir_in(place)?;
        let (library, shared) = (folder.path().join(LIBRARY), folder.path().join(COUNTERS));
        std::fs::write(&library, interpose::LIBRARY)?;
        // The file is written in full. If it were sparse and the disk filled, the program would get
        // SIGBUS from a count.
        let left_out = MOST_THREADS - threads;
        std::fs::write(
            &shared,
            vec![0; size_of::<SharedCounters>() - left_out * size_of::<ThreadCounters>()],
        )?;
        // SAFETY: the folder is ours alone, and nothing shortens either file.
        unsafe { MmapOptions::new().map_exec(&File::open(library)?)? };
        let file = File::options().read(true).write(true).open(shared)?;
        let shared = MmapOptions::new().len(size_of::<SharedCounters>()).map_raw(&file)?;
        let counter = Self { shared, folder };
        counter.shared().threads_left_out.set(left_out as u64);
        Ok(counter)
    }

    /// Sets the environment of `command`. Whatever the user preloads is kept, after our library.
    pub fn attach(&self, command: &mut Command) {
        let mut prepend = |variable, ours: &OsStr| {
            let theirs = std::env::var_os(variable).filter(|value| !value.is_empty());
            let values: Vec<_> = [ours].into_iter().chain(theirs.as_deref()).collect();
            command.env(variable, values.join(OsStr::new(":")));
        };
        prepend("LD_PRELOAD", self.folder.path().join(LIBRARY).as_os_str());
        // AddressSanitizer refuses to start unless it is loaded first.
        prepend("ASAN_OPTIONS", OsStr::new("verify_asan_link_order=0"));
        command.env(OsStr::from_bytes(VARIABLE.to_bytes()), self.folder.path().join(COUNTERS));
    }

    /// Leaves the library on disk for processes that still run. Without it, each program that they
    /// start would print an error. The counters are removed, so those programs count into their own
    /// memory.
    pub fn leave_library(mut self) {
        self.folder.disable_cleanup(true);
        let _ = std::fs::remove_file(self.folder.path().join(COUNTERS));
    }

    fn shared(&self) -> &SharedCounters {
        // SAFETY: the mapping is as long as the structure, which holds only atomics, and is page-aligned.
        unsafe { &*self.shared.as_ptr().cast() }
    }

    /// When start-up ended, on the clock of [`now_ns`].
    pub fn first_post_ns(&self) -> Option<u64> {
        Some(self.shared().first_post_ns.get()).filter(|&ns| ns > 0)
    }

    /// The counts of the threads of those processes that `is_own` accepts.
    pub fn threads(&self, is_own: impl Fn(i32) -> bool) -> CountedThreads<'_> {
        CountedThreads::of(self.shared(), is_own)
    }

    /// A sentence for the report, if more threads made calls than there are counters for.
    pub fn what_is_missing(&self) -> Option<String> {
        let room = self.shared().room();
        (self.shared().threads_taken.get() as usize > room)
            .then(|| format!("Over {room} threads made RDMA calls, so the counts may be too low, and stalls may be missing"))
    }

    /// Looks for stalls until `stop` is closed. Their times are from `start_ns`.
    pub fn watch_for_stalls(&self, start_ns: u64, stop: &Receiver<()>) -> Vec<(i32, Stall)> {
        const LOOK_EVERY: Duration = Duration::from_millis(100);
        let mut watch = StallWatch::default();
        while stop.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
            watch.update(&self.threads(|_| true).send_queues(), now_ns() - start_ns);
        }
        watch.finish()
    }
}
