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
use linux_perf_event_reader::{RawData, RawEventRecord, RecordParseInfo, RecordType};
use model::profile::{JobPlace, Time};
use perf_event_open_sys::bindings::{PERF_RECORD_MISC_SWITCH_OUT, PERF_RECORD_SWITCH};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::time::ClockId;

use super::access::PerfAccess;
use super::event_set::{EventPlan, EventSet, EventStream, SampleTarget};
use super::events::{RingRecord, split_records};
use super::switch_rate::{SwitchRate, THINNED_PERIOD};
use super::{clock_ns, now_ns, online_cpus, processes};
use crate::layers::LayerMap;
use crate::modules::UNKNOWN_MODULE;
use crate::records::{KernelSymbols, RecordConverter, SampleStream};
use crate::stack_times::TimeKind;
use crate::threads::{RdmaWork, RecordingClock, SampledPart, SteadyTime, Unsampled};

/// A record reaches its ring within this long after its time stamp.
const SETTLING_NS: u64 = 5_000_000;
/// How often the rings are emptied if they do not fill. Each time disturbs the program, but it
/// cannot be rare: a container's files can be opened only while it runs.
const READ_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
const RELOAD_SYMBOLS_NS: u64 = 5_000_000_000;
/// If a sleep has no stack and has lasted this long, /proc is asked where the thread is.
const LONG_SLEEP_NS: u64 = 50_000_000;
/// How long our CPU time can explain a wait of the program. That wait is recorded only when it ends.
const OWN_CPU_LASTS_NS: u64 = 100_000_000;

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
    /// Shows which threads do the program's RDMA work, if its calls are counted.
    pub rdma_work: Option<RdmaWork>,
    /// Our own place in a job, if a launcher started us.
    pub place: Option<JobPlace>,
}

/// What the rings held at `taken_ns`.
#[derive(Default)]
struct Batch {
    records: Vec<u8>,
    taken_ns: u64,
    new_streams: Vec<EventStream>,
    /// The CPU time that emptying the rings has used so far.
    drain_cpu_ns: u64,
}

/// By event id: what the event's samples stand for, and how to parse its records.
type Streams = HashMap<u64, (SampleStream, RecordParseInfo)>;

/// A recording in progress. Dropping it stops the recording and discards it.
pub struct Sampler {
    stop: Arc<Stop>,
    reader: Option<JoinHandle<io::Result<Vec<SampledPart>>>>,
    /// When it began, on the clock of [`now_ns`].
    pub start_ns: u64,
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
    /// for the part's `missing`.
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
        let Ok(start_ns) = has_started.recv() else {
            return join(reader).and(Err(io::Error::other("the sampler ended")));
        };
        Ok(Self { stop, reader: Some(reader), start_ns })
    }

    /// Stops sampling. Returns one part, or one for each rank that a launcher started. With
    /// `keeps_startup` false, only the steady run counts. An error is a sentence as in `start`.
    pub fn finish(mut self, keeps_startup: bool) -> Result<Vec<SampledPart>, String> {
        self.stop.keeps_startup.store(keeps_startup, Relaxed);
        self.stop.ask();
        self.reader.take().map_or_else(|| Ok(Vec::new()), join).map_err(no_samples)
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

fn join<T>(reader: JoinHandle<io::Result<T>>) -> io::Result<T> {
    reader.join().unwrap_or_else(|_| Err(io::Error::other("the sampler failed")))
}

fn record(
    options: SamplerOptions,
    caller: i32,
    stop: &Stop,
    started: &Sender<u64>,
) -> io::Result<Vec<SampledPart>> {
    let SamplerOptions { target, access, sample_ns, map, steady_ns, rdma_work, place, .. } =
        options;
    let symbols = if access >= PerfAccess::Kernel { kernel_symbols(false) } else { Arc::default() };
    let has_names = !symbols.is_empty();
    let has_outside = options.wants_outside && access == PerfAccess::Machine && has_names;
    processes::modules_have_changed();
    let ranks_on_host = place.and_then(|it| it.ranks_on_host).unwrap_or(1);
    let events = EventSet::open(EventPlan {
        target,
        caller,
        access,
        sample_ns,
        has_outside,
        ranks_on_host,
    })?;
    let (mut converter, start_ns) = (RecordConverter::new(map, true), now_ns());
    converter.use_symbols(symbols);
    converter.follows_late = events.follows_late();
    converter.threads.clock = RecordingClock { start: Some(start_ns), steady_ns };
    converter.threads.rdma_work = rdma_work;
    converter.threads.unsampled = match access >= PerfAccess::Kernel {
        true => Unsampled::Brief { most_ns: sample_ns * online_cpus().len() as u64 },
        false => Unsampled::InKernel,
    };
    if matches!(target, SampleTarget::Command | SampleTarget::Process(_)) {
        let is_another = move |found: &JobPlace| Some(*found) != place;
        converter.rank_of = Some(Box::new(move |pid| processes::job_place(pid).filter(is_another)));
    }
    if let SampleTarget::Process(pid) = target {
        processes::add_running(pid, &mut converter);
    }
    let (batches, taken) = mpsc::sync_channel(4);
    let (end_ns, mut missing) = thread::scope(|scope| {
        let drain = move || drain_until(events, stop, &batches);
        let drainer = thread::Builder::new().spawn_scoped(scope, drain)?;
        let _ = started.send(start_ns);
        let end_ns = read(taken, &mut converter, has_names);
        Ok::<_, io::Error>((end_ns, drainer.join().unwrap_or_default()))
    })?;
    missing.extend((access >= PerfAccess::Kernel && !has_names).then(|| {
        "The kernel's layers are missing: its symbols are hidden. Be root, or: sysctl kernel.kptr_restrict=0".to_owned()
    }));
    let mut parts = converter.finish(end_ns, stop.keeps_startup.load(Relaxed));
    for (at, SampledPart { part, .. }) in parts.iter_mut().enumerate() {
        (part.sample_ns, part.has_waits) = (sample_ns, target != SampleTarget::Machine);
        part.has_outside = has_outside && at == 0;
        part.missing.extend(missing.iter().cloned());
    }
    Ok(parts)
}

/// Empties the rings until `stop` asks. Returns a sentence for each thing that was left out.
fn drain_until(mut events: EventSet, stop: &Stop, batches: &SyncSender<Batch>) -> Vec<String> {
    let (mut rate, mut is_last, mut last_bytes) = (SwitchRate::new(now_ns()), false, 0);
    while !is_last {
        is_last = events.wait(&stop.signal, &READ_EVERY);
        if is_last {
            events.stop();
        }
        let (mut records, taken_ns) = (Vec::with_capacity(last_bytes), now_ns());
        events.drain(&mut records);
        last_bytes = records.len();
        let leaves_cpu = |it: &RingRecord<'_>| {
            it.kind == PERF_RECORD_SWITCH && u32::from(it.misc) & PERF_RECORD_MISC_SWITCH_OUT != 0
        };
        if rate.count(split_records(&records).filter(leaves_cpu).count() as u64, taken_ns)
            && !is_last
        {
            events.thin_switches(rate.is_thinned);
        }
        let (new_streams, drain_cpu_ns) =
            (std::mem::take(&mut events.new_streams), clock_ns(ClockId::ThreadCPUTime));
        is_last |= batches.send(Batch { records, taken_ns, new_streams, drain_cpu_ns }).is_err();
    }
    let thinned = (rate.was_ever_thinned && events.has_switch_stacks()).then(|| {
        format!("The program blocks so often that at times only one wait in {THINNED_PERIOD} had its stack taken. Every wait was timed")
    });
    let missed = events.has_missed_threads.then(|| {
        "Some threads could not be sampled, for lack of room for buffers: raise ulimit -l, or sysctl kernel.perf_event_mlock_kb".to_owned()
    });
    thinned.into_iter().chain(missed).collect()
}

