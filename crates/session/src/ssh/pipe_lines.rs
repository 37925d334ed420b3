//! Splits the output of one of ssh's pipes into lines, and keeps the last few in bounded memory.

use std::collections::VecDeque;
use std::io::Read;

/// A longer line loses its start, since an announcement would be at its end.
const LINE_BYTES: usize = 4096;
/// How many lines are kept. It is enough for ssh's advice on a changed host key.
const LAST_LINES: usize = 6;

#[derive(Default)]
pub(super) struct PipeLines {
    unfinished: VecDeque<u8>,
    last: VecDeque<String>,
}

impl PipeLines {
    /// Reads up to 1 MiB from a pipe that does not block, and returns the lines that are now complete.
    pub fn read(&mut self, pipe: impl Read) -> Vec<String> {
        let mut bytes = Vec::new();
        // The usual error only says that there is no more yet. The bytes before it are kept.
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

    /// Returns the last lines, including one that has no newline yet.
    pub fn finish(&mut self) -> Vec<String> {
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
        let lines = PipeLines::default().read(format!("{}end\n", "x".repeat(99_999)).as_bytes());
        assert!(matches!(&lines[..], [only] if only.len() == LINE_BYTES && only.ends_with("end")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_do_not_depend_on_how_the_bytes_come(text in "(.{0,9}\r?\n?){0,12}", step in 1..9usize) {
            let mut pipe_lines = PipeLines::default();
            let lines: Vec<_> =
                text.as_bytes().chunks(step).flat_map(|bytes| pipe_lines.read(bytes)).collect();
            let all: Vec<_> = text.lines().map(str::trim).filter(|it| !it.is_empty()).collect();
            prop_assert!(all.len() - lines.len() <= 1);
            prop_assert_eq!(&lines[..], &all[..lines.len()]);
            prop_assert_eq!(pipe_lines.finish(), &all[all.len().saturating_sub(LAST_LINES)..]);
        }
    }
}
