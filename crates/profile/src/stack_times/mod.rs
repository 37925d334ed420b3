//! Adds up time by distinct stack, so that memory does not grow with the length of a run.
//!
//! Every stack here runs from the leaf to the root.

use std::collections::BTreeMap;

use foldhash::HashMap;
use model::profile::{self, Layer, LayerTime, Part, Reason, Share, Stack, Time};

use crate::layers::{Attribution, FrameClass, LayerMap, Mark, attribute, split_at_interrupt};
use crate::modules::KERNEL;

/// After this many stacks, a new one is cut down to its leaf and the frame that decides its layer.
const MOST_STACKS: usize = 300_000;
/// New stacks are cut down in the same way once all stacks together have this many frames.
const MOST_DEPTH: usize = 5_000_000;
/// After this many distinct frames, a new function is recorded by its module alone.
const MOST_FRAMES: usize = 300_000;
const LONGEST_NAME: usize = 300;

/// An index into the frames of a [`StackTimes`].
pub(crate) type FrameId = u32;

/// What kind of time a stack's nanoseconds are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TimeKind {
    pub time: Time,
    /// Overrides the reason that the stack would give. A preempted thread's stack, for example,
    /// does not show why it waits.
    pub reason: Option<&'static str>,
}

impl TimeKind {
    pub const fn of(time: Time) -> Self {
        Self { time, reason: None }
    }

    pub fn waiting(reason: Reason) -> Self {
        Self { time: Time::Wait, reason: Some(reason.name()) }
    }
}

/// An amount during start-up, and the amount in the steady run.
pub(crate) type ByPhase = [u64; 2];

pub(crate) fn plus(sum: ByPhase, more: ByPhase) -> ByPhase {
    [0, 1].map(|phase| sum[phase].saturating_add(more[phase]))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StackId(u32);

/// Which threads a stream of samples covers. It decides what counts as the program's time, and what
/// as RDMA work outside the program.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SampleScope {
    /// The program's threads. A `Machine` stream runs beside it, and counts the interrupts.
    Program,
    /// All threads. Only RDMA work in interrupts and kernel threads is counted.
    Machine,
    /// As `Machine`, where the thread is known to be the kernel's though its stack may not show it.
    Kernel,
    /// All threads, and all programs count as the program.
    Everything,
    /// The program's threads, with no `Machine` stream. Its interrupts are counted too.
    ProgramAlone,
}

/// The time of each distinct stack in one recording.
#[derive(Default)]
pub(crate) struct StackTimes {
    map: LayerMap,
    frames: Vec<(profile::Frame, FrameClass)>,
    frame_ids: HashMap<(String, String, bool), FrameId>,
    stack_ids: HashMap<(TimeKind, Box<[FrameId]>), StackId>,
    ns_by_stack: Vec<ByPhase>,
    /// The number of frames in all stacks together.
    depth: usize,
    pub samples: u64,
}

impl StackTimes {
    pub fn new(map: LayerMap) -> Self {
        Self { map, ..Self::default() }
    }

    /// Finds or adds a frame.
    pub fn frame(&mut self, module: &str, function: &str, is_kernel: bool) -> FrameId {
        let short = |text: &str| text.chars().take(LONGEST_NAME).collect::<String>();
        let mut key = (short(module), short(function), is_kernel);
        if self.frames.len() >= MOST_FRAMES && !self.frame_ids.contains_key(&key) {
            key.1.clear();
            key.0.truncate(if self.frames.len() < 2 * MOST_FRAMES { key.0.len() } else { 0 });
        }
        *self.frame_ids.entry(key).or_insert_with_key(|(module, function, _)| {
            let class = self.map.classify(module, function, is_kernel);
            let layer = attribute(&[class], Time::Cpu, &self.map).layer.to_string();
            let (function, module) = (function.clone(), module.clone());
            self.frames.push((profile::Frame { function, module, layer }, class));
            self.frames.len() as FrameId - 1
        })
    }

    /// Whether the map knows `function` as the kernel's. It serves files that do not mark kernel
    /// frames.
    pub fn is_known_kernel_function(&self, function: &str) -> bool {
        let class = self.map.classify(KERNEL, function, true);
        // Programs and librdmacm have functions that begin `rdma_` and `ib_` too.
        let is_placed = class.layer.is_some() && !function.starts_with("rdma_");
        is_placed || class.mark.is_some() || class.leaf_reason.is_some()
    }

