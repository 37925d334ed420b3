//! Preloads the library that counts a program's calls, and reads its counts.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use interpose::counters::{
    CALL_NAMES, Count, HookedCall, MOST_THREADS, SPIN_POLLS, SharedCounters, ThreadCounters,
    VARIABLE,
};
use memmap2::{Mmap, MmapOptions};
use model::QpType;
use model::profile::{CallTime, Calls, FailedCompletions, PostedOperation, SizeClass, Traffic};
use tempfile::TempDir;

use super::now_ns;

/// The library's file name. The layer map knows it by this name.
const LIBRARY: &str = "rdmalens-calls.so";
const COUNTERS: &str = "counters";

pub(super) struct CallCounter {
    folder: TempDir,
    shared: Mmap,
}

impl CallCounter {
    /// Writes the library to the first temporary folder from which code may be run.
    pub fn new() -> io::Result<Self> {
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
            Self::within(&place).inspect_err(log).ok()
        };
        let none = "no folder for temporary files may be written and run from; set TMPDIR to one";
        places.filter(is_plain).find_map(try_in).ok_or_else(|| io::Error::other(none))
    }

    fn within(place: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("rdmalens-").tempdir_in(place)?;
        let (library, shared) = (folder.path().join(LIBRARY), folder.path().join(COUNTERS));
        std::fs::write(&library, interpose::LIBRARY)?;
        // The file is written in full. If it were sparse and the disk filled, the program would get
        // SIGBUS from a count.
        std::fs::write(&shared, vec![0; size_of::<SharedCounters>()])?;
        // SAFETY: the folder is ours alone, and nothing shortens either file.
        unsafe {
            MmapOptions::new().map_exec(&File::open(library)?)?;
            Ok(Self { shared: Mmap::map(&File::open(shared)?)?, folder })
        }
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

    /// Adds up the counts of all threads. Returns `None` if the library saw no call.
    pub fn calls(&self) -> Option<Calls> {
        let shared = self.shared();
        let threads =
            AllThreads(&shared.threads[..MOST_THREADS.min(shared.threads_taken.get() as usize)]);
        let clock_ns = clock_cost_ns();
        let calls: Vec<CallTime> =
            (0..CALL_NAMES.len()).map(|call| threads.call(call, clock_ns)).collect();
        let of = |kinds: [HookedCall; 2]| kinds.map(|kind| &calls[kind as usize]);
        let count = |kinds| of(kinds).iter().map(|call| call.count).sum::<u64>();
        let empty = [HookedCall::EmptyPoll, HookedCall::EmptyStartPoll];
        let in_polls_ns = of(empty).iter().filter_map(|call| call.ns).sum();
        let counted = Calls {
            empty_polls: count(empty),
            useful_polls: count([HookedCall::Poll, HookedCall::StartPoll]),
            spin_ns: threads.spin_ns(count(empty), in_polls_ns, clock_ns),
            registered_bytes: threads.sum(|it| &it.registered_bytes),
            repeated_registrations: threads.sum(|it| &it.repeated_registrations),
            remade_regions: threads.sum(|it| &it.remade_regions),
            remade_queue_pairs: threads.sum(|it| &it.remade_queue_pairs),
            failures: (0..24).filter_map(|status| threads.failures(status)).collect(),
            traffic: threads.traffic(shared, count([HookedCall::PostSend, HookedCall::WrComplete])),
            calls: calls.iter().filter(|call| call.count > 0).cloned().collect(),
        };
        (!counted.calls.is_empty()).then_some(counted)
    }
}

/// What one reading of the clock adds to a time.
fn clock_cost_ns() -> u64 {
    let mut costs: Vec<u64> = (0..201).map(|_| now_ns()).map(|start| now_ns() - start).collect();
    costs.sort_unstable();
    costs[costs.len() / 2]
}

struct AllThreads<'a>(&'a [ThreadCounters]);

