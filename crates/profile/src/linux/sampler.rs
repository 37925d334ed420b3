//! Takes samples with perf events. One thread empties the kernel's rings and another converts the
//! records, so that no samples are lost while a large library is being opened.

use std::io;

use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use itertools::Itertools;
use linux_perf_event_reader::{RawData, RawEventRecord, RecordParseInfo, RecordType};
use model::profile::Part;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::access::PerfAccess;
use super::events::{OpenEvent, PerfEvent, Ring};
use super::{now_ns, online_cpus, processes};
use crate::layers::LayerMap;
use crate::records::{KernelSymbols, RecordConverter, SampleStream};
use crate::stack_times::SampleScope;
use crate::threads::{PhaseSplitter, SteadyTime};

/// A record reaches its ring within this long after its time stamp.
const SETTLING_NS: u64 = 5_000_000;
/// How often the rings are emptied if they do not fill. Each time disturbs the program, but it
/// cannot be rare: a container's files can be opened only while it runs.
const READ_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// The size of all rings together, for root.
const ALL_RINGS_BYTES: usize = 16 << 20;
/// An ordinary user gets this much for each CPU without using up the limit on locked memory, which
/// the program needs for itself.
const USUAL_RING_BYTES: usize = 512 << 10;
const SMALLEST_RING_BYTES: usize = 64 << 10;
const RELOAD_SYMBOLS_NS: u64 = 5_000_000_000;

/// Which threads to sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SampleTarget {
    /// The next program that this thread starts, and all its descendants.
    Command,
    /// This thread, and the threads that it starts afterwards.
    ThisThread,
    /// The running process with this id, and all its descendants.
    Process(i32),
    /// Every thread. Waits are not recorded.
    Machine,
}

/// What a [`Sampler`] records.
pub struct SamplerOptions {
    /// Whose time is the program's time.
    pub target: SampleTarget,
    /// What this user may see, from [`PerfAccess::of_this_user`].
    pub access: PerfAccess,
    /// The CPU time between two samples.
    pub sample_ns: u64,
    /// Attributes the stacks to layers.
    pub map: LayerMap,
    /// Whether to look for RDMA work in kernel workers and interrupts, if `access` allows it.
    pub wants_outside: bool,
    /// Tells start-up from the steady run. With `None`, the whole recording is steady.
    pub steady_ns: Option<SteadyTime>,
}

/// What the rings held at `taken_ns`.
struct Batch {
    records: Vec<u8>,
    taken_ns: u64,
}

#[derive(Default)]
struct OpenEvents {
    all: Vec<OpenEvent>,
    /// For each CPU: its ring, and the index in `all` of the event that owns the ring.
    rings: HashMap<i32, (Ring, usize)>,
    /// By event id: what the event's samples stand for, and how to parse its records.
    streams: HashMap<u64, (SampleStream, RecordParseInfo)>,
}

/// A recording in progress. Dropping it stops the recording and discards it.
pub struct Sampler {
    stop: Arc<Stop>,
    reader: Option<JoinHandle<io::Result<Part>>>,
}

struct Stop {
    /// Readable once the recording is to end.
    signal: OwnedFd,
    keeps_startup: AtomicBool,
}

impl Stop {
    fn ask(&self) {
        let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
    }
}

/// Reading the symbols takes a while, so they are kept, and a server reuses them from test to test.
fn kernel_symbols(is_stale: bool) -> Arc<KernelSymbols> {
    static SYMBOLS: Mutex<Option<Arc<KernelSymbols>>> = Mutex::new(None);
    let mut kept = SYMBOLS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    kept.take_if(|_| is_stale);
    kept.get_or_insert_with(|| Arc::new(KernelSymbols::of_this_machine())).clone()
}

impl Sampler {
    /// Starts sampling. Returns `None` if `options.access` allows nothing. An error is a sentence
    /// for [`Part::missing`].
    pub fn start(options: SamplerOptions) -> Result<Option<Self>, String> {
        let SamplerOptions { access, sample_ns, .. } = options;
        log::debug!("sampling every {}", model::units::time(sample_ns));
        (access > PerfAccess::Nothing).then(|| Self::spawn(options)).transpose().map_err(no_samples)
    }

    fn spawn(options: SamplerOptions) -> io::Result<Self> {
        let caller = rustix::thread::gettid().as_raw_nonzero().get();
        let signal = eventfd(0, EventfdFlags::CLOEXEC)?;
        let stop = Arc::new(Stop { signal, keeps_startup: AtomicBool::new(true) });
        let (started, has_started) = mpsc::channel();
        let shared = stop.clone();
        // The thread starts before the events are opened, so that it does not inherit them.
        let reader =
            thread::Builder::new().spawn(move || record(options, caller, &shared, &started))?;
        if has_started.recv().is_err() {
            return join(reader).and(Err(io::Error::other("the sampler ended")));
        }
        Ok(Self { stop, reader: Some(reader) })
    }

