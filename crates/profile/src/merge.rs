//! Keeps saved profiles small, and joins those of a job's ranks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use itertools::Itertools;
use model::profile::{Frame, Part, ProfileResult, Stack, Time};

use crate::stack_times::{join_steps, total};

/// How many stacks a saved result keeps for each part. A flame graph cannot show more.
const MOST_SAVED: usize = 2000;
/// How many stacks it keeps for all parts together, and again for their sum.
const MOST_IN_JOB: usize = 20_000;
/// How many call sites it keeps for all parts together.
const MOST_SITES_IN_JOB: usize = 100_000;
/// For each stack that a part may keep, this many pairs of a stack and a step keep their time.
const STEPS_FOR_EACH_STACK: usize = 5;
/// How many steps a saved timeline has at most, and how many all timelines of a job have together.
const MOST_STEPS: usize = 256;
const MOST_STEPS_IN_JOB: usize = 128_000;
/// While ranks are added up, the lighter half of the stacks is folded whenever there are this many.
const MOST_MERGING: usize = 400_000;

/// Keeps the `most` heaviest stacks, and only the frames that they use. The other stacks are folded
/// into one without frames for each layer and kind of time, so the totals do not change.
fn trim_stacks(frames: &mut Vec<Frame>, stacks: &mut Vec<Stack>, most: usize) {
    stacks.sort_by_key(|stack| (stack.frames.is_empty(), Reverse(stack.ns)));
    let kept = stacks.iter().take(most).take_while(|stack| !stack.frames.is_empty()).count();
    let mut rest: BTreeMap<(Time, String), u64> = BTreeMap::new();
    for light in stacks.split_off(kept) {
        let sum = rest.entry((light.time, light.layer)).or_default();
        *sum = sum.saturating_add(light.ns);
    }
    let (all, mut places) = (std::mem::take(frames), HashMap::default());
    for stack in stacks.iter_mut() {
        stack.frames.retain(|&frame| (frame as usize) < all.len());
        for frame in &mut stack.frames {
            *frame = *places.entry(*frame).or_insert_with(|| {
                frames.push(all[*frame as usize].clone());
                frames.len() as u32 - 1
            });
        }
    }
    let folded =
        |((time, layer), ns)| Stack { time, layer, ns, frames: Vec::new(), steps: Vec::new() };
    stacks.extend(rest.into_iter().map(folded));
    stacks.shrink_to_fit();
}

/// Makes the timeline's steps longer until there are at most `most`.
fn coarsen(part: &mut Part, most: usize) {
    let Some(timeline) = &mut part.timeline else { return };
    let factor = timeline.steps().div_ceil(most).next_power_of_two();
    if factor == 1 {
        return;
    }
    timeline.step_ns = timeline.step_ns.saturating_mul(factor as u64);
    for track in &mut timeline.tracks {
        track.ns = track.ns.chunks(factor).map(|steps| total(steps.iter().copied())).collect();
    }
    for stack in &mut part.stacks {
        stack.steps.iter_mut().for_each(|(step, _)| *step = (*step as usize / factor) as u32);
        join_steps(&mut stack.steps);
    }
}

/// Reduces a part to its `most` heaviest stacks, and its timeline to what a page can show.
pub fn trim(part: &mut Part, most: usize) {
    trim_stacks(&mut part.frames, &mut part.stacks, most);
    coarsen(part, MOST_STEPS);
    let mut room = most.saturating_mul(STEPS_FOR_EACH_STACK);
    for stack in &mut part.stacks {
        match room.checked_sub(stack.steps.len()) {
            Some(left) => room = left,
            None => stack.steps = Vec::new(),
        }
        stack.steps.shrink_to_fit();
    }
}

/// Reduces a result to the size in which it is saved. Exports should be written first.
pub fn trim_for_saving(profile: &mut ProfileResult) {
    let loses_stacks = profile.parts.iter().any(|part| part.stacks.len() > MOST_SAVED);
    if profile.parts.len() > 1 && profile.stacks.is_empty() && loses_stacks {
        let mut job = JobStacks::default();
        profile.parts.iter().for_each(|part| job.add(&part.frames, &part.stacks));
        (profile.frames, profile.stacks) = job.take();
    }
    profile.parts.iter_mut().for_each(|part| trim(part, MOST_SAVED));
    if !profile.stacks.is_empty() {
        trim_stacks(&mut profile.frames, &mut profile.stacks, MOST_IN_JOB);
    }
}

type TimeByFrames = HashMap<Box<[u32]>, u64>;

/// The stacks of several ranks, added up.
#[derive(Default)]
struct JobStacks {
    frames: Vec<Frame>,
    frame_ids: HashMap<Frame, u32>,
    /// For each layer and kind of time, the nanoseconds of each list of frames.
    stacks: BTreeMap<(String, Time), TimeByFrames>,
    /// Whether some rank has lost stacks that are in this sum.
    is_needed: bool,
}