/// Splits the bytes from a ring into records, each with its raw bytes and its stream.
fn split<'a>(
    bytes: &'a [u8],
    streams: &'a Streams,
) -> impl Iterator<Item = (&'a [u8], RawEventRecord<'a>, SampleStream)> {
    split_records(bytes).filter_map(|record| {
        let (body, kind) = (record.body(), RecordType(record.kind));
        let id = if kind == RecordType::SAMPLE { body.first_chunk() } else { body.last_chunk() };
        let &(stream, layout) = streams.get(&u64::from_ne_bytes(*id?))?;
        let raw = RawEventRecord::new(kind, record.misc, RawData::Single(body), layout);
        Some((record.bytes, raw, stream))
    })
}

/// Feeds the records to `converter` in the order of time, which the rings of different CPUs do not
/// keep. Returns the time at which the recording ended.
fn read(batches: mpsc::Receiver<Batch>, converter: &mut RecordConverter, has_names: bool) -> u64 {
    let (mut held, mut streams, mut end_ns, mut loaded_ns) =
        (Vec::new(), Streams::default(), now_ns(), 0);
    let (mut own_cpu_ns, mut own_cpu_since) = (clock_ns(ClockId::ThreadCPUTime), now_ns());
    for batch in batches.into_iter().chain([Batch { taken_ns: u64::MAX, ..Batch::default() }]) {
        streams.extend(batch.new_streams);
        let before = std::mem::replace(
            &mut own_cpu_ns,
            clock_ns(ClockId::ThreadCPUTime) + batch.drain_cpu_ns,
        );
        if batch.taken_ns.saturating_sub(own_cpu_since) > OWN_CPU_LASTS_NS {
            (converter.threads.own_cpu_ns, own_cpu_since) = (0, batch.taken_ns);
        }
        converter.threads.own_cpu_ns += own_cpu_ns.saturating_sub(before);

        let earlier = std::mem::take(&mut held);
        let mut records: Vec<_> =
            split(&earlier, &streams).chain(split(&batch.records, &streams)).collect();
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
        let RecordConverter { threads, times, .. } = &mut *converter;
        threads.name_long_sleeps(end_ns.saturating_sub(LONG_SLEEP_NS), |tid| {
            // This shows what the thread waits for, but not whether a communication call made it wait.
            let mut stack = vec![times.frame(UNKNOWN_MODULE, "", true)];
            stack.extend(processes::sleeping_stack(tid, &mut times.table));
            (stack.len() > 1).then(|| times.table.stack(TimeKind::of(Time::Wait), &stack))
        });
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
