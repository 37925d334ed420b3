//! Windows ETW traces, as `xperf -a dumper` prints them.
//!
//! The file is read twice and never held in memory. The first pass finds the process and the
//! sampling rate, and the second adds up the stacks.

mod first_pass;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, Read, Seek};

use first_pass::FirstPass;
use foldhash::HashMap;
use model::profile::{Part, Time};
use model::text::counted;
use model::units;
use rows::{TracedThread, XperfRow};

use super::Imported;
use super::choice::{self, IDLE, ProcessChoice, SYSTEM};
use super::source::TraceFile;
use crate::modules::{UNKNOWN_MODULE, function_name, windows_module};
use crate::request::ProfileSettings;
use crate::stack_times::{FrameId, SampleScope, StackTimes, TimeKind};
use crate::threads::ThreadTimes;

/// How many events can wait for their stacks. The user-space half of a stack is logged when its
/// thread returns from the kernel, so it may come long after the event.
const MOST_PENDING: usize = 20_000;
/// Deeper stacks are cut. ETW's own limit is 192 frames.
const DEEPEST: usize = 400;
const MOST_CACHED: usize = 50_000;

pub(super) fn is_start(text: &str) -> bool {
    let mut lines = text.lines().flat_map(|line| line.split('\r')).take(50);
    lines.any(|line| input::lossy_without_colours(line.as_bytes()).trim() == "BeginHeader")
}

/// An event whose stack is still to come, in later rows.
enum PendingEvent {
    /// A CPU was sampled.
    Sample { pid: u32, leaf: FrameId, count: u64 },
    /// A thread was switched in. Its stack shows where it had been waiting.
    Resumed { since: u64, was_preempted: bool },
    /// A thread was switched out for the last time.
    Ended,
}

/// An event's time and thread, which the rows of its stack repeat.
type EventKey = (u64, u32);

#[derive(Default)]
struct PendingStack {
    frames: Vec<FrameId>,
    /// How many pending events wait for this stack.
    events: u32,
    has_user_frames: bool,
    /// Whether the rows now repeat the stack, for a second event with the same time and thread.
    is_repeat: bool,
}

#[derive(Default)]
struct SecondPass {
    times: StackTimes,
    first_pass: FirstPass,
    choice: ProcessChoice,
    sample_ns: u64,
    threads: ThreadTimes,

    pending: VecDeque<(EventKey, PendingEvent)>,
    stacks: HashMap<EventKey, PendingStack>,
    /// A cache, by the text in the file: each frame, and whether it is the kernel's.
    frames: HashMap<String, (FrameId, bool)>,
    /// The program's threads that are off their CPU: since when, and whether they were preempted.
    away: HashMap<u32, (u64, bool)>,
    trace_end: u64,
    /// How many of the program's samples have a stack that lacks its user-space half.
    half_stacks: u64,
    /// The times of the program's first and last events.
    span: Option<(u64, u64)>,
}

pub(super) fn read(
    source: &mut TraceFile<impl Read + Seek>,
    settings: ProfileSettings,
) -> io::Result<Imported> {
    let (times, line_end) = (StackTimes::new(settings.map), source.line_end());
    let mut first_pass = FirstPass::default();
    rows::read(source.text()?, line_end, |at, row| first_pass.take(at, row, &times))?;
    let choice = choice::choose(&first_pass.processes, settings.process.as_deref())?;
    let sample_ns = first_pass.sample_us() * 1000;
    let mut second_pass = SecondPass { choice, sample_ns, times, first_pass, ..Default::default() };
    let ending = rows::read(source.text()?, line_end, |at, row| second_pass.take(at * 1000, row))?;
    let part = Part { lost_samples: ending.lost_events, ..second_pass.finish() };
    Ok(Imported { part, cut_short: ending.cut_short })
}