    /// Whether `module` is the kernel's, for files that do not say. A library has a dot in its
    /// name, and programs are not in the map.
    pub fn is_kernel_module(&self, module: &str) -> bool {
        let is_placed = self.map.classify(module, "", false).layer.is_some();
        module == KERNEL || (is_placed && !module.contains('.'))
    }

    /// Whether a module belongs to one of the RDMA layers.
    pub fn is_rdma_module(&self, module: &str) -> bool {
        self.map.classify(module, "", false).is_rdma()
    }

    /// If the stack is an interrupt's, the outermost known module that handled it. `is_idle` says
    /// that the CPU was idle, so that the whole stack is an interrupt's even if its frames have no
    /// names.
    pub fn interrupt_owner(&self, stack: &[FrameId], is_idle: bool) -> Option<&str> {
        let classes = self.classes(stack);
        let own = Some(split_at_interrupt(&classes)).filter(|&it| it > 0);
        let own = own.or(is_idle.then_some(stack.len()))?;
        let outermost = classes[..own].iter().rposition(|frame| frame.layer.is_some())?;
        Some(&self.frames[stack[outermost] as usize].0.module)
    }

    fn classes(&self, stack: &[FrameId]) -> Vec<FrameClass> {
        stack.iter().map(|&frame| self.frames[frame as usize].1).collect()
    }

    /// Finds or adds a stack, without adding time to it.
    pub fn stack(&mut self, kind: TimeKind, stack: &[FrameId]) -> StackId {
        let mut key = (kind, Box::from(stack));
        let is_full = self.ns_by_stack.len() >= MOST_STACKS || self.depth >= MOST_DEPTH;
        if is_full && !self.stack_ids.contains_key(&key) {
            let decides =
                |frame: &FrameClass| frame.is_rdma() || frame.layer == Some(Layer::Network);
            let nearest = self.classes(stack).iter().position(decides).map(|at| &stack[at]);
            key.1 = stack.first().into_iter().chain(nearest).copied().collect();
        }
        *self.stack_ids.entry(key).or_insert_with_key(|(_, frames)| {
            self.depth += frames.len();
            self.ns_by_stack.push([0; 2]);
            StackId(self.ns_by_stack.len() as u32 - 1)
        })
    }

    pub fn add(&mut self, StackId(id): StackId, ns: ByPhase) {
        self.ns_by_stack[id as usize] = plus(self.ns_by_stack[id as usize], ns);
    }

    pub fn add_stack(&mut self, kind: TimeKind, stack: &[FrameId], ns: ByPhase) {
        let id = self.stack(kind, stack);
        self.add(id, ns);
    }

    /// Adds a sample of a running CPU. An interrupt is never counted as CPU time of the code that
    /// it interrupted: for the program, it is a wait.
    pub fn sample(&mut self, scope: SampleScope, stack: &[FrameId], ns: ByPhase) {
        let classes = self.classes(stack);
        let interrupt = split_at_interrupt(&classes);
        let has = |mark| classes.iter().any(|frame| frame.mark == Some(mark));
        let is_kernels = scope == SampleScope::Kernel || has(Mark::KernelThread) || has(Mark::Idle);
        let own = if interrupt > 0 { interrupt } else { stack.len() };
        let is_rdma = || {
            let layer = attribute(&classes[..own], Time::Cpu, &self.map).layer;
            // An adapter's interrupt begins in the same code for Ethernet and for RDMA.
            let is_only_shared =
                interrupt > 0 && classes[..own].iter().all(|it| !it.is_rdma() || it.is_shared);
            !is_only_shared
                && ![Layer::Network, Layer::OtherKernel, Layer::Unknown].contains(&layer)
        };
        let is_outside = (interrupt > 0 || is_kernels) && is_rdma();
        if is_outside && scope != SampleScope::Program {
            self.add_stack(TimeKind::of(Time::Outside), &stack[..own], ns);
        }
        match scope {
            SampleScope::Machine | SampleScope::Kernel => return,
            SampleScope::Everything if is_outside || (has(Mark::Idle) && interrupt == 0) => return,
            SampleScope::Everything => self.add_stack(TimeKind::of(Time::Cpu), &stack[..own], ns),
            _ if interrupt == 0 => self.add_stack(TimeKind::of(Time::Cpu), stack, ns),
            _ => self.add_stack(TimeKind::waiting(Reason::Interrupts), &stack[interrupt..], ns),
        }
        self.samples = self.samples.saturating_add(1);
    }

