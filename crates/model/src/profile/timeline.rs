//! A recording's layers over time.

use serde::{Deserialize, Serialize};

use super::names::Time;
use super::stacks::on_one_line;

/// The run in steps of equal length, from the start of the recording.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Timeline {
    /// When the recording began, in microseconds since 1970 on its host's clock. Null for an import.
    pub start_unix_us: Option<u64>,
    /// The length of a step.
    pub step_ns: u64,
    /// One for each layer and kind of time that occurs.
    pub tracks: Vec<Track>,
}

/// One layer's time of one kind, step by step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Track {
    /// The layer.
    pub layer: String,
    /// The kind of time.
    pub time: Time,
    /// The nanoseconds in each step, summed over all threads.
    #[serde(serialize_with = "on_one_line")]
    pub ns: Vec<u64>,
}

impl Timeline {
    /// How many steps it has.
    pub fn steps(&self) -> usize {
        self.tracks.iter().map(|track| track.ns.len()).max().unwrap_or(0)
    }

    /// The length of all steps together.
    pub fn length_ns(&self) -> u64 {
        self.step_ns.saturating_mul(self.steps() as u64)
    }

    /// Adds `track` to `columns`, which are `column_ns` long each. The timeline begins `offset_ns`
    /// after the first column does. A step that lies in several columns is divided among them.
    pub fn spread(&self, track: &Track, offset_ns: u64, column_ns: f64, columns: &mut [f64]) {
        let width = self.step_ns as f64 / column_ns;
        for (step, &ns) in track.ns.iter().enumerate().filter(|(_, ns)| **ns > 0 && width > 0.0) {
            let start = offset_ns as f64 / column_ns + step as f64 * width;
            let last = ((start + width).ceil() as usize).min(columns.len());
            for (at, column) in columns[..last].iter_mut().enumerate().skip(start as usize) {
                let overlap = (start + width).min(at as f64 + 1.0) - start.max(at as f64);
                *column += ns as f64 * overlap.max(0.0) / width;
            }
        }
    }
}

/// How long after the earliest one each timeline begins.
///
/// The ranks of one job all run at the same time. If the hosts' clocks say otherwise, they cannot be
/// compared, and every timeline is taken to begin at 0.
pub fn timeline_offsets(timelines: &[&Timeline]) -> Vec<u64> {
    let first_us = timelines.iter().filter_map(|it| it.start_unix_us).min().unwrap_or(0);
    let offset =
        |it: &&Timeline| it.start_unix_us.map_or(0, |us| (us - first_us).saturating_mul(1000));
    let offsets: Vec<u64> = timelines.iter().map(offset).collect();
    let longest_ns = timelines.iter().map(|it| it.length_ns()).max().unwrap_or(0);
    if offsets.iter().all(|&ns| ns < longest_ns) { offsets } else { vec![0; timelines.len()] }
}
