//! Opens the logs that `explain` is given, and makes the report.

use std::io::{self, BufRead, BufReader, Read};

pub use diagnose::Code;
use diagnose::LogReader;
use flate2::bufread::MultiGzDecoder;
use model::Report;
use model::explain::Explanation;

/// Standard input this short may be a code and not a log.
const LONGEST_CODE: usize = 80;

/// Ways to pack a log that are not read, by their first bytes, with the command that unpacks each.
const OTHER_PACKINGS: [(&[u8], &str); 4] = [
    (b"\xfd7zXZ\0", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "zstdcat"),
    (b"BZh91AY", "bzcat"),
    (b"PK\x03\x04", "unzip -p"),
];

#[derive(Default)]
pub struct Explainer {
    logs: LogReader,
    codes: Vec<Code>,
}

impl Explainer {
    pub fn codes(&mut self, codes: impl IntoIterator<Item = Code>) {
        self.codes.extend(codes);
    }

    /// As `log`, unless all that was typed is a code.
    pub fn typed(&mut self, name: &str, mut input: impl Read) -> io::Result<()> {
        let mut start = Vec::new();
        input.by_ref().take(LONGEST_CODE as u64).read_to_end(&mut start)?;
        let whole = str::from_utf8(&start).ok().filter(|_| start.len() < LONGEST_CODE);
        match whole.and_then(Code::parse) {
            Some(codes) => self.codes(codes),
            // A terminal would wait for a second end of input.
            None if start.len() < LONGEST_CODE => self.log(name, start.as_slice())?,
            None => self.log(name, start.chain(input))?,
        }
        Ok(())
    }

    pub fn log(&mut self, name: &str, input: impl Read) -> io::Result<()> {
        let mut input = BufReader::new(input);
        let start = input.fill_buf()?;
        if let Some((_, tool)) = OTHER_PACKINGS.iter().find(|(magic, _)| start.starts_with(magic)) {
            let advice = format!("only gzip is unpacked; try: {tool} FILE | rdmalens explain");
            return Err(io::Error::other(advice));
        }
        match start {
            [0x1f, 0x8b, ..] => self.logs.read(name, MultiGzDecoder::new(input)),
            [] => self.logs.read(name, io::empty()),
            _ => self.logs.read(name, input),
        }
    }

    /// `ok` says that the logs were read, whatever they hold.
    pub fn finish(self) -> Report {
        let (explanation, mut findings): (Explanation, _) = self.logs.finish();
        findings.splice(..0, diagnose::explain_codes(&self.codes));
        let partial = explanation.files.iter().any(|file| file.cut_short.is_some());
        Report { ok: true, partial, findings, explain: Some(explanation), ..Report::default() }
    }
}
