//! The Firefox profiler's processed format, as samply saves it. In older versions each thread has
//! its own tables, and in newer ones they are shared.

use std::collections::BTreeMap;
use std::io::{self, Read};

use itertools::Itertools;
use model::profile::{Part, Time};
use serde::Deserialize;
use serde_json::Value;

use super::choice::{self, IDLE, TracedProcess};
use super::{Imported, arguments};
use crate::modules::{UNKNOWN_MODULE, function_name, kernel_module, windows_module};
use crate::request::ProfileSettings;
use crate::stack_times::{FrameId, SampleScope, Span, StackTimes, TimeKind};
use crate::threads::ThreadTimes;

const LARGEST_BYTES: u64 = 1 << 30;
/// The limit on a stack's depth. It also ends the walk of a damaged stack that is its own caller.
const DEEPEST: usize = 1000;

/// A column of indexes into another table. Null and -1 both mean that there is none.
type Indexes = Vec<Option<i32>>;

fn at(indexes: &Indexes, index: usize) -> Option<usize> {
    usize::try_from((*indexes.get(index)?)?).ok()
}

#[derive(Deserialize)]
struct FirefoxProfile {
    meta: Meta,
    #[serde(default)]
    libs: Vec<Library>,
    shared: Option<Tables>,
    threads: Vec<Tables>,
}

#[derive(Deserialize)]
struct Meta {
    /// The time between samples, in milliseconds.
    interval: f64,
    #[serde(default)]
    product: String,
}

#[derive(Deserialize)]
struct Library {
    name: String,
}

/// The tables of one thread, or those that all threads share.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tables {
    process_name: String,
    pid: Value,
    samples: Samples,
    string_array: Option<Vec<String>>,
    stack_table: Option<Columns>,
    frame_table: Option<Columns>,
    func_table: Option<Columns>,
    resource_table: Option<Columns>,
}

/// The columns that we read. One type serves all tables, and each table fills some of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Columns {
    prefix: Indexes,
    prefix_offset: Indexes,
    frame: Indexes,
    func: Indexes,
    name: Indexes,
    resource: Indexes,
    lib: Indexes,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Samples {
    stack: Indexes,
    weight: Option<Vec<f64>>,
    weight_type: Option<String>,
    #[serde(rename = "threadCPUDelta")]
    cpu_delta: Option<Vec<Option<f64>>>,
    time: Vec<f64>,
    time_deltas: Vec<f64>,
}

impl Samples {
    fn weight(&self, index: usize) -> f64 {
        self.weight.as_ref().and_then(|all| all.get(index)).map_or(1.0, |it| it.max(0.0))
    }

    fn cpu_us(&self, index: usize) -> Option<f64> {
        *self.cpu_delta.as_ref()?.get(index)?
    }

    /// How much of a sample's `ns` was on a CPU.
    ///
    /// samply writes a long sleep as two samples. The first carries the CPU time from before the
    /// sleep, and the second carries the rest of the weight. The sample after them has no CPU time,
    /// though the thread ran. Short sleeps are pooled into samples that differ from others only by
    /// their small CPU time.
    fn cpu_ns(&self, index: usize, ns: u64) -> u64 {
        let ends_sleep = |index: usize| self.cpu_us(index) == Some(0.0) && self.weight(index) > 1.0;
        let is_like = |other: usize| self.stack.get(other) == self.stack.get(index);
        let is_waking =
            index > 0 && ends_sleep(index - 1) && !is_like(index - 1) && !ends_sleep(index);
        match self.cpu_us(index).map(|us| (us * 1000.0) as u64) {
            _ if ends_sleep(index + 1) && is_like(index + 1) => 0,
            Some(used) if !is_waking && used < ns / 5 * 4 => used,
            _ => ns,
        }
    }

    /// The times of the first and the last sample, in milliseconds.
    fn span(&self) -> Option<(f64, f64)> {
        match (&self.time[..], &self.time_deltas[..]) {
            ([first, .., last], _) => Some((*first, *last)),
            (_, deltas @ [first, ..]) => Some((*first, deltas.iter().sum())),
            _ => None,
        }
    }
}

