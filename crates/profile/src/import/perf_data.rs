//! perf.data. Its samples are unwound and named with this machine's files.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use linux_perf_data::{PerfFileReader, PerfFileRecord};
use linux_perf_event_reader::{EventRecord, PerfEventType, SamplingPolicy, SoftwareCounterType};

use super::{Imported, untimed};
use crate::records::{self, KernelSymbols, RecordConverter, SampleStream};
use crate::request::ProfileSettings;
use crate::stack_times::SampleScope;

pub(super) const MAGIC: &[u8] = b"PERFILE2";
const HEADER_BYTES: usize = 104;
const PIPE_HEADER_BYTES: u8 = 16;
const DATA_AT: usize = 40;
/// Where the header lists the event names and the optional features. We need neither.
const EXTRAS_AT: usize = 56;
/// `PERF_RECORD_AUXTRACE`. Its first word is the length of more data that follows the record.
const PROCESSOR_TRACE: u32 = 71;
/// `PERF_RECORD_COMPRESSED` and `PERF_RECORD_COMPRESSED2`. The parser would need a C library to
/// unpack them, and without it gives an error that looks like damage.
const COMPRESSED: [u32; 2] = [81, 83];
/// How the name of the kernel's own mapping begins. The name of a symbol follows.
const KERNEL_MAP: &[u8] = b"[kernel.kallsyms]";

/// The file, read with a corrected header that lists only its whole records and no features. perf
/// writes those parts of the header last, so they are wrong if it was killed.
struct RepairedFile<F> {
    header: [u8; HEADER_BYTES],
    file: F,
    at: u64,
}

impl<F: Read> Read for RepairedFile<F> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(room)?;
        let header = self.header.get(self.at as usize..).unwrap_or_default();
        room[..count].iter_mut().zip(header).for_each(|(place, byte)| *place = *byte);
        self.at += count as u64;
        Ok(count)
    }
}

impl<F: Seek> Seek for RepairedFile<F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = self.file.seek(to)?;
        Ok(self.at)
    }
}

fn through_script(why: &str) -> io::Error {
    io::Error::other(format!("{why}. Import its text: perf script -i FILE > perf.txt"))
}

/// How many of the `bytes` after `start` are whole records.
///
/// The parser must be given no more than that. It drops a whole round of records that ends in part
/// of one, and it allocates whatever length a processor trace states.
fn whole_records(file: &mut (impl Read + Seek), start: u64, bytes: u64) -> io::Result<u64> {
    let (mut file, mut header, mut length) = (BufReader::new(file), [0; 8], 0);
    file.seek(SeekFrom::Start(start))?;
    while length < bytes && file.read_exact(&mut header).is_ok() {
        let (mut size, mut read) = (u64::from(u16::from_le_bytes([header[6], header[7]])), 8);
        if COMPRESSED.iter().any(|kind| header[..4] == kind.to_le_bytes()) {
            return Err(through_script("perf compressed it, with -z"));
        }
        let is_trace = header[..4] == PROCESSOR_TRACE.to_le_bytes();
        if size < if is_trace { 16 } else { 8 } {
            break;
        }
        if is_trace && file.read_exact(&mut header).is_ok() {
            (size, read) = (size.saturating_add(u64::from_le_bytes(header)), 16);
        }
        if size > bytes - length {
            break;
        }
        length += size;
        file.seek_relative((size - read) as i64)?;
    }
    Ok(length)
}