    /// Stops sampling. With `keeps_startup` false, only the steady run counts. If the sampler
    /// failed, the part is empty and [`Part::missing`] says why.
    pub fn finish(mut self, keeps_startup: bool) -> Part {
        self.stop.keeps_startup.store(keeps_startup, Relaxed);
        self.stop.ask();
        let recorded = self.reader.take().map_or_else(|| Ok(Part::default()), join);
        recorded
            .unwrap_or_else(|error| Part { missing: vec![no_samples(error)], ..Part::default() })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.stop.ask();
    }
}

fn no_samples(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "No samples could be taken: only its owner and root may watch a process".into()
        }
        _ => format!("No samples could be taken: {error}"),
    }
}

fn join(reader: JoinHandle<io::Result<Part>>) -> io::Result<Part> {
    reader.join().unwrap_or_else(|_| Err(io::Error::other("the sampler failed")))
}

fn record(
    options: SamplerOptions,
    caller: i32,
    stop: &Stop,
    started: &Sender<()>,
) -> io::Result<Part> {
    let symbols =
        if options.access >= PerfAccess::Kernel { kernel_symbols(false) } else { Arc::default() };
    let has_names = !symbols.is_empty();
    let has_outside = options.wants_outside && options.access == PerfAccess::Machine && has_names;
    processes::modules_have_changed();
    let mut events = OpenEvents::open(&options, caller, has_outside)?;
    let streams = std::mem::take(&mut events.streams);
    let SamplerOptions { target, access, sample_ns, map, steady_ns, .. } = options;
    let mut converter = RecordConverter::new(map, true);
    converter.threads.phases = PhaseSplitter(steady_ns);
    converter.use_symbols(symbols);
    converter.threads.most_unsampled_ns = sample_ns * online_cpus().len() as u64;
    if let SampleTarget::Process(pid) = target {
        processes::add_running(pid, &mut converter);
    }
    let (batches, taken) = mpsc::sync_channel(4);
    let end_ns = thread::scope(|scope| {
        thread::Builder::new()
            .spawn_scoped(scope, move || events.drain_until(stop, started, &batches))?;
        Ok::<_, io::Error>(read(taken, &streams, &mut converter, has_names))
    })?;
    let mut part = converter.finish(end_ns, stop.keeps_startup.load(Relaxed));
    (part.sample_ns, part.has_waits, part.has_outside) =
        (sample_ns, target != SampleTarget::Machine, has_outside);
    part.missing.extend((access >= PerfAccess::Kernel && !has_names).then(|| {
        "The kernel's layers are missing: its symbols are hidden. Be root, or: sysctl kernel.kptr_restrict=0".to_owned()
    }));
    Ok(part)
}

impl OpenEvents {
    fn open(options: &SamplerOptions, caller: i32, has_outside: bool) -> io::Result<Self> {
        let share = (ALL_RINGS_BYTES / online_cpus().len().max(4)).max(USUAL_RING_BYTES);
        let is_root = rustix::process::geteuid().is_root();
        let mut ring_bytes = if is_root { 1 << share.ilog2() } else { USUAL_RING_BYTES };
        // Other ranks of this user may have used up the memory that is allowed for rings.
        while ring_bytes >= SMALLEST_RING_BYTES {
            log::debug!("opening perf events with a ring of {ring_bytes} bytes for each CPU");
            match Self::with_rings(ring_bytes, options, caller, has_outside) {
                Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => ring_bytes /= 2,
                opened => return opened,
            }
        }
        Err(io::Error::other(
            "no room for its buffers: raise ulimit -l, or sysctl kernel.perf_event_mlock_kb",
        ))
    }