impl Tables {
    /// samply writes `12.1` for a second process with the id 12.
    fn id(&self) -> u32 {
        let text = self.pid.to_string();
        text.trim_matches('"').split('.').next().and_then(|it| it.parse().ok()).unwrap_or(u32::MAX)
    }
}

impl FirefoxProfile {
    fn table<'a, T>(&'a self, thread: &'a Tables, of: fn(&Tables) -> &Option<T>) -> Option<&'a T> {
        of(thread).as_ref().or(self.shared.as_ref().and_then(|it| of(it).as_ref()))
    }

    /// The indexes of a stack's functions, from the leaf to the root.
    fn functions(&self, thread: &Tables, stack: Option<usize>) -> Vec<usize> {
        let tables =
            self.table(thread, |it| &it.stack_table).zip(self.table(thread, |it| &it.frame_table));
        let Some((stacks, frames)) = tables else { return Vec::new() };
        let caller = |&stack: &usize| match at(&stacks.prefix_offset, stack) {
            Some(offset) => stack.checked_sub(offset).filter(|_| offset > 0),
            None => at(&stacks.prefix, stack),
        };
        let callers = std::iter::successors(stack, caller).take(DEEPEST);
        callers.filter_map(|it| at(&frames.func, at(&stacks.frame, it)?)).collect()
    }

    /// A function's module, its name, and whether it is the kernel's. Returns `None` for a label,
    /// such as a thread's name.
    fn function<'a>(&'a self, thread: &'a Tables, index: usize) -> Option<(String, &'a str, bool)> {
        let (strings, functions) =
            (self.table(thread, |it| &it.string_array)?, self.table(thread, |it| &it.func_table)?);
        let name = strings.get(at(&functions.name, index)?)?;
        let library = || {
            let (resources, resource) =
                (self.table(thread, |it| &it.resource_table)?, at(&functions.resource, index)?);
            let listed = at(&resources.lib, resource).and_then(|it| Some(&self.libs.get(it)?.name));
            listed.or_else(|| strings.get(at(&resources.name, resource)?))
        };
        let Some(library) = library() else {
            let is_kernel = name.starts_with("0xffff");
            return name.starts_with("0x").then(|| (UNKNOWN_MODULE.to_owned(), "", is_kernel));
        };
        let of_linux = || kernel_module(library).map_or((library.clone(), false), |it| (it, true));
        let (module, is_kernel) = windows_module(library).unwrap_or_else(of_linux);
        Some((module, function_name(name), is_kernel))
    }

    fn processes(&self, times: &StackTimes, keeps_arguments: bool) -> BTreeMap<u32, TracedProcess> {
        let mut processes = BTreeMap::<u32, TracedProcess>::new();
        for thread in &self.threads {
            let process = processes.entry(thread.id()).or_default();
            let (name, files) = (&*thread.process_name, self.libs.iter().map(|it| &*it.name));
            process.name = arguments::program_of(name, files).to_owned();
            (process.command_line, process.shows_arguments) = (name.to_owned(), keeps_arguments);
            let stacks = &thread.samples.stack;
            let counts = (0..stacks.len()).counts_by(|index| at(stacks, index));
            let mut sides = BTreeMap::new();
            for (stack, count) in counts {
                process.samples += count as u64;
                for function in self.functions(thread, stack) {
                    let side = || {
                        let (module, _, is_kernel) = self.function(thread, function)?;
                        times.table.is_rdma_module(&module).then_some(usize::from(is_kernel))
                    };
                    if let Some(side) = *sides.entry(function).or_insert_with(side) {
                        process.rdma_frames[side] += count as u64;
                    }
                }
            }
        }
        processes
    }
}

pub(super) fn is_start(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"'))
}

