//! The text of `xperf -a dumper` as events. Columns move between versions, so the header names them.

use std::io::{self, BufRead, Read};

use foldhash::HashMap;

use crate::import::{Damage, LONGEST_LINE};

#[derive(Clone, Copy)]
pub(super) struct Thread<'a> {
    pub name: &'a str,
    pub pid: u32,
    pub tid: u32,
}

/// Times are microseconds, and a place is `image!function`.
pub(super) enum Row<'a> {
    Sample {
        thread: Thread<'a>,
        cpu: u32,
        place: &'a str,
        count: u64,
    },
    /// One frame of the event that has its time and thread. Number 1 is the leaf.
    Frame {
        tid: u32,
        number: u32,
        place: &'a str,
        is_high: bool,
    },
    Switch {
        new: Thread<'a>,
        old: Thread<'a>,
        old_state: &'a str,
        away: Option<u64>,
    },
    /// A DPC or an interrupt.
    Service {
        elapsed: u64,
        place: &'a str,
    },
    Start {
        name: &'a str,
        pid: u32,
        parent: u32,
    },
}

#[derive(Default)]
pub(super) struct Ending {
    pub cut_short: Option<String>,
    pub lost_events: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Sample,
    Frame,
    Switch,
    Service,
    Start,
}

impl Kind {
    fn of(name: &str) -> Option<Self> {
        Some(match name {
            "SampledProfile" => Self::Sample,
            "Stack" => Self::Frame,
            "CSwitch" => Self::Switch,
            "DPC" | "DPCTmr" | "ThreadedDPC" | "Interrupt" => Self::Service,
            "P-Start" | "P-DCStart" => Self::Start,
            _ => return None,
        })
    }

    /// In lower case and without blanks. The first `.1` must be there.
    fn columns(self) -> (&'static [&'static str], usize) {
        match self {
            Self::Sample => (
                &["timestamp", "processname(pid)", "threadid", "image!function", "cpu", "count"],
                3,
            ),
            Self::Frame => (&["timestamp", "threadid", "no.", "image!function", "address"], 4),
            Self::Switch => (
                &[
                    "timestamp",
                    "newprocessname(pid)",
                    "newtid",
                    "oldprocessname(pid)",
                    "oldtid",
                    "oldstate",
                    "tmsincelast",
                ],
                5,
            ),
            Self::Service => (&["timestamp", "elapsedtime", "image!function"], 3),
            Self::Start => (&["timestamp", "processname(pid)", "parentpid"], 3),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Commas {
    None,
    /// Up to the id, which ends the cell.
    InProcess,
    InText,
}

struct Layout {
    kind: Kind,
    /// For each column of the file: its place in `Kind::columns`, and what commas it may hold.
    columns: Vec<(Option<usize>, Commas)>,
    /// Of earlier rows, to tell a whole last line from one that was cut.
    last_cells: foldhash::HashSet<String>,
}

impl Layout {
    fn new(kind: Kind, header: &str) -> Option<Self> {
        let (wanted, needed) = kind.columns();
        let column = |title: &str| {
            let title: String = title.split_whitespace().collect::<String>().to_ascii_lowercase();
            let commas = match &*title {
                "commandline" => Commas::InText,
                _ if title.contains("!function") => Commas::InText,
                _ if title.ends_with("(pid)") => Commas::InProcess,
                _ => Commas::None,
            };
            (wanted.iter().position(|it| *it == title), commas)
        };
        let columns: Vec<_> = header.split(',').map(column).collect();
        let has_all = (0..needed).all(|place| columns.iter().any(|it| it.0 == Some(place)));
        has_all.then(|| Self { kind, columns, last_cells: Default::default() })
    }

    /// A C++ name has commas of its own, so a row may have more than the header.
    fn cells<'a>(&self, mut rest: &'a str) -> Option<[&'a str; 7]> {
        let commas = rest.bytes().filter(|&byte| byte == b',').count();
        let mut spare = (commas + 1).checked_sub(self.columns.len())?;
        let mut cells = [""; 7];
        for (index, &(place, commas)) in self.columns.iter().enumerate() {
            let end_after = |from: usize| rest[from..].find(',').map_or(rest.len(), |at| from + at);
            let mut end = end_after(0);
            let is_last_text = || self.columns[index + 1..].iter().all(|it| it.1 != Commas::InText);
            let goes_on = |cell: &str| match commas {
                Commas::None => false,
                Commas::InProcess => !cell.trim_end().ends_with(')'),
                Commas::InText => is_last_text() || is_open(cell),
            };
            while spare > 0 && end < rest.len() && goes_on(&rest[..end]) {
                (end, spare) = (end_after(end + 1), spare - 1);
            }
            place.into_iter().for_each(|place| cells[place] = rest[..end].trim());
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        Some(cells)
    }

    fn row<'a>(&self, text: &'a str) -> Option<(u64, Row<'a>)> {
        let cells = self.cells(text)?;
        let thread = |process: &'a str, tid: &str| {
            let (name, pid) = process_of(process)?;
            Some(Thread { name, pid, tid: tid.parse().ok()? })
        };
        let row = match (self.kind, &cells[1..]) {
            (Kind::Sample, &[process, tid, place, cpu, count, _]) => {
                let count = if count.is_empty() { 1 } else { count.parse().ok()? };
                Row::Sample {
                    thread: thread(process, tid)?,
                    cpu: cpu.parse().unwrap_or(0),
                    place,
                    count,
                }
            }
            (Kind::Frame, &[tid, number, place, address, ..]) => {
                let is_high = address.len() == 18 && address.starts_with("0xff");
                let place = Some(place).filter(|it| it.contains('!'))?;
                Row::Frame { tid: tid.parse().ok()?, number: number.parse().ok()?, place, is_high }
            }
            (Kind::Switch, &[new, new_tid, old, old_tid, old_state, away]) => Row::Switch {
                new: thread(new, new_tid)?,
                old: thread(old, old_tid)?,
                old_state,
                away: away.parse().ok(),
            },
            (Kind::Service, &[elapsed, place, ..]) => {
                Row::Service { elapsed: elapsed.parse().ok()?, place }
            }
            (Kind::Start, &[process, parent, ..]) => {
                let (name, pid) = process_of(process)?;
                Row::Start { name, pid, parent: parent.parse().ok()? }
            }
            _ => return None,
        };
        // Past this a time in nanoseconds would overflow.
        Some((cells[0].parse().ok().filter(|&us: &u64| us < 1 << 53)?, row))
    }
}

