//! Writes a profile's stacks in the formats of other tools.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use itertools::Itertools;
use model::profile::{self, Layer, Part, ProfileResult, Time, Timeline, timeline_offsets};
use model::text::printable;

use crate::stack_times::{title, total};

const MILLISECOND: u64 = 1_000_000;
/// A viewer draws its time line by counting samples. So a stack's time in one step is written as
/// several, up to this many for the whole file.
const MOST_SAMPLES: u64 = 500_000;

/// The title and the layer of each frame, from the root. A stack that [`trim`](crate::trim) folded
/// gets one stand-in frame.
fn frames<'a>(all: &'a [profile::Frame], stack: &[u32], layer: &'a str) -> Vec<(String, &'a str)> {
    let known = stack.iter().filter_map(|&at| all.get(at as usize));
    let known: Vec<_> = known.map(|frame| (title(frame), &*frame.layer)).collect();
    if known.is_empty() { vec![(format!("(other stacks) [{layer}]"), layer)] } else { known }
}

/// Folded stacks for flame graph tools. Each line has the kind of time, the frames from the root,
/// and the microseconds.
pub fn folded(result: &ProfileResult) -> String {
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    let name = |(title, _): &(String, &str)| format!(";{}", printable(title).replace(';', ","));
    for (all, stacks) in result.all_stacks() {
        for stack in stacks {
            let names: String = frames(all, &stack.frames, &stack.layer).iter().map(name).collect();
            let sum = lines.entry(format!("{}{names}", stack.time)).or_default();
            *sum = sum.saturating_add(stack.ns);
        }
    }
    lines.into_iter().map(|(stack, ns)| format!("{stack} {}\n", ns.div_ceil(1000))).collect()
}

/// A stack's time within one stretch of a track.
struct Piece<'a> {
    frames: &'a [u32],
    layer: &'a str,
    ns: u64,
}

/// One kind of time, step by step. What the kept stacks do not account for is given by its layer.
fn pieces_by_step<'a>(part: &'a Part, timeline: &'a Timeline, time: Time) -> Vec<Vec<Piece<'a>>> {
    let mut steps = Vec::from_iter((0..timeline.steps()).map(|_| Vec::new()));
    for stack in part.stacks.iter().filter(|stack| stack.time == time) {
        for &(step, ns) in &stack.steps {
            let piece = Piece { frames: &stack.frames, layer: &stack.layer, ns };
            if let Some(pieces) = steps.get_mut(step as usize) {
                pieces.push(piece);
            }
        }
    }
    for track in timeline.tracks.iter().filter(|track| track.time == time) {
        for (pieces, &ns) in steps.iter_mut().zip(&track.ns) {
            let known = total(pieces.iter().filter(|it| it.layer == track.layer).map(|it| it.ns));
            pieces.extend((ns > known).then(|| Piece {
                frames: &[],
                layer: &track.layer,
                ns: ns - known,
            }));
        }
    }
    steps
}

struct FirefoxWriter {
    profile: Profile,
    categories: Vec<CategoryHandle>,
    /// The most time that one sample stands for.
    sample_ns: u64,
}

impl FirefoxWriter {
    fn stack(
        &mut self,
        thread: ThreadHandle,
        part: &Part,
        piece: &Piece<'_>,
    ) -> Option<StackHandle> {
        let frames = frames(&part.frames, piece.frames, piece.layer);
        frames.iter().enumerate().fold(None, |caller, (at, (title, own))| {
            // The viewer colours a sample by its leaf, so the leaf gets the whole stack's layer.
            let layer = Layer::named(if at + 1 == frames.len() { piece.layer } else { own });
            let category_pair = self.categories[layer.unwrap_or(Layer::Unknown) as usize].into();
            let frame = Frame::Label(self.profile.intern_string(title));
            let frame = self.profile.intern_frame(
                thread,
                FrameInfo { frame, category_pair, flags: FrameFlags::empty() },
            );
            Some(self.profile.intern_stack(thread, caller, frame))
        })
    }

