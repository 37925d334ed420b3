//! Picks the lines of a long log that are worth reading closely, at about the speed of grep.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::{Anchored, StartKind};

const LINES_BEFORE: usize = 3;
const LINES_AFTER: usize = 6;
/// A healthy log can repeat a setting on every line. After this many hits, its phrase is ignored.
const SETTING_HITS: u32 = 10_000;
/// These find the rows of a dump that lost its header.
const ROW_PHRASES: [&str; 3] = ["00000000 00000000 00000000 00000000", "00000030: ", "[10] "];

/// One phrase of each known message. A line with none of them is not read closely.
pub(crate) struct KeyPhrases {
    /// Each phrase, and whether only settings have it.
    phrases: Vec<(String, bool)>,
    /// Building it takes milliseconds, and only long logs need it.
    searcher: OnceLock<DFA>,
}

impl KeyPhrases {
    /// Takes each phrase with whether its message is a setting.
    pub fn new<'a>(phrases: impl Iterator<Item = (&'a str, bool)>) -> Self {
        let mut unique = BTreeMap::new();
        for (phrase, is_setting) in phrases.chain(ROW_PHRASES.map(|phrase| (phrase, false))) {
            *unique.entry(phrase.to_ascii_lowercase()).or_insert(true) &= is_setting;
        }
        Self { phrases: unique.into_iter().collect(), searcher: OnceLock::new() }
    }

    fn searcher(&self) -> &DFA {
        self.searcher.get_or_init(|| {
            log::debug!("past the first MiB, only the lines near a key phrase are read closely");
            let mut builder = DFA::builder();
            builder.ascii_case_insensitive(true).prefilter(false).start_kind(StartKind::Unanchored);
            let phrases = self.phrases.iter().map(|(phrase, _)| phrase);
            builder.build(phrases).expect("only gigabytes of phrases are too many")
        })
    }
}

/// Gives the place where each phrase ends, in order, with the index of the phrase.
///
/// There are too many phrases for a vector search, and an automaton waits for memory at every byte.
/// Walking through several parts of the block at once hides that wait.
fn find_phrases(searcher: &DFA, block: &[u8]) -> Vec<(usize, usize)> {
    const LANES: usize = 4;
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

pub(crate) struct Prefilter<'a> {
    keys: &'a KeyPhrases,
    /// How many more bytes are read closely, before the filter starts.
    unfiltered: u64,
    /// How many line breaks have been seen.
    breaks: u64,
    ends_in_break: bool,
    /// How often each phrase has been found.
    hits: Vec<u32>,
    /// The last block ended inside a stretch, so the next one starts with the rest of it.
    is_in_stretch: bool,
}

impl<'a> Prefilter<'a> {
    pub fn new(keys: &'a KeyPhrases, unfiltered: u64) -> Self {
        let hits = vec![0; keys.phrases.len()];
        Self { keys, unfiltered, breaks: 0, ends_in_break: true, hits, is_in_stretch: false }
    }

    /// How many lines have been seen.
    pub fn lines(&self) -> u64 {
        self.breaks + u64::from(!self.ends_in_break)
    }

    /// Calls `read` with each stretch worth reading, and the number of its first line.
    pub fn select(&mut self, block: &[u8], mut read: impl FnMut(u64, &[u8])) {
        let stretches = match self.unfiltered > 0 {
            true => std::iter::once(0..block.len()).collect(),
            false => self.stretches(block),
        };
        self.is_in_stretch = stretches.last().is_some_and(|last| last.end == block.len());
        let mut counted = 0;
        for stretch in stretches {
            self.breaks += count_breaks(&block[counted..stretch.start]);
            counted = stretch.start;
            read(self.breaks + 1, &block[stretch]);
        }
        self.breaks += count_breaks(&block[counted..]);
        self.unfiltered = self.unfiltered.saturating_sub(block.len() as u64);
        self.ends_in_break = block.ends_with(b"\n");
    }

    fn stretches(&mut self, block: &[u8]) -> Vec<Range<usize>> {
        let mut stretches: Vec<Range<usize>> = Vec::new();
        stretches.extend(self.is_in_stretch.then(|| 0..after(block, 0, LINES_AFTER)));
        let mut from = 0;
        for (at, phrase) in find_phrases(self.keys.searcher(), block) {
            self.hits[phrase] = self.hits[phrase].saturating_add(1);
            let is_setting = self.keys.phrases[phrase].1;
            if at < from || (is_setting && self.hits[phrase] > SETTING_HITS) {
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
    use crate::tests::FORMATS;

    /// Reading closely is dozens of times slower, so one common key phrase would slow most logs.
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
            assert!(
                Prefilter::new(&FORMATS.key_phrases, 0).stretches(line.as_bytes()).is_empty(),
                "{line}"
            );
        }
        assert_eq!(
            Prefilter::new(&FORMATS.key_phrases, 0)
                .stretches(b"IND2Connector::Connect failed c00000b5")
                .len(),
            1
        );
    }
}