/// Whether a name stops inside its template's or its function's arguments.
fn is_open(name: &str) -> bool {
    let count = |marks: [char; 2]| name.matches(marks).count();
    count(['<', '('])
        > count(['>', ')']) + name.matches("operator<").count() + name.matches("operator<<").count()
}

/// `solver.exe (1234)`.
fn process_of(cell: &str) -> Option<(&str, u32)> {
    let (name, pid) = cell.strip_suffix(')')?.rsplit_once('(')?;
    // A thread that the trace cannot place has the id -1.
    Some((name.trim().trim_matches('"'), pid.trim().parse::<i64>().ok()? as u32))
}

pub(super) fn read(
    mut input: impl BufRead,
    line_end: u8,
    mut take: impl FnMut(u64, Row<'_>),
) -> io::Result<Ending> {
    const MOST_LAST_CELLS: usize = 4096;
    let mut layouts: HashMap<String, Layout> = HashMap::default();
    let (mut bytes, mut damage, mut ending) = (Vec::new(), Damage::default(), Ending::default());
    let (mut number, mut is_header) = (0, true);
    loop {
        bytes.clear();
        match input.by_ref().take(LONGEST_LINE).read_until(line_end, &mut bytes) {
            Ok(0) => break,
            Ok(_) => number += 1,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                ending.cut_short = Some(format!("it ends early, after line {number}"));
                break;
            }
            Err(error) => return Err(error),
        }
        let text = input::lossy_without_colours(&bytes);
        let (name, rest) = text.split_once(',').unwrap_or((&text, ""));
        let (name, is_unended) = (name.trim(), !bytes.ends_with(&[line_end]));
        let mut is_whole = !is_unended || name.is_empty();
        if is_header {
            is_header = name != "EndHeader";
            layouts.extend(
                Kind::of(name).and_then(|kind| Some((name.to_owned(), Layout::new(kind, rest)?))),
            );
        } else if let Some(layout) = layouts.get_mut(name) {
            let last = rest.rsplit(',').next().unwrap_or_default().trim();
            is_whole |= layout.last_cells.contains(last);
            if layout.last_cells.len() < MOST_LAST_CELLS && !layout.last_cells.contains(last) {
                layout.last_cells.insert(last.to_owned());
            }
            match layout.row(rest) {
                Some((at, row)) => take(at, row),
                None if is_unended => is_whole = false,
                None => damage.note(number),
            }
        } else if matches!(Kind::of(name), Some(Kind::Sample | Kind::Frame)) {
            return Err(io::Error::other(format!(
                "its header does not give the columns that a {name} row needs"
            )));
        } else if name.starts_with("OS Version") {
            ending.lost_events = lost_events(rest).unwrap_or(0);
        }
        if !is_whole {
            ending.cut_short = Some(format!("it ends in the middle of line {number}"));
        }
    }
    if is_header {
        return Err(io::Error::other("it ends before its header does"));
    }
    Ok(Ending { cut_short: damage.told().or(ending.cut_short), ..ending })
}

fn lost_events(facts: &str) -> Option<u64> {
    let count = |fact: &str| {
        fact.trim().to_ascii_lowercase().strip_prefix("events lost:")?.trim().parse().ok()
    };
    facts.split(',').find_map(count)
}