    fn with_rings(
        ring_bytes: usize,
        options: &SamplerOptions,
        caller: i32,
        has_outside: bool,
    ) -> io::Result<Self> {
        let (ns, sees_kernel) = (options.sample_ns, options.access >= PerfAccess::Kernel);
        let threads = match options.target {
            SampleTarget::Command | SampleTarget::ThisThread => vec![caller],
            SampleTarget::Process(pid) => processes::threads(pid),
            SampleTarget::Machine => Vec::new(),
        };
        let scope = match options.access {
            PerfAccess::Machine => SampleScope::Program,
            _ => SampleScope::ProgramAlone,
        };
        let of_program =
            [Some(SampleStream::Cpu { scope, ns }), sees_kernel.then_some(SampleStream::Switches)];
        let of_machine = match options.target {
            SampleTarget::Machine => Some(SampleScope::Everything),
            _ => has_outside.then_some(SampleScope::Machine),
        };
        // The first event on a CPU owns its ring, so it should be one that outlives any thread.
        let first = of_machine.map(|scope| (-1, SampleStream::Cpu { scope, ns }));
        let others = threads.into_iter().cartesian_product(of_program.into_iter().flatten());
        let (mut events, cpus) = (Self::default(), online_cpus());
        let awaits_exec = options.target == SampleTarget::Command;
        for (tid, stream) in first.into_iter().chain(others) {
            let event = PerfEvent::new(stream, sees_kernel, awaits_exec).waking_at(ring_bytes / 4);
            for &cpu in &cpus {
                let opened = match event.open(tid, cpu) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                    opened => opened?,
                };
                events.streams.insert(opened.id, (stream, event.layout()));
                events.add(opened, cpu, ring_bytes)?;
            }
        }
        Ok(events)
    }

    fn add(&mut self, opened: OpenEvent, cpu: i32, ring_bytes: usize) -> io::Result<()> {
        match self.rings.get(&cpu) {
            Some((_, owner)) => opened.write_to(&self.all[*owner])?,
            None => {
                let ring = Ring::map(&opened, ring_bytes).or(Err(io::ErrorKind::QuotaExceeded))?;
                self.rings.insert(cpu, (ring, self.all.len()));
            }
        }
        self.all.push(opened);
        Ok(())
    }

    fn drain_until(mut self, stop: &Stop, started: &Sender<()>, batches: &SyncSender<Batch>) {
        self.all.iter().for_each(OpenEvent::start);
        let _ = started.send(());
        let rings = self.rings.values().map(|(_, owner)| &self.all[*owner].fd);
        let signal_and_rings = [&stop.signal].into_iter().chain(rings);
        let mut watched = signal_and_rings.map(|fd| PollFd::new(fd, PollFlags::IN)).collect_vec();
        let mut is_last = false;
        while !is_last {
            let _ = poll(&mut watched, Some(&READ_EVERY));
            // An event whose thread has ended stays ready, and would wake us without end.
            watched.retain(|fd| !fd.revents().contains(PollFlags::HUP));
            is_last = watched[0].revents().contains(PollFlags::IN);
            if is_last {
                self.all.iter().for_each(OpenEvent::stop);
            }
            let mut batch = Batch { records: Vec::new(), taken_ns: now_ns() };
            self.rings.values_mut().for_each(|(ring, _)| ring.drain(&mut batch.records));
            is_last |= batches.send(batch).is_err();
        }
    }
}

/// Splits the bytes from a ring into records, each with its raw bytes and its stream.
fn split<'a>(
    mut bytes: &'a [u8],
    streams: &'a HashMap<u64, (SampleStream, RecordParseInfo)>,
) -> impl Iterator<Item = (&'a [u8], RawEventRecord<'a>, SampleStream)> {
    let each = std::iter::from_fn(move || {
        let &[a, b, c, d, e, f, g, h] = bytes.first_chunk()?;
        let (record, rest) =
            bytes.split_at_checked(usize::from(u16::from_ne_bytes([g, h])).max(8))?;
        bytes = rest;
        Some((record, RecordType(u32::from_ne_bytes([a, b, c, d])), u16::from_ne_bytes([e, f])))
    });
    each.filter_map(|(record, kind, misc)| {
        let body = &record[8..];
        let id = if kind == RecordType::SAMPLE { body.first_chunk() } else { body.last_chunk() };
        let &(stream, layout) = streams.get(&u64::from_ne_bytes(*id?))?;
        Some((record, RawEventRecord::new(kind, misc, RawData::Single(body), layout), stream))
    })
}

/// Feeds the records to `converter` in the order of time, which the rings of different CPUs do not
/// keep. Returns the time at which the recording ended.
fn read(
    batches: mpsc::Receiver<Batch>,
    streams: &HashMap<u64, (SampleStream, RecordParseInfo)>,
    converter: &mut RecordConverter,
    has_names: bool,
) -> u64 {
    let (mut held, mut end_ns, mut loaded_ns) = (Vec::new(), now_ns(), 0);
    let last = Batch { records: Vec::new(), taken_ns: u64::MAX };
    for batch in batches.into_iter().chain([last]) {
        let before = std::mem::take(&mut held);
        let mut records: Vec<_> =
            split(&before, streams).chain(split(&batch.records, streams)).collect();
        records.sort_by_cached_key(|(_, record, _)| record.timestamp());
        let is_early = |at: u64| at.saturating_add(SETTLING_NS) > batch.taken_ns;
        for (bytes, record, stream) in records {
            match record.timestamp().is_some_and(is_early) {
                true => held.extend_from_slice(bytes),
                false => converter.record(&record, stream),
            }
        }
        if batch.taken_ns == u64::MAX {
            break;
        }
        end_ns = batch.taken_ns;
        // The program may have caused a module to be loaded. Code that the kernel generates has no
        // symbols either, so the slow reload happens only if the list of modules has changed.
        if converter.lacks_symbols && has_names && end_ns > loaded_ns + RELOAD_SYMBOLS_NS {
            loaded_ns = end_ns;
            if processes::modules_have_changed() {
                converter.use_symbols(kernel_symbols(true));
            }
        }
    }
    end_ns
}