impl JobStacks {
    fn add(&mut self, frames: &[Frame], stacks: &[Stack]) {
        let id = |frame: &Frame| {
            self.frame_ids.get(frame).copied().unwrap_or_else(|| {
                self.frame_ids.insert(frame.clone(), self.frames.len() as u32);
                self.frames.push(frame.clone());
                self.frames.len() as u32 - 1
            })
        };
        let (ids, mut key) = (Vec::from_iter(frames.iter().map(id)), Vec::new());
        for ((layer, time), alike) in stacks.iter().into_group_map_by(|it| (&it.layer, it.time)) {
            let sums = self.stacks.entry((layer.clone(), time)).or_default();
            for stack in alike {
                key.clear();
                key.extend(stack.frames.iter().filter_map(|&at| ids.get(at as usize)));
                match sums.get_mut(&key[..]) {
                    Some(sum) => *sum = sum.saturating_add(stack.ns),
                    None => _ = sums.insert(key[..].into(), stack.ns),
                }
            }
        }
        if self.stacks.values().map(HashMap::len).sum::<usize>() > MOST_MERGING {
            let (mut frames, mut stacks) = self.take();
            trim_stacks(&mut frames, &mut stacks, MOST_MERGING / 2);
            self.add(&frames, &stacks);
        }
    }

    fn take(&mut self) -> (Vec<Frame>, Vec<Stack>) {
        let mut stacks = Vec::with_capacity(self.stacks.values().map(HashMap::len).sum());
        for ((layer, time), sums) in std::mem::take(&mut self.stacks) {
            let stack = |(frames, ns): (Box<[u32]>, u64)| Stack {
                time,
                layer: layer.clone(),
                ns,
                frames: frames.into(),
                steps: Vec::new(),
            };
            stacks.extend(sums.into_iter().map(stack));
        }
        stacks.sort_unstable_by_key(|stack| Reverse(stack.ns));
        self.frame_ids.clear();
        (std::mem::take(&mut self.frames), stacks)
    }
}

/// Adds up the stacks of many ranks before each rank's own are trimmed. So a stack that is light in
/// every rank, and heavy in the job, survives. Memory does not grow with the ranks' stacks.
pub struct ProfileMerger {
    files: usize,
    job: Mutex<JobStacks>,
}

impl ProfileMerger {
    /// `files` is how many results will be added. The more there are, the less each one keeps.
    pub fn new(files: usize) -> Self {
        Self { files: files.max(1), job: Mutex::default() }
    }

    /// Adds the stacks of `profile` to the job's, and then trims `profile`.
    pub fn add(&self, profile: &mut ProfileResult) {
        let parts = self.files * profile.parts.len().max(1);
        let has_more = |part: &Part| {
            part.stacks.iter().filter(|it| !it.frames.is_empty()).count() > MOST_IN_JOB / parts
        };
        let mut job = self.job.lock().unwrap_or_else(PoisonError::into_inner);
        profile.all_stacks().into_iter().for_each(|(frames, stacks)| job.add(frames, stacks));
        job.is_needed |= !profile.stacks.is_empty() || profile.parts.iter().any(has_more);
        drop(job);
        for part in &mut profile.parts {
            trim(part, MOST_IN_JOB / parts);
            coarsen(part, (MOST_STEPS_IN_JOB / parts).max(16));
        }
        profile.sites.sort_by_key(|site| Reverse(site.ns));
        profile.sites.truncate((MOST_SITES_IN_JOB / self.files).max(10));
        // These are made again for the whole job.
        (profile.frames, profile.stacks, profile.layers, profile.phases) = Default::default();
        // What is left lies scattered among the freed stacks. A copy is compact, so that the next
        // file can reuse their memory.
        *profile = profile.clone();
    }

    /// Gives the merged result the job's stacks, unless its parts still have them all.
    pub fn finish(self, merged: &mut ProfileResult) {
        let mut job = self.job.into_inner().unwrap_or_else(PoisonError::into_inner);
        if job.is_needed {
            (merged.frames, merged.stacks) = job.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank has 100 heavy functions of its own, and one light function that all ranks share.
    fn rank(rank: u32) -> ProfileResult {
        let names = (0..100).map(|at| format!("own_{rank}_{at}")).chain(["everywhere".to_owned()]);
        let (module, layer) = ("solver".to_owned(), "application".to_owned());
        let frame = |function| Frame { function, module: module.clone(), layer: layer.clone() };
        let stack = |at| {
            let ns = if at < 100 { 10 } else { 1 };
            Stack { time: Time::Cpu, layer: layer.clone(), ns, frames: vec![at], steps: Vec::new() }
        };
        let (frames, stacks) = (names.map(frame).collect(), (0..=100).map(stack).collect());
        ProfileResult::new(vec![Part { rank: Some(rank), frames, stacks, ..Part::default() }])
    }

    #[test]
    fn what_is_spread_thinly_over_all_ranks_survives() {
        let (merger, mut parts) = (ProfileMerger::new(500), Vec::new());
        for mut profile in (0..500).map(rank) {
            merger.add(&mut profile);
            parts.append(&mut profile.parts);
        }
        let mut job = ProfileResult::new(parts);
        merger.finish(&mut job);
        trim_for_saving(&mut job);
        let heaviest = &job.stacks[0];
        assert_eq!(
            (&*job.frames[heaviest.frames[0] as usize].function, heaviest.ns),
            ("everywhere", 500)
        );
        let sum = |stacks: &[Stack]| total(stacks.iter().map(|stack| stack.ns));
        assert_eq!([sum(&job.stacks), sum(&job.parts[7].stacks)], [500 * 1001, 1001]);
        assert!(job.stacks.len() <= MOST_IN_JOB + 1 && job.parts[7].stacks.len() <= 41);
    }
}
