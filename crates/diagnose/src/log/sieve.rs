//! Picks the lines worth reading out of a long log, at the speed of grep.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::{Anchored, StartKind};

use super::formats::{self, Yields};

/// Up to here every line is read, so that no damage can hide a report. That covers what people
/// paste; what is longer was written by a machine.
const WHOLE_BYTES: u64 = 1 << 20;
const LINES_BEFORE: usize = 3;
const LINES_AFTER: usize = 6;
/// A healthy log can repeat a setting on every line. Past this, a cue for one is passed over.
const SETTING_HITS: u32 = 10_000;
/// The rows of a dump that lost its header.
const ROW_CUES: [&str; 3] = ["00000000 00000000 00000000 00000000", "00000030: ", "[10] "];

struct Cues {
    searcher: DFA,
    is_setting: Vec<bool>,
}

static CUES: LazyLock<Cues> = LazyLock::new(|| {
    let of_formats = formats::ALL.iter().map(|format| {
        (format.shape.cue(), matches!(format.yields, Yields::Setting | Yields::GpuMemory))
    });
    let (cues, is_setting): (Vec<&str>, _) =
        of_formats.chain(ROW_CUES.map(|cue| (cue, false))).unzip();
    let mut builder = DFA::builder();
    builder.ascii_case_insensitive(true).prefilter(false).start_kind(StartKind::Unanchored);
    Cues { searcher: builder.build(cues).expect("the cues are few and short"), is_setting }
});

/// Where each cue ends, in order, and which it is.
///
/// There are too many for a vector search, and an automaton waits on memory at every byte. Walking
/// several parts of the block at once hides that wait.
fn cues_in(block: &[u8]) -> Vec<(usize, usize)> {
    const LANES: usize = 4;
    let searcher = &CUES.searcher;
    let (share, overlap) = (block.len().div_ceil(LANES), searcher.max_pattern_len());
    let length = block.len().min(share + overlap);
    let starts: [usize; LANES] =
        std::array::from_fn(|lane| (lane * share).min(block.len() - length));
    let parts = starts.map(|start| &block[start..start + length]);
    let mut states = [searcher.start_state(Anchored::No).expect("it was built for that"); LANES];
    let mut hits = Vec::new();
    for at in 0..length {
        for ((state, part), start) in states.iter_mut().zip(parts).zip(starts) {
            *state = searcher.next_state(Anchored::No, *state, part[at]);
            if searcher.is_match(*state) {
                hits.push((start + at, searcher.match_pattern(*state, 0).as_usize()));
            }
        }
    }
    hits.sort_unstable();
    hits.dedup();
    hits
}

pub(super) struct Prefilter {
    bytes: u64,
    /// Line breaks so far.
    breaks: u64,
    ends_in_break: bool,
    hits: Vec<u32>,
    /// The last block ended inside a stretch.
    runs_on: bool,
}

impl Prefilter {
    pub fn new() -> Self {
        let hits = vec![0; CUES.is_setting.len()];
        Self { bytes: 0, breaks: 0, ends_in_break: true, hits, runs_on: false }
    }

    pub fn lines(&self) -> u64 {
        self.breaks + u64::from(!self.ends_in_break)
    }

    /// Calls `read` with each stretch worth reading, and the number of its first line.
    pub fn sift(&mut self, block: &[u8], mut read: impl FnMut(u64, &[u8])) {
        let stretches = match self.bytes < WHOLE_BYTES {
            true => std::iter::once(0..block.len()).collect(),
            false => self.stretches(block),
        };
        self.runs_on = stretches.last().is_some_and(|last| last.end == block.len());
        let mut counted = 0;
        for stretch in stretches {
            self.breaks += count_breaks(&block[counted..stretch.start]);
            counted = stretch.start;
            read(self.breaks + 1, &block[stretch]);
        }
        self.breaks += count_breaks(&block[counted..]);
        self.bytes += block.len() as u64;
        self.ends_in_break = block.ends_with(b"\n");
    }

    fn stretches(&mut self, block: &[u8]) -> Vec<Range<usize>> {
        let mut stretches: Vec<Range<usize>> = Vec::new();
        stretches.extend(self.runs_on.then(|| 0..after(block, 0, LINES_AFTER)));
        let mut from = 0;
        for (at, cue) in cues_in(block) {
            self.hits[cue] = self.hits[cue].saturating_add(1);
            let is_setting = CUES.is_setting[cue];
            if at < from || (is_setting && self.hits[cue] > SETTING_HITS) {
                continue;
            }
            from = if is_setting { at } else { after(block, at, 0) };
            let above = if is_setting { 0 } else { LINES_BEFORE };
            let before = memchr::memrchr_iter(b'\n', &block[..at]).nth(above);
            let stretch = before.map_or(0, |found| found + 1)
                ..after(block, at, if is_setting { 1 } else { LINES_AFTER });
            match stretches.last_mut() {
                Some(last) if last.end >= stretch.start => last.end = last.end.max(stretch.end),
                _ => stretches.push(stretch),
            }
        }
        stretches
    }
}

/// The end of the line that lies `lines` below the one at `at`.
fn after(block: &[u8], at: usize, lines: usize) -> usize {
    let found = memchr::memchr_iter(b'\n', &block[at..]).nth(lines);
    found.map_or(block.len(), |offset| at + offset + 1)
}

fn count_breaks(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

#[cfg(test)]
mod tests {
    use super::Prefilter;

    /// Reading closely is dozens of times slower, so one careless cue would slow most logs.
    #[test]
    fn what_any_program_prints_is_passed_over() {
        for line in [
            "WARNING loader: failed to read shard 7, will try again",
            "WARNING: Failed to open \"cache.bin\": No such file or directory",
            "fetch(shard 7) failed on try 2",
            "ERROR: request failed with status 503, message: timed out",
            "step 41 | loss 2.3301 | no error | 0 failed | completed in 1.2 s",
            "Error: connection to the database failed (code 7); call returned -1",
            "gpu1:4000:5000 [0] NCCL INFO AllReduce: opCount 1f count 4096 datatype 7",
        ] {
            assert!(Prefilter::new().stretches(line.as_bytes()).is_empty(), "{line}");
        }
        assert_eq!(Prefilter::new().stretches(b"IND2Connector::Connect failed c00000b5").len(), 1);
    }
}