    /// Writes one track. Each stretch has its start, its length and what happened in it.
    fn track<'a>(
        &mut self,
        thread: ThreadHandle,
        part: &Part,
        stretches: impl Iterator<Item = (u64, u64, Vec<Piece<'a>>)>,
    ) {
        // Weights are whole milliseconds, so what rounding loses is carried to the stack's next sample.
        let mut known = BTreeMap::new();
        for (start_ns, length_ns, pieces) in stretches {
            let (all_ns, mut done_ns) =
                (total(pieces.iter().map(|it| it.ns)).max(length_ns).max(1), 0u64);
            for piece in pieces {
                let (stack, carried_ns) = known
                    .entry((piece.frames, piece.layer))
                    .or_insert_with(|| (self.stack(thread, part, &piece), MILLISECOND / 2));
                let mut left_ns = piece.ns;
                while left_ns > 0 {
                    let ns = left_ns.min(self.sample_ns);
                    let at_ns = start_ns as f64 + done_ns as f64 / all_ns as f64 * length_ns as f64;
                    let owed_ns = carried_ns.saturating_add(ns);
                    (*carried_ns, done_ns, left_ns) =
                        (owed_ns % MILLISECOND, done_ns.saturating_add(ns), left_ns - ns);
                    if owed_ns >= MILLISECOND {
                        let (at, weight) = (
                            Timestamp::from_nanos_since_reference(at_ns as u64),
                            (owed_ns / MILLISECOND).try_into().unwrap_or(i32::MAX),
                        );
                        self.profile.add_sample(thread, at, *stack, CpuDelta::ZERO, weight);
                    }
                }
            }
        }
    }
}

/// JSON for profiler.firefox.com, with a track for each rank and kind of time, and the layers as
/// categories. Each sample lies in the step of the timeline in which it was taken. A part without a
/// timeline has only sums, and their order means nothing.
pub fn firefox(result: &ProfileResult) -> String {
    use CategoryColor::*;
    const COLOURS: [CategoryColor; Layer::ALL.len()] = [
        Blue, LightBlue, LightGreen, LightGreen, Green, Yellow, Brown, Orange, Red, Magenta,
        Purple, DarkGray, Gray, Gray,
    ];
    let timelines = result.parts.iter().filter_map(|part| part.timeline.as_ref()).collect_vec();
    let first_us = timelines.iter().filter_map(|it| it.start_unix_us).min();
    let start =
        first_us.and_then(|us| SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(us)));
    let in_tracks = timelines.iter().flat_map(|it| &it.tracks).flat_map(|it| it.ns.iter().copied());
    let in_stacks = result
        .parts
        .iter()
        .flat_map(|it| &it.stacks)
        .flat_map(|it| it.steps.iter().map(|it| it.1).chain([it.ns]));
    let all_ns: u128 = in_tracks.chain(in_stacks).map(u128::from).sum();
    let sample_ms = (all_ns / u128::from(2 * MOST_SAMPLES * MILLISECOND)).max(4) as u64;
    let mut profile = Profile::new(
        "rdmalens",
        start.unwrap_or_else(SystemTime::now).into(),
        SamplingInterval::from_millis(sample_ms.min(1 << 32)),
    );
    let add = |(layer, colour): (&Layer, _)| profile.add_category(layer.name(), colour);
    let categories = Layer::ALL.iter().zip(COLOURS).map(add).collect();
    let mut writer =
        FirefoxWriter { profile, categories, sample_ns: sample_ms.saturating_mul(MILLISECOND) };
    let mut offsets = timeline_offsets(&timelines).into_iter();
    for (part, number) in result.parts.iter().zip(1u32..) {
        let offset_ns = part.timeline.as_ref().and_then(|_| offsets.next()).unwrap_or(0);
        let start = Timestamp::from_nanos_since_reference(offset_ns);
        let process = writer.profile.add_process(
            &format!("{}: {}", part.title(), part.subject),
            number,
            start,
        );
        for (&time, track) in Time::ALL.iter().zip(0..) {
            let thread =
                writer.profile.add_thread(process, number * 3 + track, start, time == Time::Cpu);
            writer.profile.set_thread_name(thread, time.name());
            writer.profile.set_thread_samples_weight_type(thread, WeightType::TracingMs);
            writer.profile.add_initial_visible_thread(thread);
            if let Some(timeline) = &part.timeline {
                let start_of =
                    |step: u64| offset_ns.saturating_add(step.saturating_mul(timeline.step_ns));
                let steps = pieces_by_step(part, timeline, time).into_iter().zip(0..);
                writer.track(
                    thread,
                    part,
                    steps.map(|(pieces, step)| (start_of(step), timeline.step_ns, pieces)),
                );
            } else {
                let stacks = part.stacks.iter().filter(|stack| stack.time == time);
                let pieces = stacks
                    .map(|it| Piece { frames: &it.frames, layer: &it.layer, ns: it.ns })
                    .collect_vec();
                writer.track(
                    thread,
                    part,
                    [(0, total(pieces.iter().map(|it| it.ns)), pieces)].into_iter(),
                );
            }
        }
    }
    serde_json::to_string(&writer.profile).expect("a profile is plain data")
}
