//! Finds the phases of a run: the stretches in which its layers' shares stay much the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Part;
use super::names::{Layer, Time};
use super::timeline::timeline_offsets;

/// The run is cut into at most this many columns, and a phase is a range of them.
const MOST_COLUMNS: usize = 256;
/// A shorter stretch has too few samples to tell its shares from chance.
const SHORTEST_NS: f64 = 150e6;
/// More phases than this are the turns of a loop, and are shown as one.
const MOST_PHASES: usize = 10;
/// How much of the squared error a new phase must remove, for each column of the run. It allows a
/// wholly different phase of 2% of the run, or two halves whose shares differ by 20 points.
const LEAST_GAIN: f64 = 0.02;

/// A stretch of the run, for all ranks together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct TimedPhase {
    /// When it began, from the start of the earliest recording.
    pub start_ns: u64,
    /// When the next one begins.
    pub end_ns: u64,
    /// The layers that have any time in it, from the top of the stack down.
    pub layers: Vec<PhaseLayer>,
}

/// One layer's time within a phase, summed over all threads and ranks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PhaseLayer {
    /// The layer.
    pub name: String,
    /// `cpu_ns` and `wait_ns` together.
    pub ns: u64,
    /// The program's threads were running.
    pub cpu_ns: u64,
    /// The program's threads were blocked, or had no CPU.
    pub wait_ns: u64,
    /// Kernel workers and interrupts were running.
    pub outside_ns: u64,
}

/// For each layer, the nanoseconds of each kind of time in each column.
type Columns<'a> = BTreeMap<(usize, &'a str), [Vec<f64>; 3]>;

pub(super) fn find(parts: &[Part]) -> Vec<TimedPhase> {
    let timed: Vec<_> = parts.iter().filter_map(|it| Some((it, it.timeline.as_ref()?))).collect();
    let offsets = timeline_offsets(&Vec::from_iter(timed.iter().map(|(_, timeline)| *timeline)));
    let ends = timed.iter().zip(&offsets).map(|((part, timeline), offset_ns)| {
        offset_ns.saturating_add(timeline.length_ns().min(part.wall_ns))
    });
    let end_ns = ends.max().unwrap_or(0);
    let longest_step_ns = timed.iter().map(|(_, it)| it.step_ns).max().unwrap_or(0);
    if end_ns == 0 {
        return Vec::new();
    }
    // Whole steps, so that a lone timeline's are not smeared over two columns.
    let steps = end_ns.div_ceil(longest_step_ns);
    let column_ns = longest_step_ns.saturating_mul(steps.div_ceil(MOST_COLUMNS as u64));
    let count = end_ns.div_ceil(column_ns) as usize;
    let mut columns = Columns::new();
    for ((_, timeline), &offset_ns) in timed.iter().zip(&offsets) {
        for track in &timeline.tracks {
            let key = (Layer::order(&track.layer), track.layer.as_str());
            let kinds = columns.entry(key).or_insert_with(|| [(); 3].map(|()| vec![0.0; count]));
            timeline.spread(track, offset_ns, column_ns as f64, &mut kinds[track.time as usize]);
        }
    }
    let edges = edges(&shares(&columns, count), (SHORTEST_NS / column_ns as f64).ceil() as usize);
    let phase = |pair: &[usize]| {
        let layer = |((_, name), kinds): (&(usize, &str), &[Vec<f64>; 3])| {
            let sum = |time: Time| kinds[time as usize][pair[0]..pair[1]].iter().sum::<f64>();
            let [cpu_ns, wait_ns, outside_ns] =
                [Time::Cpu, Time::Wait, Time::Outside].map(|time| sum(time).round() as u64);
            let ns = cpu_ns.saturating_add(wait_ns);
            PhaseLayer { name: (*name).to_owned(), ns, cpu_ns, wait_ns, outside_ns }
        };
        let layers =
            columns.iter().map(layer).filter(|it| it.ns > 0 || it.outside_ns > 0).collect();
        let at = |edge: usize| column_ns.saturating_mul(edge as u64).min(end_ns);
        TimedPhase { start_ns: at(pair[0]), end_ns: at(pair[1]), layers }
    };
    edges.windows(2).map(phase).collect()
}