/// Also returns whether the file was whole.
fn repair<F: Read + Seek>(mut file: F) -> io::Result<(RepairedFile<F>, bool)> {
    let is_a_pipe = |_| io::Error::other("perf.data must be a file, not a pipe");
    let length = file.seek(SeekFrom::End(0)).map_err(is_a_pipe)?;
    let mut header = [0; HEADER_BYTES];
    file.rewind()?;
    file.read_exact(&mut header).map_err(|_| io::Error::other("it ends within its header"))?;
    let word = |at: usize| header[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
    // The parser would try to allocate whatever size a damaged header states.
    if word(16) == 0 || word(32) < word(16) || word(32) > length {
        return Err(io::Error::other("its header is damaged"));
    }
    let (rest, bytes) = (length.saturating_sub(word(DATA_AT)), word(DATA_AT + 8));
    let stated = (1..=rest).contains(&bytes).then_some(bytes);
    let bytes = whole_records(&mut file, word(DATA_AT), stated.unwrap_or(rest))?;
    let is_whole = stated == Some(bytes);
    header[DATA_AT + 8..][..8].copy_from_slice(&bytes.to_le_bytes());
    header[EXTRAS_AT..].fill(0);
    file.rewind()?;
    Ok((RepairedFile { header, file, at: 0 }, is_whole))
}

pub(super) fn read(
    file: impl Read + Seek,
    start: &[u8],
    settings: ProfileSettings,
) -> io::Result<Imported> {
    if start.get(8) == Some(&PIPE_HEADER_BYTES) {
        return Err(through_script("perf wrote it to a pipe"));
    }
    let (file, is_whole) = repair(file)?;
    let PerfFileReader { mut perf_file, mut record_iter } =
        PerfFileReader::parse_file(BufReader::new(file)).map_err(io::Error::other)?;
    let is_timed = |event: &PerfEventType| {
        use SoftwareCounterType::{CpuClock, TaskClock};
        matches!(event, PerfEventType::Software(CpuClock | TaskClock))
    };
    let events: Vec<_> = perf_file.event_attributes().iter().map(|event| event.attr).collect();
    let chosen = events.iter().position(|event| is_timed(&event.type_)).unwrap_or(0);
    let counts_events = |event: &PerfEventType| {
        use PerfEventType::{HwCache, Software, Tracepoint};
        !is_timed(event) && matches!(event, Software(_) | Tracepoint(_) | HwCache(..))
    };
    if events.get(chosen).is_some_and(|event| counts_events(&event.type_)) {
        let name = perf_file.event_attributes()[chosen].name();
        return Err(super::not_of_time(name.unwrap_or("a counted event")));
    }
    let known_ns = events.get(chosen).and_then(|event| match event.sampling_policy {
        SamplingPolicy::Frequency(rate) => 1_000_000_000u64.checked_div(rate),
        SamplingPolicy::Period(period) => is_timed(&event.type_).then_some(period.get()),
        SamplingPolicy::NoSampling => None,
    });
    let sample_ns = known_ns.unwrap_or(settings.sample_ns);
    let mut converter = RecordConverter::new(settings.map, false);
    let mut cut_short = (!is_whole)
        .then(|| "it ends early: perf was killed, or the copy is incomplete or damaged".to_owned());
    let (mut first, mut last, mut has_symbols) = (None, 0, false);
    loop {
        let (event, record) = match record_iter.next_record(&mut perf_file) {
            Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => (attr_index, record),
            Ok(Some(_)) => continue,
            Ok(None) => break,
            Err(error) => {
                cut_short.get_or_insert(format!("it is damaged: {error}"));
                break;
            }
        };
        match records::parse(&record) {
            Some(EventRecord::Sample(_)) if event != chosen => continue,
            Some(EventRecord::Sample(sample)) => {
                last = sample.timestamp.unwrap_or(0);
                first.get_or_insert(last);
            }
            // The kernel is loaded at a random address on every boot. So its address shows whether
            // this machine's current symbols fit the file.
            Some(EventRecord::Mmap(map))
                if map.pid == -1 && !has_symbols && map.path.as_slice().starts_with(KERNEL_MAP) =>
            {
                let (symbols, path) = (KernelSymbols::of_this_machine(), map.path.as_slice());
                let name = String::from_utf8_lossy(&path[KERNEL_MAP.len()..]);
                has_symbols = symbols.has_at(&name, map.page_offset);
                if has_symbols {
                    converter.use_symbols(Arc::new(symbols));
                }
            }
            _ => {}
        }
        converter
            .record(&record, SampleStream::Cpu { scope: SampleScope::Everything, ns: sample_ns });
    }
    let lacks_symbols = converter.lacks_symbols && !has_symbols;
    let mut part = converter.finish(last, true).into_iter().next().unwrap_or_default().part;
    (part.wall_ns, part.sample_ns) = (last.saturating_sub(first.unwrap_or(last)), sample_ns);
    part.missing.extend(known_ns.is_none().then(|| untimed(sample_ns)));
    part.missing.extend(lacks_symbols.then(|| {
        "Kernel functions have no names here, so idle time and interrupts cannot be told apart. Where it was recorded, run: perf script > perf.txt".to_owned()
    }));
    Ok(Imported { part, cut_short })
}