    /// Attributes every stack, and returns a part with its layers, activities and stacks. With
    /// `keeps_startup` false, only the steady run counts. The caller fills in the wall times.
    pub fn finish(self, keeps_startup: bool) -> Part {
        let mut leaves: BTreeMap<(Layer, Time, &str, Option<FrameId>), ByPhase> = BTreeMap::new();
        let mut part = Part { samples: self.samples, ..Part::default() };
        for ((kind, stack), StackId(id)) in &self.stack_ids {
            let [startup, steady] = self.ns_by_stack[*id as usize];
            let ns = [if keeps_startup { startup } else { 0 }, steady];
            let (classes, whole) = (self.classes(stack), ns[0].saturating_add(ns[1]));
            // The stack of a preempted thread ends in the scheduler's frames, which are skipped.
            let first = classes.iter().position(|frame| frame.is_rdma() || !frame.is_kernel);
            let own = &classes[kind.reason.and(first).unwrap_or(0)..];
            let Attribution { layer, reason } = attribute(own, kind.time, &self.map);
            let reason = kind.reason.unwrap_or(reason);
            if whole == 0 || reason == Reason::Idle.name() {
                continue;
            }
            let leaf = stack.first().copied().filter(|_| kind.time != Time::Wait);
            let sums = leaves.entry((layer, kind.time, reason, leaf)).or_default();
            *sums = plus(*sums, ns);
            let activity = classes.iter().rev().find_map(|frame| frame.activity);
            if let Some(line) = activity.filter(|_| kind.time != Time::Outside) {
                let sum = part.activity_ns.entry(self.map.name(line).to_owned()).or_default();
                *sum = sum.saturating_add(whole);
            }
            let frames = stack.iter().rev().copied().collect();
            let (time, layer) = (kind.time, layer.to_string());
            part.stacks.push(Stack { time, layer, ns: whole, frames });
        }
        let layers_of = |ns: &dyn Fn(ByPhase) -> u64| {
            let each = leaves.iter().map(|(&(layer, time, reason, leaf), &split)| {
                let (name, ns) = (leaf.map(|leaf| title(&self.frames[leaf as usize].0)), ns(split));
                let functions = Vec::from_iter(name.map(|name| Share { time, name, ns }));
                LayerTime { functions, ..LayerTime::of(layer, time, reason, ns) }
            });
            profile::sum(each.collect::<Vec<_>>().iter())
        };
        part.layers = layers_of(&|[startup, steady]| startup.saturating_add(steady));
        let phase = |index: usize| {
            Some(profile::Phase { wall_ns: 0, layers: layers_of(&|split| split[index]) })
        };
        if leaves.values().any(|split| split[0] > 0) {
            (part.startup, part.steady) = (phase(0), phase(1));
        }
        part.stacks.sort_by(|a, b| (b.ns, &a.frames, a.time).cmp(&(a.ns, &b.frames, b.time)));
        part.frames = self.frames.into_iter().map(|(frame, _)| frame).collect();
        part
    }
}

/// Names a frame in results and exports, as in `rxe_requester [rdma_rxe]`.
pub(crate) fn title(frame: &profile::Frame) -> String {
    match frame.function.as_str() {
        "" => format!("[{}]", frame.module),
        function => format!("{function} [{}]", frame.module),
    }
}

/// Keeps the `most` heaviest stacks, and only the frames that they use. The other stacks are folded
/// into one without frames for each layer and kind of time, so the totals do not change.
pub fn trim(part: &mut Part, most: usize) {
    let mut rest: BTreeMap<(Time, String), u64> = BTreeMap::new();
    for light in part.stacks.split_off(most.min(part.stacks.len())) {
        let sum = rest.entry((light.time, light.layer)).or_default();
        *sum = sum.saturating_add(light.ns);
    }
    let (all, mut places) = (std::mem::take(&mut part.frames), BTreeMap::new());
    for stack in &mut part.stacks {
        stack.frames.retain(|&frame| (frame as usize) < all.len());
        for frame in &mut stack.frames {
            *frame = *places.entry(*frame).or_insert_with(|| {
                part.frames.push(all[*frame as usize].clone());
                part.frames.len() as u32 - 1
            });
        }
    }
    let folded = |((time, layer), ns)| Stack { time, layer, ns, frames: Vec::new() };
    part.stacks.extend(rest.into_iter().map(folded));
}

#[cfg(test)]
mod tests;
