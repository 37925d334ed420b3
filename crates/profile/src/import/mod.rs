//! Imports profiles that other tools recorded. There is one module for each format.

mod arguments;
mod choice;
mod etl;
mod firefox;
mod flame_graph;
mod folded;
mod kernel_trace;
mod perf_data;
mod perf_script;
mod source;
mod xperf;

use std::io::{self, BufRead, Read, Seek};

use input::lossy_without_colours;
use model::profile::{Part, Time};
use model::recording::{Recording, RecordingProblem};
use source::TraceFile;

use crate::request::ProfileSettings;
use crate::stack_times::StackTimes;

/// A longer line is read in pieces. A folded stack of a thousand C++ frames fits in this.
const LONGEST_LINE: u64 = 1 << 20;

struct Imported {
    part: Part,
    /// Why only some of the file was read.
    cut_short: Option<String>,
}

/// Reads a text format one line at a time.
trait LineReader {
    /// Takes the next line, without its line end, and adds any stack that it completes to `times`.
    /// Returns false if the line does not belong to the format.
    fn line(&mut self, line: &str, times: &mut StackTimes) -> bool;
    /// Adds the stack that is still open, if there is one. It is called once, after the last line.
    fn finish(&mut self, times: &mut StackTimes) -> TextFacts;
}

/// What a text file says apart from its stacks.
#[derive(Default)]
struct TextFacts {
    wall_ns: u64,
    /// It is 0 if the file gives counts and no times.
    sample_ns: u64,
    ends_in_mid_stack: bool,
    /// The event that was sampled, if it is one that does not measure time, such as page faults.
    not_of_time: Option<String>,
}

/// How many lines could not be parsed, and the number of the first.
#[derive(Default)]
struct DamagedLines {
    lines: u64,
    first: u64,
}

impl DamagedLines {
    fn note(&mut self, line: u64) {
        self.first = if self.lines == 0 { line } else { self.first };
        self.lines += 1;
    }

    fn describe(&self) -> Option<String> {
        let Self { lines, first } = self;
        Some(match lines {
            0 => return None,
            1 => format!("line {first} is cut short or damaged, and was left out"),
            _ => format!("{lines} lines are damaged and were left out, from line {first} on"),
        })
    }
}

/// Imports what another profiler recorded. The format is recognised from the start of `file`, which
/// the result and errors call `name`.
pub fn import_file(
    name: &str,
    file: impl Read + Seek,
    settings: ProfileSettings,
) -> io::Result<Recording> {
    let Imported { part, cut_short } = read(name, file, settings)?;
    let cut_short = cut_short.map(|why| RecordingProblem::CutShort { file: name.to_owned(), why });
    Ok(Recording { parts: vec![part], ports: Vec::new(), problems: Vec::from_iter(cut_short) })
}

fn read(name: &str, file: impl Read + Seek, settings: ProfileSettings) -> io::Result<Imported> {
    let mut source = TraceFile::new(file)?;
    let first_bytes = source.first_bytes();
    let first_lines = String::from_utf8_lossy(&first_bytes);
    let mut imported = if source.start.is_empty() {
        return Err(io::Error::other("it is empty"));
    } else if etl::is_start(&source.start) || etl::is_start(&first_bytes) {
        log::debug!("{name} is read as an ETW trace");
        etl::read(source, settings)?
    } else if name.to_ascii_lowercase().ends_with(".etl") && source.start.contains(&0) {
        return Err(io::Error::other("it does not begin with the header of an ETW trace"));
    } else if xperf::is_start(&first_lines) {
        log::debug!("{name} has the header of xperf's text");
        xperf::read(&mut source, settings)?
    } else if firefox::is_start(&first_lines) {
        log::debug!("{name} is JSON, so it is read as a Firefox profile");
        firefox::read(source.text()?, settings)?
    } else if firefox::is_start(&lossy_without_colours(first_lines.as_bytes())) {
        return Err(io::Error::other("its JSON holds colour codes; save it again without them"));
    } else if settings.process.is_some() {
        return Err(io::Error::other("--process is for Windows' traces and for Firefox profiles"));
    } else if flame_graph::is_start(&first_lines) {
        log::debug!("{name} is SVG, so it is read as a flame graph");
        read_text(flame_graph::as_folded(source.text()?)?.as_bytes(), settings)?
    } else if source.start.starts_with(perf_data::MAGIC) {
        log::debug!("{name} begins as perf.data does");
        perf_data::read(source.file, &source.start, settings)?
    } else if first_bytes.starts_with(perf_data::MAGIC) {
        return Err(io::Error::other("it is a compressed perf.data: unpack it first"));
    } else {
        log::debug!("{name} is read as the text of perf script, or as folded stacks");
        read_text(source.text()?, settings)?
    };
    let part = &mut imported.part;
    if part.layers.is_empty() {
        let why = imported.cut_short.unwrap_or_else(|| "it holds no samples".into());
        return Err(io::Error::other(why));
    }
    let has = |time| part.layers.iter().any(|layer| layer.ns(time) > 0);
    (part.has_waits, part.has_outside) =
        (part.has_waits || has(Time::Wait), part.has_outside || has(Time::Outside));
    part.subject += if part.subject.is_empty() { "" } else { ", in " };
    part.subject += name;
    Ok(imported)
}

