//! The lines that come from one of ssh's pipes, in bounded memory.

use std::collections::VecDeque;
use std::io::Read;

/// Of a longer line the end is kept, which is where an announcement would be.
const LINE_BYTES: usize = 4096;
/// Enough for ssh's advice on a changed host key.
const LAST_LINES: usize = 6;

#[derive(Default)]
pub(super) struct Transcript {
    unfinished: VecDeque<u8>,
    last: VecDeque<String>,
}

impl Transcript {
    /// The lines that have become whole, from a pipe that does not block. A flood is taken in parts.
    pub fn read(&mut self, pipe: impl Read) -> Vec<String> {
        let mut bytes = Vec::new();
        // What came ahead of an error is kept, and the usual error is that there is no more yet.
        let _ = pipe.take(1 << 20).read_to_end(&mut bytes);
        bytes.into_iter().filter_map(|byte| self.push(byte)).collect()
    }

    fn push(&mut self, byte: u8) -> Option<String> {
        if byte != b'\n' {
            self.unfinished.drain(..usize::from(self.unfinished.len() == LINE_BYTES));
            self.unfinished.push_back(byte);
            return None;
        }
        let line = Vec::from(std::mem::take(&mut self.unfinished));
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        if line.is_empty() {
            return None;
        }
        self.last.drain(..usize::from(self.last.len() == LAST_LINES));
        self.last.push_back(line.clone());
        Some(line)
    }

    pub fn last_lines(&self) -> impl Iterator<Item = &str> {
        self.last.iter().map(String::as_str)
    }

    /// With any line that was left unfinished.
    pub fn last_words(&mut self) -> Vec<String> {
        self.push(b'\n');
        self.last_lines().map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_endless_line_keeps_its_end() {
        let lines = Transcript::default().read(format!("{}end\n", "x".repeat(99_999)).as_bytes());
        assert!(matches!(&lines[..], [only] if only.len() == LINE_BYTES && only.ends_with("end")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_do_not_depend_on_how_the_bytes_come(text in "(.{0,9}\r?\n?){0,12}", step in 1..9usize) {
            let mut transcript = Transcript::default();
            let lines: Vec<_> =
                text.as_bytes().chunks(step).flat_map(|bytes| transcript.read(bytes)).collect();
            let all: Vec<_> = text.lines().map(str::trim).filter(|it| !it.is_empty()).collect();
            prop_assert!(all.len() - lines.len() <= 1);
            prop_assert_eq!(&lines[..], &all[..lines.len()]);
            prop_assert_eq!(transcript.last_words(), &all[all.len().saturating_sub(LAST_LINES)..]);
        }
    }
}