pub(super) fn read(input: impl Read, settings: ProfileSettings) -> io::Result<Imported> {
    let ProfileSettings { map, process, keeps_arguments, .. } = settings;
    let unreadable = |error: serde_json::Error| {
        let why: String = error.to_string().chars().take(200).collect();
        io::Error::other(match error.is_eof() {
            true => "its JSON is cut short, or over 1 GiB".to_owned(),
            false => format!("it is JSON, and no Firefox profile that can be read: {why}"),
        })
    };
    let json = input.take(LARGEST_BYTES);
    let profile: FirefoxProfile = serde_json::from_reader(json).map_err(unreadable)?;
    let is_of_time =
        |thread: &Tables| thread.samples.weight_type.as_deref().is_none_or(|it| it == "samples");
    let sample_ns = (profile.meta.interval * 1e6) as u64;
    let is_ours = profile.meta.product == "rdmalens";
    if is_ours || !profile.threads.iter().all(is_of_time) || sample_ns == 0 {
        return Err(io::Error::other("its weights are not samples of time, as samply's are"));
    }
    let mut times = StackTimes::new(map);
    let choice = choice::choose(&profile.processes(&times, keeps_arguments), process.as_deref())?;
    let chosen = || profile.threads.iter().filter(|it| choice.has(it.id()) && it.id() != IDLE);
    // If no sample has any CPU time, it was not recorded. All samples were then taken on a CPU.
    let cpu_times = chosen().flat_map(|it| it.samples.cpu_delta.iter().flatten());
    let has_cpu_times = cpu_times.flatten().any(|&us| us > 0.0);
    let (mut threads, mut is_unnamed) = (ThreadTimes::default(), true);
    let spans = chosen().filter_map(|it| it.samples.span());
    let (first, last) = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    threads.clock.start = Some(0);
    for (thread, tid) in chosen().zip(1..) {
        let (samples, mut known) = (&thread.samples, BTreeMap::<usize, Option<FrameId>>::new());
        let mut ms = 0.0;
        for index in 0..samples.stack.len() {
            let delta = samples.time_deltas.get(index).unwrap_or(&0.0);
            ms = samples.time.get(index).copied().unwrap_or(ms + delta);
            let mut frame = |function| {
                *known.entry(function).or_insert_with(|| {
                    let (module, name, is_kernel) = profile.function(thread, function)?;
                    is_unnamed &= name.is_empty();
                    Some(times.frame(&module, name, is_kernel))
                })
            };
            let functions = profile.functions(thread, at(&samples.stack, index));
            let stack: Vec<FrameId> = functions.into_iter().filter_map(&mut frame).collect();
            let ns = (samples.weight(index) * sample_ns as f64) as u64;
            let cpu_ns = if has_cpu_times { samples.cpu_ns(index, ns) } else { ns };
            // A sample's time is the end of what it stands for.
            let start = (((ms - first) * 1e6) as u64).saturating_add(sample_ns).saturating_sub(ns);
            let [ran, end] = [cpu_ns, ns].map(|ns| start.saturating_add(ns));
            let (scope, span) = (SampleScope::ProgramAlone, Span::steady(Some(start), cpu_ns));
            if let Some(id) =
                (cpu_ns > 0).then(|| times.divide_sample(scope, &stack, span)).flatten()
            {
                threads.sampled(tid, id, start..ran, &times.table);
            }
            if cpu_ns < ns && choice.ids.is_some() {
                let stack = times.table.stack(TimeKind::of(Time::Wait), &stack);
                let wakes = samples.cpu_us(index) != Some(0.0) || index == 0;
                threads.slept(tid, Some(stack), ran..end, wakes, &mut times.table);
            }
        }
    }
    let unnamed = is_unnamed
        .then(|| "Its functions have no names, so modules alone place the time".to_owned());
    let part = Part {
        wall_ns: (((last - first) * 1e6) as u64).saturating_add(sample_ns),
        sample_ns,
        missing: choice.note.clone().into_iter().chain(unnamed).collect(),
        subject: choice.title.clone(),
        ..threads.finish_as_one(0, times)
    };
    Ok(Imported { part, cut_short: None })
}
