//! Folds any number of failures into a few groups, in bounded memory.

use std::collections::{BTreeMap, HashMap};

use model::codes::status;
use model::explain::{Dump, Explanation, LoggedCompletion};
use model::symptom::Symptom;

use super::fields::Fields;
use super::formats::Yields;
use super::sighting::LoggedFailure;

const MOST_LISTED: usize = 1000;
const MOST_DUMPS: usize = 4;
pub(super) const MOST_GROUPS: usize = 100;
pub(super) const MOST_HOSTS: usize = 20_000;
/// Names kept over all groups.
const MOST_NAMES: usize = 100_000;
const LONGEST_QUOTE: usize = 160;

/// Failures of one kind.
pub(super) struct Group {
    pub sign: Symptom,
    pub first: LoggedFailure,
    /// The next few from other files, since those may be the other end's.
    pub others: Vec<LoggedFailure>,
    pub count: u64,
    /// How often each was named.
    pub hosts: BTreeMap<String, u64>,
    pub peers: BTreeMap<String, u64>,
}

pub(super) struct Quote {
    pub file: usize,
    pub line: u64,
    pub host: Option<String>,
    pub text: String,
    /// The scheduler ended a process of this very job.
    pub is_kill: bool,
}

#[derive(Default)]
pub(super) struct Tally {
    pub explanation: Explanation,
    pub groups: Vec<Group>,
    /// The first failure for which there was no group left, and how many there were.
    pub ungrouped: Option<(LoggedFailure, u64)>,
    pub crashes: Vec<Quote>,
    pub iommu_fault: Option<Quote>,
    pub uses_gpu_memory: bool,
    pub has_disconnected: bool,
    /// The last one told, on any host.
    pub memlock_bytes: Option<Option<u64>>,
    pub host_of_address: HashMap<String, String>,
    names: usize,
    dumped: Vec<(Option<u32>, Option<u32>)>,
}

impl Tally {
    pub fn add(&mut self, sighting: LoggedFailure) {
        let Some(sign) = sighting.sign() else { return };
        if let Symptom::Completion(completion) = &sign {
            self.list(&sighting, completion.status);
            self.keep_dump(&sighting, completion);
        }
        let found = self.groups.iter().position(|group| is_alike(&group.sign, &sign));
        if found.is_none() && self.groups.len() < MOST_GROUPS {
            let (hosts, peers, others) = Default::default();
            self.groups.push(Group {
                sign,
                first: sighting.clone(),
                others,
                count: 0,
                hosts,
                peers,
            });
        } else if found.is_none() {
            self.ungrouped.get_or_insert((sighting, 0)).1 += 1;
            return;
        }
        let last = self.groups.len() - 1;
        let group = &mut self.groups[found.unwrap_or(last)];
        group.count += 1;
        for (names, name) in
            [(&mut group.hosts, &sighting.origin.host), (&mut group.peers, &sighting.fields.peer)]
        {
            let Some(name) = name else { continue };
            match names.get_mut(name) {
                Some(count) => *count += 1,
                None if self.names < MOST_NAMES => {
                    names.insert(name.clone(), 1);
                    self.names += 1;
                }
                None => {}
            }
        }
        let last_file = group.others.last().unwrap_or(&group.first).file;
        if sighting.file != last_file && group.others.len() < 2 {
            group.others.push(sighting);
        }
    }

    fn list(&mut self, sighting: &LoggedFailure, status: u32) {
        let Explanation { files, completions, completions_omitted, .. } = &mut self.explanation;
        if completions.len() == MOST_LISTED {
            *completions_omitted += 1;
            return;
        }
        let mut echoes: Vec<u64> = sighting.tellers.iter().map(|teller| teller.line).collect();
        echoes.dedup();
        echoes.retain(|&line| line != sighting.line);
        completions.push(LoggedCompletion {
            file: files[sighting.file].name.clone(),
            line: sighting.line,
            status: status::name(status),
            qpn: sighting.fields.qpn,
            vendor_err: sighting.fields.vendor_err,
            side: sighting.fields.side,
            host: sighting.origin.host.clone(),
            peer: sighting.fields.peer.clone(),
            echoes,
        });
    }

    fn keep_dump(&mut self, sighting: &LoggedFailure, completion: &model::symptom::Completion) {
        let Some((entry, teller)) = &sighting.dump else { return };
        let kind = (Some(completion.status), completion.vendor_err);
        if self.dumped.len() == MOST_DUMPS || self.dumped.contains(&kind) {
            return;
        }
        self.dumped.push(kind);
        let mut what = entry.title().to_owned();
        if !teller.by.is_empty() {
            what += &format!(", printed by {}", teller.by);
        }
        if completion.status == status::FLUSH {
            what += ". It is only a flush: the queue pair had failed already";
        }
        let file = self.explanation.files[sighting.file].name.clone();
        let words = entry.decode().map(|decoded| entry.annotate(&decoded)).unwrap_or_default();
        self.explanation.dumps.push(Dump { file, line: teller.line, what, words });
    }

    pub fn setting(&mut self, host: Option<&str>, fields: &Fields) {
        self.memlock_bytes = fields.memlock_bytes.or(self.memlock_bytes);
        if let (Some(host), Some(address)) = (host, &fields.address)
            && self.host_of_address.len() < MOST_HOSTS
        {
            self.host_of_address.insert(address.clone(), host.to_owned());
        }
    }

    pub fn clue(&mut self, kind: Yields, file: usize, line: u64, host: Option<String>, text: &str) {
        let mut short: String = text.chars().take(LONGEST_QUOTE).collect();
        short.extend((short.len() < text.len()).then_some('…'));
        let quote = Quote { file, line, host, text: short, is_kill: kind == Yields::Kill };
        let is_new =
            !self.crashes.iter().any(|it| (&it.host, it.is_kill) == (&quote.host, quote.is_kill));
        match kind {
            Yields::IommuFault => self.iommu_fault = self.iommu_fault.take().or(Some(quote)),
            _ if is_new && self.crashes.len() < MOST_GROUPS => self.crashes.push(quote),
            _ => {}
        }
    }
}

fn is_alike(one: &Symptom, other: &Symptom) -> bool {
    match (one, other) {
        (Symptom::Completion(one), Symptom::Completion(other)) => {
            one.status == other.status
                && (one.status == status::FLUSH || super::origin::agree(&one.side, &other.side))
        }
        _ => one == other,
    }
}