fn read_text(mut input: impl BufRead, settings: ProfileSettings) -> io::Result<Imported> {
    let ProfileSettings { map, sample_ns, keeps_arguments, .. } = settings;
    let (mut times, mut reader) = (StackTimes::new(map), None::<Box<dyn LineReader>>);
    let (mut bytes, mut number, mut damage, mut ends_in_break) =
        (Vec::new(), 0, DamagedLines::default(), true);
    // A stack of one frame could be any text, so it is held until another line shows the format.
    let (mut lone_frames, mut sound) = (Vec::<String>::new(), 0u64);
    while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
        number += 1;
        ends_in_break = bytes.ends_with(b"\n");
        let text = lossy_without_colours(&bytes);
        for line in text.trim_end().split('\r').filter(|line| !line.starts_with('#')) {
            if reader.is_none() && perf_script::is_header(line) {
                reader = Some(Box::new(perf_script::Script::new(sample_ns)));
            } else if reader.is_none() && folded::is_stack(line) {
                let mut folded = folded::Folded::new(sample_ns, keeps_arguments);
                damage.lines -= lone_frames.len() as u64;
                lone_frames.drain(..).for_each(|line| _ = folded.line(&line, &mut times));
                reader = Some(Box::new(folded));
            } else if reader.is_none() && folded::is_lone_frame(line) {
                lone_frames.push(line.to_owned());
            }
            if reader.as_mut().map_or(line.is_empty(), |reader| reader.line(line, &mut times)) {
                sound += u64::from(!line.trim().is_empty());
            } else {
                damage.note(number);
            }
        }
        bytes.clear();
        if reader.is_none() && damage.lines > 100 {
            break;
        }
    }
    // Ordinary text has a line or two that look like a stack, so enough lines must have parsed.
    let Some(mut reader) = reader.filter(|_| damage.lines <= 3 * sound) else {
        return Err(io::Error::other(
            "it is neither perf.data, an .etl file, the text of `perf script` or `xperf -a dumper`, a Firefox profile, folded stacks, nor a flame graph",
        ));
    };
    let facts = reader.finish(&mut times);
    if let Some(event) = facts.not_of_time {
        return Err(not_of_time(&event));
    }
    let mut part = Part { wall_ns: facts.wall_ns, sample_ns: facts.sample_ns, ..times.finish() };
    // A rebuild would not help, so what these formats cannot hold is not listed as missing.
    part.missing.clear();
    if facts.sample_ns == 0 {
        part.sample_ns = sample_ns;
        part.missing.push(untimed(sample_ns));
    }
    let is_cut = facts.ends_in_mid_stack && !ends_in_break;
    let cut_short =
        damage.describe().or(is_cut.then(|| "it ends in the middle of a stack".to_owned()));
    Ok(Imported { part, cut_short })
}

fn not_of_time(event: &str) -> io::Error {
    io::Error::other(format!(
        "its samples are of {event}, not of time; record with: perf record -g -e cpu-clock"
    ))
}

fn untimed(sample_ns: u64) -> String {
    format!(
        "The file has counts and no times: the shares hold, and a sample is taken as {}. --rate sets that",
        model::units::time(sample_ns)
    )
}

#[cfg(test)]
mod tests;
