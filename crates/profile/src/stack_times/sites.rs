//! Adds up time by the program's own code: its communication calls, and its other functions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use model::profile::{FunctionTime, Layer, Site, SiteLayer};

use super::table::{FrameEntry, FrameId, StackTable, outermost_call, programs_frame};
use super::title;
use crate::layers::FrameClass;
use crate::source_names::{public_call, without_copy_suffix};

/// A result keeps this many of a part's heaviest call sites.
const MOST_SITES: usize = 200;
const MOST_FUNCTIONS: usize = 20;

/// The call, its caller, and the caller's file and line.
type SiteKey = (String, String, Option<String>, Option<u32>);

#[derive(Default)]
pub(super) struct SiteTimes {
    sites: BTreeMap<SiteKey, BTreeMap<Layer, u64>>,
    functions: BTreeMap<String, u64>,
    /// The time in calls whose stack ends before it reaches the program.
    pub cut_off_ns: u64,
    /// The time in calls whose caller has no source line, by the caller's module.
    pub without_lines_ns: BTreeMap<String, u64>,
}

fn add(sum: &mut u64, ns: u64) {
    *sum = sum.saturating_add(ns);
}

/// A function's name in the source, or else its address and module.
fn function_name(entry: &FrameEntry) -> String {
    match entry.place.as_ref().and_then(|place| place.function.clone()) {
        Some(name) => name,
        None if entry.class.is_named => without_copy_suffix(&entry.frame.function).to_owned(),
        None => title(&entry.frame),
    }
}

impl SiteTimes {
    /// `layer` is the one that the stack's time is attributed to.
    pub fn add(
        &mut self,
        table: &StackTable,
        (stack, classes): (&[FrameId], &[FrameClass]),
        layer: Layer,
        ns: u64,
    ) {
        let entry = |at: usize| &table.frames[stack[at] as usize];
        let caller = programs_frame(classes).map(entry);
        let Some(at) = outermost_call(classes) else {
            if let Some(own) = caller.filter(|_| !layer.is_rdma()) {
                add(self.functions.entry(function_name(own)).or_default(), ns);
            }
            return;
        };
        let (called, place) = (entry(at), caller.and_then(|it| it.place.as_deref()));
        let in_source = place.and_then(|it| it.call.clone());
        let is_cut_off = at + 1 == stack.len();
        add(&mut self.cut_off_ns, if is_cut_off { ns } else { 0 });
        let call = match in_source.or_else(|| public_call(&called.frame.function)) {
            Some(call) if caller.is_some() || is_cut_off => call,
            // A thread that a library started has no call site, and our `dlsym` is no such call.
            _ if caller.is_none() || called.class.layer == Some(Layer::Profiler) => return,
            _ if called.class.is_named => called.frame.function.clone(),
            _ => format!("[{}]", called.frame.module),
        };
        let (file, line) = place.map_or((None, None), |it| (it.file.clone(), it.line));
        if let Some(caller) = caller.filter(|_| line.is_none()) {
            add(self.without_lines_ns.entry(caller.frame.module.clone()).or_default(), ns);
        }
        let key = (call, caller.map(function_name).unwrap_or_default(), file, line);
        add(self.sites.entry(key).or_default().entry(layer).or_default(), ns);
    }

    /// The heaviest of each, largest first.
    pub fn heaviest(self) -> (Vec<Site>, Vec<FunctionTime>) {
        let site = |((call, caller, file, line), layers): (SiteKey, BTreeMap<Layer, u64>)| {
            let ns = super::total(layers.values().copied());
            let layers =
                layers.into_iter().map(|(layer, ns)| SiteLayer { name: layer.to_string(), ns });
            let layers = layers.sorted_by_key(|it| Reverse(it.ns)).collect();
            Site { call, caller, file, line, rank: None, ns, layers }
        };
        let sites = self.sites.into_iter().map(site).sorted_by_key(|it| Reverse(it.ns));
        let functions = self.functions.into_iter().map(|(name, ns)| FunctionTime { name, ns });
        let functions = functions.sorted_by_key(|it| Reverse(it.ns));
        (sites.take(MOST_SITES).collect(), functions.take(MOST_FUNCTIONS).collect())
    }
}
