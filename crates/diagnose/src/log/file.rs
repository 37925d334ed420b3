//! Follows one file from top to bottom, and hands each failure on once its echoes have passed.

use std::collections::{HashMap, VecDeque};

use super::fields::Fields;
use super::formats::Yields;
use super::origin::{Origin, agree};
use super::passage::Passage;
use super::reports::{self, Report};
use super::rows::{Found, Mlx5Rows, MthcaRows};
use super::sighting::LoggedFailure;
use super::tally::{MOST_HOSTS, Tally};
use crate::dump::Entry;

/// Failures that may still get an echo.
const MOST_RECENT: usize = 32;

pub(super) struct File<'a> {
    index: usize,
    tally: &'a mut Tally,
    mlx5: Mlx5Rows,
    mthca: MthcaRows,
    recent: VecDeque<LoggedFailure>,
    /// What has been said of each host's device and addresses; `None` where no host was named.
    settings: HashMap<Option<String>, Settings>,
    has_failed: bool,
    has_run_pingpong: bool,
}

#[derive(Default)]
struct Settings {
    fields: Fields,
    /// Then no failure can be laid to one of them.
    has_several_devices: bool,
}

impl<'a> File<'a> {
    pub fn new(index: usize, tally: &'a mut Tally) -> Self {
        let (mlx5, mthca, recent, settings) = Default::default();
        Self {
            index,
            tally,
            mlx5,
            mthca,
            recent,
            settings,
            has_failed: false,
            has_run_pingpong: false,
        }
    }

    pub fn read(&mut self, passage: &Passage) {
        let mut reports = reports::find(passage).into_iter().peekable();
        for (index, line) in passage.lines.iter().enumerate() {
            let mut is_mthca_row = false;
            while let Some(report) = reports.next_if(|report| report.line == index) {
                is_mthca_row |= matches!(report.format.yields, Yields::DumpRow(_) | Yields::Dump);
                self.report(report, passage);
            }
            if !is_mthca_row {
                let found =
                    self.mlx5.line(line.number, passage.body(index), || passage.origin(index));
                self.dump(found);
            }
        }
    }

    pub fn finish(mut self) {
        self.end_mthca_dumps();
        self.recent.into_iter().for_each(|sighting| self.tally.add(sighting));
    }

    fn report(&mut self, Report { format, fields, line: index, .. }: Report, passage: &Passage) {
        let (line, origin) = (passage.lines[index].number, passage.origin(index));
        match format.yields {
            Yields::Nothing => {}
            Yields::DumpHeader => self.mlx5.header(line, format.by, origin),
            Yields::ForeignDump => self.mlx5.foreign(line),
            Yields::DumpRow(row) => {
                // A row is too short to be the rest of a wrapped line.
                let origin = Origin::of(&passage.lines[index].text);
                let found = self.mthca.row(line, origin, row, fields.words[0]);
                self.dump(found);
            }
            Yields::Dump => {
                self.dump(Some(Found {
                    line,
                    by: format.by,
                    origin,
                    entry: Entry::of_eight(&fields.words),
                }));
            }
            Yields::Setting => {
                self.has_run_pingpong |= format.by == "pingpong";
                self.setting(origin.host, fields);
            }
            Yields::GpuMemory => self.tally.uses_gpu_memory = true,
            // One that follows a failure is its effect.
            Yields::Crash if self.has_failed => {}
            Yields::Crash | Yields::Kill | Yields::IommuFault => {
                let (text, host) = (passage.body(index), fields.host.or(origin.host));
                self.tally.clue(format.yields, self.index, line, host, text);
            }
            Yields::Disconnect => self.tally.has_disconnected = true,
            _ => {
                self.end_mthca_dumps();
                if format.by == "the mlx5 driver" && passage.body(index).contains("dump_cqe") {
                    self.mlx5.header(line, format.by, origin.clone());
                }
                let mut sighting =
                    LoggedFailure::of_report(self.index, line, origin, format, fields);
                if format.by.is_empty() {
                    sighting.tellers[0].by = self.guess_program(passage.body(index));
                }
                self.add(sighting);
            }
        }
    }

    /// For words that many programs print.
    fn guess_program(&self, line: &str) -> &'static str {
        let signed = ["UCX", "NCCL"].into_iter().find(|name| line.contains(name));
        signed.unwrap_or(if self.has_run_pingpong { "pingpong" } else { "" })
    }

    fn end_mthca_dumps(&mut self) {
        self.mthca.unfinished().into_iter().for_each(|found| self.dump(Some(found)));
    }

    fn dump(&mut self, found: Option<Found>) {
        if let Some(sighting) = found.and_then(|found| LoggedFailure::of_dump(self.index, found)) {
            self.add(sighting);
        }
    }

    fn setting(&mut self, host: Option<String>, mut fields: Fields) {
        self.tally.setting(host.as_deref(), &fields);
        if self.settings.len() >= MOST_HOSTS && !self.settings.contains_key(&host) {
            return;
        }
        let known = self.settings.entry(host).or_default();
        known.has_several_devices |= !agree(&known.fields.device, &fields.device);
        fields.complete(&known.fields);
        if known.has_several_devices {
            (fields.device, fields.gid, fields.peer_gid) = (None, None, None);
        }
        known.fields = fields;
    }

    fn add(&mut self, mut sighting: LoggedFailure) {
        for host in [&sighting.origin.host.clone(), &None] {
            if let Some(settings) = self.settings.get(host) {
                sighting.fields.complete(&settings.fields);
            }
        }
        self.has_failed |= sighting.sign().is_some();
        // A sequel goes to the oldest report that lacks one, an echo to the nearest.
        let mut recent = self.recent.iter_mut().filter(|earlier| earlier.is_echoed_by(&sighting));
        match if sighting.yields == Yields::Sequel { recent.next() } else { recent.next_back() } {
            Some(earlier) => earlier.absorb(sighting),
            None => self.recent.push_back(sighting),
        }
        if self.recent.len() > MOST_RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            self.tally.add(oldest);
        }
    }
}
