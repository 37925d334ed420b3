//! Writes a profile's stacks in the formats of other tools.

use std::collections::BTreeMap;
use std::time::SystemTime;

use fxprof_processed_profile::{
    CategoryColor, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, SamplingInterval, Timestamp,
    WeightType,
};
use model::profile::{self, Layer, Part, Stack, Time};
use model::text::printable;

use crate::stack_times::title;

/// A stack's frames from the root. A stack that [`trim`](crate::trim) folded gets one stand-in
/// frame.
fn frames(part: &Part, stack: &Stack) -> Vec<profile::Frame> {
    let known: Vec<_> =
        stack.frames.iter().filter_map(|&at| part.frames.get(at as usize)).cloned().collect();
    let stand_in = || profile::Frame {
        function: "(other stacks)".into(),
        module: stack.layer.clone(),
        layer: stack.layer.clone(),
    };
    if known.is_empty() { vec![stand_in()] } else { known }
}

/// Folded stacks for flame graph tools. Each line has the kind of time, the frames from the root,
/// and the microseconds.
pub fn folded(parts: &[Part]) -> String {
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    let name = |it: &profile::Frame| format!(";{}", printable(&title(it)).replace(';', ","));
    for part in parts {
        for stack in &part.stacks {
            let names: String = frames(part, stack).iter().map(name).collect();
            let sum = lines.entry(format!("{}{names}", stack.time)).or_default();
            *sum = sum.saturating_add(stack.ns);
        }
    }
    lines.into_iter().map(|(stack, ns)| format!("{stack} {}\n", ns.div_ceil(1000))).collect()
}

/// JSON for profiler.firefox.com, with a track for each kind of time and the layers as categories.
/// The stacks are sums, so their order along the time line means nothing.
pub fn firefox(parts: &[Part]) -> String {
    use CategoryColor::*;
    const COLOURS: [CategoryColor; 13] = [
        Blue, LightBlue, LightGreen, LightGreen, Green, Yellow, Brown, Orange, Red, Magenta,
        Purple, DarkGray, Gray,
    ];
    let mut profile =
        Profile::new("rdmalens", SystemTime::now().into(), SamplingInterval::from_millis(1));
    let add = |(layer, colour): (&Layer, _)| profile.add_category(layer.name(), colour);
    let categories: Vec<_> = Layer::ALL.iter().zip(COLOURS).map(add).collect();
    let category = |name: &str| categories[Layer::order(name).min(categories.len() - 1)];
    let at = Timestamp::from_millis_since_reference;
    for (part, number) in parts.iter().zip(1u32..) {
        let process =
            profile.add_process(&format!("{}: {}", part.title(), part.subject), number, at(0.0));
        for (&time, track) in Time::ALL.iter().zip(0..) {
            let thread =
                profile.add_thread(process, number * 3 + track, at(0.0), time == Time::Cpu);
            profile.set_thread_name(thread, time.name());
            profile.set_thread_samples_weight_type(thread, WeightType::TracingMs);
            profile.add_initial_visible_thread(thread);
            // Weights are whole milliseconds, so what rounding loses is carried to the next stack.
            let mut ns_so_far = 0u64;
            for stack in part.stacks.iter().filter(|stack| stack.time == time) {
                let (start, mut handle) = (ns_so_far / 1_000_000, None);
                ns_so_far = ns_so_far.saturating_add(stack.ns);
                let frames = frames(part, stack);
                for (index, frame) in frames.iter().enumerate() {
                    // The viewer colours a sample by its leaf, so the leaf gets the whole stack's
                    // layer.
                    let layer = if index + 1 == frames.len() { &stack.layer } else { &frame.layer };
                    let frame = Frame::Label(profile.intern_string(&title(frame)));
                    let category_pair = category(layer).into();
                    let info = FrameInfo { frame, category_pair, flags: FrameFlags::empty() };
                    let frame = profile.intern_frame(thread, info);
                    handle = Some(profile.intern_stack(thread, handle, frame));
                }
                let weight = (ns_so_far / 1_000_000 - start).try_into().unwrap_or(i32::MAX);
                profile.add_sample(thread, at(start as f64), handle, CpuDelta::ZERO, weight);
            }
        }
    }
    serde_json::to_string(&profile).expect("a profile is plain data")
}