/// For each column, each layer's share of the threads' time.
fn shares(columns: &Columns<'_>, count: usize) -> Vec<Vec<f64>> {
    let of_column = |at: usize| {
        let known = columns.values().take(Layer::ALL.len());
        let times: Vec<f64> = known.map(|[cpu, wait, _]| cpu[at] + wait[at]).collect();
        let all = times.iter().sum::<f64>().max(1.0);
        times.into_iter().map(|ns| ns / all).collect()
    };
    (0..count).map(of_column).collect()
}

/// The columns at which phases begin, and the number of columns. It is the division with the least
/// squared error, where each phase costs a penalty and has at least `shortest` columns.
fn edges(shares: &[Vec<f64>], shortest: usize) -> Vec<usize> {
    let count = shares.len();
    let mut sums = vec![vec![0.0; shares.first().map_or(0, Vec::len)]];
    for column in shares {
        sums.push(sums[sums.len() - 1].iter().zip(column).map(|(a, b)| a + b).collect());
    }
    // The squared error of a range is a constant less this, so the largest total is the best.
    let fit = |start: usize, end: usize| {
        let squares = sums[end].iter().zip(&sums[start]).map(|(a, b)| (a - b).powi(2));
        squares.sum::<f64>() / (end - start) as f64
    };
    let mut penalty = LEAST_GAIN * count as f64;
    loop {
        // For the first so many columns: the best score, and where the last phase begins.
        let mut best = vec![(0.0, 0)];
        for end in 1..=count {
            let starts = (shortest..=end.saturating_sub(shortest)).chain([0]);
            let scores = starts.map(|start| (best[start].0 + fit(start, end) - penalty, start));
            best.push(scores.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default());
        }
        let earlier = |&edge: &usize| (edge > 0).then(|| best[edge].1);
        let mut edges: Vec<usize> = std::iter::successors(Some(count), earlier).collect();
        if edges.len() <= MOST_PHASES + 1 {
            edges.reverse();
            return edges;
        }
        penalty *= 2.0;
    }
}

#[cfg(test)]
mod tests {
    use super::super::timeline::{Timeline, Track};
    use super::*;

    const STEP_NS: u64 = 100_000_000;

    /// A rank that computes for these tenths of each step, and communicates for the rest.
    fn rank(start_unix_us: u64, computing: impl IntoIterator<Item = u64>) -> Part {
        let own: Vec<u64> = computing.into_iter().map(|tenths| tenths * STEP_NS / 10).collect();
        let (wall_ns, rest) = (own.len() as u64 * STEP_NS, own.iter().map(|ns| STEP_NS - ns));
        let track = |layer: Layer, ns| Track { layer: layer.to_string(), time: Time::Cpu, ns };
        let tracks = vec![track(Layer::Middleware, rest.collect()), track(Layer::Application, own)];
        let timeline = Timeline { start_unix_us: Some(start_unix_us), step_ns: STEP_NS, tracks };
        Part { wall_ns, timeline: Some(timeline), ..Part::default() }
    }

    fn ends(parts: &[Part]) -> Vec<u64> {
        find(parts).iter().map(|phase| phase.end_ns / STEP_NS).collect()
    }

    #[test]
    fn a_change_of_shares_begins_a_phase_and_noise_or_a_loop_does_not() {
        let changing = |step: u64| if (30..50).contains(&step) { step % 2 } else { 8 + step % 3 };
        let parts = [rank(0, (0..100).map(changing))];
        assert_eq!(ends(&parts), [30, 50, 100]);
        let layers = &find(&parts)[1].layers;
        assert_eq!(
            (&*layers[0].name, layers[0].ns, layers[1].ns),
            ("application", STEP_NS, 19 * STEP_NS)
        );
        assert_eq!(ends(&[rank(0, (0..100).map(|step| 3 + step * 7 % 5))]), [100]);
        assert_eq!(ends(&[rank(0, (0..200).map(|step| step / 5 % 2 * 10))]), [200]);
    }

    #[test]
    fn ranks_are_lined_up_by_their_clocks_unless_those_disagree() {
        let first = || rank(5_000_000, [[10; 20], [0; 20]].concat());
        let later = |us| rank(us, [&[10; 10][..], &[0; 20]].concat());
        assert_eq!(ends(&[first(), later(6_000_000)]), [20, 40]);
        assert_eq!(ends(&[first(), later(3_600_000_000)]), [10, 20, 40]);
    }
}