impl SecondPass {
    fn take(&mut self, at: u64, row: XperfRow<'_>) {
        self.trace_end = self.trace_end.max(at);
        let trace_start = *self.threads.clock.start.get_or_insert(at);
        match row {
            XperfRow::Sample { thread, location, count, .. } => {
                let (leaf, _) = self.frame(location, false);
                self.note_time(thread, at.saturating_add(self.sample_ns));
                self.note_time(thread, at);
                self.hold((at, thread.tid), PendingEvent::Sample { pid: thread.pid, leaf, count });
            }
            XperfRow::Frame { tid, number, location, is_high }
                if self.stacks.contains_key(&(at, tid)) =>
            {
                let (frame, is_kernel) = self.frame(location, is_high);
                let stack = self.stacks.entry((at, tid)).or_default();
                // A stack may come in two halves, the kernel's first.
                stack.is_repeat |=
                    number == 1 && !stack.frames.is_empty() && (is_kernel || stack.has_user_frames);
                stack.has_user_frames |= !is_kernel;
                if !stack.is_repeat && stack.frames.len() < DEEPEST {
                    stack.frames.push(frame);
                }
            }
            // Waits count only for a chosen program. Most of a machine's threads sleep nearly all
            // the time, and so do the kernel's.
            XperfRow::Switch { new, old, old_state, away } if self.choice.ids.is_some() => {
                let is_watched =
                    |thread: &TracedThread<'_>| self.choice.has(thread.pid) && thread.pid != SYSTEM;
                let (old, new) = (Some(old).filter(is_watched), Some(new).filter(is_watched));
                if let Some(old) = old {
                    self.note_time(old, at);
                    let was_preempted =
                        matches!(old_state, "Ready" | "Standby" | "DeferredReady" | "Running");
                    match old_state {
                        "Terminated" => self.hold((at, old.tid), PendingEvent::Ended),
                        _ => _ = self.away.insert(old.tid, (at, was_preempted)),
                    }
                }
                if let Some(new) = new {
                    // If we did not see it leave, it left before the trace began, or that row was
                    // lost.
                    let away_ns = away.unwrap_or(0).saturating_mul(1000);
                    let by_this_row = (at.saturating_sub(away_ns).max(trace_start), false);
                    let (since, was_preempted) = self.away.remove(&new.tid).unwrap_or(by_this_row);
                    [since.min(at), at].into_iter().for_each(|time| self.note_time(new, time));
                    self.hold((at, new.tid), PendingEvent::Resumed { since, was_preempted });
                }
            }
            XperfRow::Service { elapsed, location } => {
                let module = windows_module(first_pass::image(location));
                if module.is_some_and(|it| self.first_pass.serviced.contains(&it.0)) {
                    let (frame, _) = self.frame(location, true);
                    let span = self
                        .threads
                        .clock
                        .span(at..at.saturating_add(elapsed.saturating_mul(1000)), None);
                    self.times.add_stack(TimeKind::of(Time::Outside), &[frame], span);
                }
            }
            _ => {}
        }
    }

    fn note_time(&mut self, thread: TracedThread<'_>, at: u64) {
        if self.choice.has(thread.pid) {
            self.span =
                Some(self.span.map_or((at, at), |(first, last)| (first.min(at), last.max(at))));
        }
    }

    /// Returns the frame at `location`, and whether it is the kernel's.
    fn frame(&mut self, location: &str, is_high: bool) -> (FrameId, bool) {
        let (image, function) = location.split_once('!').unwrap_or((UNKNOWN_MODULE, ""));
        let function = function_name(function);
        let key = if function.is_empty() { image } else { location };
        if let Some(&known) = self.frames.get(key) {
            return known;
        }
        let (module, is_kernel) =
            windows_module(image).unwrap_or_else(|| (image.to_ascii_lowercase(), false));
        let is_kernel = is_kernel || is_high;
        let frame = (self.times.frame(&module, function, is_kernel), is_kernel);
        // An unknown frame is not cached, because only its address shows whether it is the
        // kernel's.
        if module != UNKNOWN_MODULE && self.frames.len() < MOST_CACHED && key.len() < 500 {
            self.frames.insert(key.to_owned(), frame);
        }
        frame
    }

    fn hold(&mut self, key: EventKey, event: PendingEvent) {
        self.stacks.entry(key).or_default().events += 1;
        self.pending.push_back((key, event));
        if self.pending.len() > MOST_PENDING {
            self.settle_one();
        }
    }

