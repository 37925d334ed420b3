//! Reads logs as a stream.
//!
//! `decode` makes blocks of lines, `sieve` picks those that matter, `repair` and `passage` undo the
//! damage, `reports` and `rows` find what `formats` describes, `file` joins a failure to its echoes
//! and settings, `tally` folds repeats, and `verdict` asks the rules.

mod decode;
mod fields;
mod file;
mod formats;
mod origin;
mod passage;
mod repair;
mod reports;
mod rows;
mod sieve;
mod sighting;
mod tally;
mod template;
mod verdict;
mod vocabulary;

use std::io::{self, Read};

use model::Finding;
use model::explain::{Explanation, LogFile};

/// Give it the logs of one job, in any order.
#[derive(Default)]
pub struct LogReader {
    tally: tally::Tally,
}

impl LogReader {
    /// Fails only if nothing at all could be read. A later error becomes a finding.
    pub fn read(&mut self, name: &str, input: impl Read) -> io::Result<()> {
        let index = self.tally.explanation.files.len();
        self.tally.explanation.files.push(LogFile { name: name.to_owned(), ..LogFile::default() });
        let mut blocks = decode::Blocks::new(input);
        let mut sieve = sieve::Prefilter::new();
        let mut file = file::File::new(index, &mut self.tally);
        while let Some(block) = blocks.next() {
            sieve.sift(block, |first_line, stretch| {
                file.read(&passage::Passage::new(repair::lines(first_line, stretch)));
            });
        }
        file.finish();
        let entry = &mut self.tally.explanation.files[index];
        entry.lines = sieve.lines();
        match blocks.error {
            Some(error) if entry.lines == 0 => return Err(error),
            error => entry.cut_short = error.map(|error| error.to_string()),
        }
        Ok(())
    }

    pub fn finish(self) -> (Explanation, Vec<Finding>) {
        let findings = verdict::findings(&self.tally);
        (self.tally.explanation, findings)
    }
}

#[cfg(test)]
mod tests;