impl AllThreads<'_> {
    fn sum(&self, of: impl Fn(&ThreadCounters) -> &Count) -> u64 {
        self.0.iter().fold(0, |sum, thread| sum.saturating_add(of(thread).get()))
    }

    fn call(&self, call: usize, clock_ns: u64) -> CallTime {
        let (count, timed) =
            (self.sum(|it| &it.timings[call].calls), self.sum(|it| &it.timings[call].timed));
        let weight = self.sum(|it| &it.timings[call].weight);
        let net_ns =
            self.sum(|it| &it.timings[call].ns).saturating_sub(weight.saturating_mul(clock_ns));
        let ns = (weight > 0).then(|| (net_ns as f64 / weight as f64 * count as f64) as u64);
        CallTime { name: CALL_NAMES[call].to_owned(), count, timed, ns }
    }

    /// Estimates the time spent spinning. An empty poll in a tight loop costs a whole turn of the
    /// loop. In a loop that also does other work, it costs only the time of the call.
    fn spin_ns(&self, polls: u64, in_polls_ns: u64, clock_ns: u64) -> u64 {
        let (tight, loose) =
            (self.sum(|it| &it.tight_spins) as f64, self.sum(|it| &it.loose_spins) as f64);
        if tight == 0.0 {
            return in_polls_ns;
        }
        let turn_ns = (self.sum(|it| &it.tight_spin_ns) as f64 / tight - clock_ns as f64).max(0.0)
            / SPIN_POLLS as f64;
        ((tight * turn_ns * polls as f64 + loose * in_polls_ns as f64) / (tight + loose)) as u64
    }

    fn failures(&self, status: usize) -> Option<FailedCompletions> {
        let first = self.0.iter().map(|it| &it.failures[status]).find(|it| it.count.get() > 0)?;
        Some(FailedCompletions {
            status: status as u32,
            count: self.sum(|it| &it.failures[status].count),
            vendor_err: first.vendor_err.get() as u32,
            qpn: Some(first.qpn.get() as u32).filter(|&qpn| qpn != 0),
        })
    }

    fn traffic(&self, shared: &SharedCounters, posts: u64) -> Option<Traffic> {
        let requests = Some(self.sum(|it| &it.requests)).filter(|&count| count > 0)?;
        let signals_all = shared.signals_all.get() == 1;
        let signals =
            |it: &ThreadCounters| if signals_all { it.requests.get() } else { it.signalled.get() };
        let signalled: u64 = self.0.iter().map(signals).sum();
        let polls_its_own = |it: &ThreadCounters| {
            signals(it) == 0
                || (0.9..=1.0).contains(&(it.send_completions.get() as f64 / signals(it) as f64))
        };
        let in_flight = self.sum(|it| &it.in_flight_sum) as f64
            / self.sum(|it| &it.in_flight_weight).max(1) as f64;
        let class = |bits: usize| {
            let count = self.sum(|it| &it.by_size[bits]);
            let mean_bytes = self.sum(|it| &it.bytes_by_size[bits]).checked_div(count)?;
            Some(SizeClass { mean_bytes, count })
        };
        let operations = PostedOperation::ALL.iter().map(|&operation| {
            (operation.to_string(), self.sum(|it| &it.by_operation[operation as usize]))
        });
        let letters = shared.device.iter().map(|letter| letter.load(Relaxed));
        let device: Vec<u8> = letters.take_while(|&letter| letter != 0).collect();
        let qp_types = [QpType::Rc, QpType::Uc, QpType::Ud];
        Some(Traffic {
            device: String::from_utf8(device).ok().filter(|name| !name.is_empty()),
            qp_type: qp_types.get(shared.qp_type.get().wrapping_sub(2) as usize).copied(),
            mtu_bytes: Some(shared.path_mtu_bytes.get() as u32).filter(|&bytes| bytes > 0),
            max_inline_bytes: shared.max_inline_bytes.get() as u32,
            posts,
            benchmark: None,
            requests,
            signalled,
            inlined: self.sum(|it| &it.inlined),
            operations: operations.filter(|(_, count)| *count > 0).collect(),
            sizes: (0..33).filter_map(class).collect(),
            outstanding: (signalled > 0 && self.0.iter().all(polls_its_own))
                .then(|| (in_flight * requests as f64 / signalled as f64).max(1.0)),
        })
    }
}

#[test]
fn the_library_and_the_model_agree_on_calls_and_operations() {
    use interpose::counters::RequestKind::*;

    for call in <model::profile::CountedCall as strum::VariantArray>::VARIANTS {
        assert!(CALL_NAMES.contains(&call.into()), "{call:?} is not counted");
    }
    let in_model =
        [Send, Write, Read, Atomic, Other].map(|it| PostedOperation::ALL[it as usize].name());
    assert_eq!(in_model, ["send", "write", "read", "atomic", "other"]);
}