    /// Counts the oldest pending event, with as much of its stack as has come.
    fn settle_one(&mut self) {
        let Some((key @ (at, tid), event)) = self.pending.pop_front() else { return };
        let mut stack = self.stacks.remove(&key).unwrap_or_default();
        let Self { threads, times, .. } = self;
        match event {
            PendingEvent::Sample { pid, leaf, count } => {
                let is_half = !stack.frames.is_empty() && !stack.has_user_frames;
                self.half_stacks += u64::from(is_half && pid != SYSTEM && self.choice.has(pid));
                let frames = if stack.frames.is_empty() { &[leaf][..] } else { &stack.frames };
                self.sample(pid, key, frames, count);
            }
            PendingEvent::Resumed { since, was_preempted } => {
                threads.leaving(tid as i32, &stack.frames);
                threads.left(tid as i32, since, was_preempted, &mut times.table);
                threads.resumed(tid as i32, at, &mut times.table);
            }
            PendingEvent::Ended => threads.exited(tid as i32, at, &mut times.table),
        }
        stack.events = stack.events.saturating_sub(1);
        if stack.events > 0 {
            self.stacks.insert(key, stack);
        }
    }

    fn sample(&mut self, pid: u32, (at, tid): EventKey, stack: &[FrameId], count: u64) {
        let times = at..at.saturating_add(self.sample_ns.saturating_mul(count));
        // A DPC that has a row of its own must not be counted again from its samples.
        let owner = self.times.interrupt_owner(stack, pid == IDLE);
        let is_timed = owner.is_some_and(|it| self.first_pass.serviced.contains(it));
        let scope = match (self.choice.has(pid), is_timed) {
            (true, _) if self.choice.ids.is_none() && is_timed => return,
            (true, _) if self.choice.ids.is_none() => SampleScope::Everything,
            (true, true) => SampleScope::Program,
            (true, false) if pid == SYSTEM => SampleScope::Program,
            (true, false) => SampleScope::ProgramAlone,
            (false, true) => return,
            (false, false) if pid == IDLE || pid == SYSTEM => SampleScope::Kernel,
            (false, false) => SampleScope::Machine,
        };
        let span = self.threads.clock.span(times.clone(), None);
        if let Some(stack) = self.times.divide_sample(scope, stack, span) {
            self.threads.sampled(tid as i32, stack, times, &self.times.table);
        }
    }

    fn finish(mut self) -> Part {
        while !self.pending.is_empty() {
            self.settle_one();
        }
        let (first, last) = self.span.unwrap_or_default();
        // A wait that outlasts the trace has no stack. It may be an idle helper thread, or a hang.
        let unended = self.away.values().map(|(since, _)| self.trace_end.saturating_sub(*since));
        let unended: Vec<u64> = unended.filter(|&ns| ns > (last - first) / 10).collect();
        let FirstPass { has_stacks, has_switches, has_services, has_kernel_names, .. } =
            self.first_pass;
        let missing = [
            self.choice.note,
            (!has_stacks).then(|| "The trace has no stacks, so only each sample's own module places it. Record with -stackwalk Profile+CSwitch".into()),
            (!has_switches).then(|| "The trace has no context switches, so blocked time is missing. Record with CSWITCH".into()),
            (has_stacks && has_services && !has_kernel_names).then(|| {
                "The kernel's functions have no names, so a DPC counts as part of the thread that it interrupted too. Export with -symbols".into()
            }),
            (self.half_stacks > self.times.samples / 10).then(|| {
                "Many stacks lack their half in user space, and so their provider. Export with -stacktimeshifting".into()
            }),
            self.first_pass.has_tcp.then(|| "An adapter's driver does Ethernet too, so its share may hold work for TCP/IP".into()),
            unended.iter().max().map(|&ns| {
                format!("Left out, for want of a stack: {} never woke, for up to {}", counted(unended.len() as u64, "thread"), units::time(ns))
            }),
        ];
        Part {
            subject: self.choice.title,
            wall_ns: last - first,
            sample_ns: self.sample_ns,
            has_waits: has_switches && self.choice.ids.is_some(),
            has_outside: has_services,
            missing: missing.into_iter().flatten().collect(),
            ..self.threads.finish_as_one(last, self.times)
        }
    }
}
