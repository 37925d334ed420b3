//! Sets a program up to have its calls counted, and reads the counts.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use interpose::ledger::{ACCOUNTS, Account, CALL_NAMES, Call, Count, Ledger, SPIN_POLLS, VARIABLE};
use memmap2::{Mmap, MmapOptions};
use model::QpType;
use model::profile::{CallTime, Calls, FailedCompletions, PostedOperation, SizeClass, Traffic};
use tempfile::TempDir;

use super::now_ns;

/// The layer map knows it by this name.
const LIBRARY: &str = "rdmalens-calls.so";
const LEDGER: &str = "ledger";

pub(super) struct CallCounter {
    folder: TempDir,
    ledger: Mmap,
}

impl CallCounter {
    /// Tries each place where the library might be allowed to run from.
    pub fn new() -> io::Result<Self> {
        let homes =
            ["XDG_RUNTIME_DIR", "HOME"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let mut places = [PathBuf::from("/dev/shm"), std::env::temp_dir()].into_iter().chain(homes);
        // LD_PRELOAD has no way to quote these.
        let is_plain = |place: &PathBuf| {
            place.is_absolute()
                && !place.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte))
        };
        places
            .find_map(|place| {
                Some(place).filter(is_plain).and_then(|place| Self::within(&place).ok())
            })
            .ok_or_else(|| {
                io::Error::other(
                    "no folder for temporary files may be written and run from; set TMPDIR to one",
                )
            })
    }

    fn within(place: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("rdmalens-").tempdir_in(place)?;
        let (library, ledger) = (folder.path().join(LIBRARY), folder.path().join(LEDGER));
        std::fs::write(&library, interpose::LIBRARY)?;
        // Written out, and not sparse: on a full disk the program would die of a count.
        std::fs::write(&ledger, vec![0; size_of::<Ledger>()])?;
        // SAFETY: the folder is ours alone, and nothing shortens either file.
        unsafe {
            MmapOptions::new().map_exec(&File::open(library)?)?;
            Ok(Self { ledger: Mmap::map(&File::open(ledger)?)?, folder })
        }
    }

    pub fn attach(&self, command: &mut Command) {
        let ahead_of = |ours: &OsStr, variable| {
            let theirs = std::env::var_os(variable).filter(|value| !value.is_empty());
            [Some(ours.to_owned()), theirs]
                .into_iter()
                .flatten()
                .collect::<Vec<OsString>>()
                .join(OsStr::new(":"))
        };
        command.env(
            "LD_PRELOAD",
            ahead_of(self.folder.path().join(LIBRARY).as_os_str(), "LD_PRELOAD"),
        );
        // AddressSanitizer refuses to start unless it is loaded first.
        command
            .env("ASAN_OPTIONS", ahead_of(OsStr::new("verify_asan_link_order=0"), "ASAN_OPTIONS"));
        command.env(OsStr::from_bytes(VARIABLE.to_bytes()), self.folder.path().join(LEDGER));
    }

    /// For processes that still run: each program that they start would complain if the library were
    /// gone. The ledger is removed, and they count into memory of their own.
    pub fn leave_library(mut self) {
        self.folder.disable_cleanup(true);
        let _ = std::fs::remove_file(self.folder.path().join(LEDGER));
    }

    fn ledger(&self) -> &Ledger {
        // SAFETY: the mapping is as long as a ledger and aligned to a page, and a ledger is all atomics.
        unsafe { &*self.ledger.as_ptr().cast() }
    }

    /// On the clock of `now_ns`.
    pub fn first_post_ns(&self) -> Option<u64> {
        Some(self.ledger().first_post_ns.get()).filter(|&ns| ns > 0)
    }

    /// `None` if the program made no call that could be seen.
    pub fn calls(&self) -> Option<Calls> {
        let ledger = self.ledger();
        let accounts =
            Accounts(&ledger.accounts[..ACCOUNTS.min(ledger.accounts_taken.get() as usize)]);
        let clock_ns = clock_cost_ns();
        let calls: Vec<CallTime> =
            (0..CALL_NAMES.len()).map(|call| accounts.call(call, clock_ns)).collect();
        let of = |kinds: [Call; 2]| kinds.map(|kind| &calls[kind as usize]);
        let count = |kinds| of(kinds).iter().map(|call| call.count).sum::<u64>();
        let empty = [Call::EmptyPoll, Call::EmptyStartPoll];
        let in_polls_ns = of(empty).iter().filter_map(|call| call.ns).sum();
        let counted = Calls {
            empty_polls: count(empty),
            useful_polls: count([Call::Poll, Call::StartPoll]),
            spin_ns: accounts.spin_ns(count(empty), in_polls_ns, clock_ns),
            registered_bytes: accounts.sum(|it| &it.registered_bytes),
            repeated_registrations: accounts.sum(|it| &it.repeated_registrations),
            remade_regions: accounts.sum(|it| &it.remade_regions),
            remade_queue_pairs: accounts.sum(|it| &it.remade_queue_pairs),
            failures: (0..24).filter_map(|status| accounts.failures(status)).collect(),
            traffic: accounts.traffic(ledger, count([Call::PostSend, Call::WrComplete])),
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

struct Accounts<'a>(&'a [Account]);

impl Accounts<'_> {
    fn sum(&self, of: impl Fn(&Account) -> &Count) -> u64 {
        self.0.iter().fold(0, |sum, account| sum.saturating_add(of(account).get()))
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

    /// A poll in a tight loop costs the whole turn of the loop, and any other only itself.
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

    fn traffic(&self, ledger: &Ledger, posts: u64) -> Option<Traffic> {
        let requests = Some(self.sum(|it| &it.requests)).filter(|&count| count > 0)?;
        let signals = |account: &Account| {
            if ledger.signals_all.get() == 1 {
                account.requests.get()
            } else {
                account.signalled.get()
            }
        };
        let signalled: u64 = self.0.iter().map(signals).sum();
        let polls_its_own = |it: &Account| {
            signals(it) == 0
                || (0.9..=1.0).contains(&(it.send_completions.get() as f64 / signals(it) as f64))
        };
        let in_flight = self.sum(|it| &it.in_flight_sum) as f64
            / self.sum(|it| &it.in_flight_looks).max(1) as f64;
        let class = |bits: usize| {
            let count = self.sum(|it| &it.by_size[bits]);
            Some(SizeClass {
                mean_bytes: self.sum(|it| &it.bytes_by_size[bits]).checked_div(count)?,
                count,
            })
        };
        let operations = PostedOperation::ALL.iter().map(|&operation| {
            (operation.to_string(), self.sum(|it| &it.by_operation[operation as usize]))
        });
        let device: Vec<u8> = ledger
            .device
            .iter()
            .map(|letter| letter.load(Relaxed))
            .take_while(|&letter| letter != 0)
            .collect();
        Some(Traffic {
            device: String::from_utf8(device).ok().filter(|name| !name.is_empty()),
            qp_type: [QpType::Rc, QpType::Uc, QpType::Ud]
                .get(ledger.qp_type.get().wrapping_sub(2) as usize)
                .copied(),
            mtu_bytes: Some(ledger.path_mtu_bytes.get() as u32).filter(|&bytes| bytes > 0),
            max_inline_bytes: ledger.max_inline_bytes.get() as u32,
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
    use interpose::ledger::Operation::*;

    for call in <model::profile::CountedCall as strum::VariantArray>::VARIANTS {
        assert!(CALL_NAMES.contains(&call.into()), "{call:?} is not counted");
    }
    let in_model =
        [Send, Write, Read, Atomic, Other].map(|it| PostedOperation::ALL[it as usize].name());
    assert_eq!(in_model, ["send", "write", "read", "atomic", "other"]);
}
