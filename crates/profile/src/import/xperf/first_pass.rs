//! The first pass over a trace. It finds out which processes use RDMA, what was recorded, and how
//! often the CPUs were sampled.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::rows::{TracedThread, XperfRow};
use crate::import::choice::{IDLE, TracedProcess};
use crate::modules::windows_module;
use crate::stack_times::StackTimes;

/// Windows samples each CPU this often unless it is told otherwise.
const USUAL_US: u64 = 1000;
const LONGEST_US: u64 = 1_000_000;
const FEWEST_GAPS: u64 = 10;
/// No machine has more processes, threads or modules, so a file that does is damaged.
const MOST_KNOWN: usize = 200_000;

#[derive(Default)]
pub(super) struct FirstPass {
    pub processes: BTreeMap<u32, TracedProcess>,
    /// The RDMA modules whose DPCs and interrupts have rows of their own, with their times.
    pub serviced: BTreeSet<String>,
    /// Whether the trace has any row for a DPC or an interrupt.
    pub has_services: bool,
    pub has_switches: bool,
    pub has_stacks: bool,
    pub has_kernel_names: bool,
    pub has_tcp: bool,
    /// The process of each thread.
    owners: HashMap<u32, u32>,
    /// A cache for `rdma_side`, by the module's name in the file.
    modules: HashMap<String, Option<bool>>,
    last_samples: HashMap<u32, u64>,
    /// For each gap between two samples of one CPU, in microseconds, how often it occurred.
    gaps: BTreeMap<u64, u64>,
}

impl FirstPass {
    pub fn take(&mut self, at: u64, row: XperfRow<'_>, times: &StackTimes) {
        if self.processes.len().max(self.modules.len()).max(self.last_samples.len()) >= MOST_KNOWN {
            return;
        }
        match row {
            XperfRow::Sample { thread, cpu, location, count } => {
                let process = self.note_thread(thread);
                process.samples = process.samples.saturating_add(count);
                self.note_frame(thread.tid, location, times);
                let last = self.last_samples.insert(cpu, at);
                let gap = last.map_or(0, |last| at.saturating_sub(last) / count.max(1));
                if (1..=LONGEST_US).contains(&gap) {
                    *self.gaps.entry(gap).or_default() += 1;
                }
            }
            XperfRow::Frame { tid, location, .. } => {
                self.has_stacks = true;
                self.has_tcp |= image(location).eq_ignore_ascii_case("tcpip.sys");
                self.has_kernel_names |= location.starts_with("nt") && location.contains(".exe!K");
                self.note_frame(tid, location, times);
            }
            XperfRow::Switch { new, old, .. } => {
                self.has_switches = true;
                [new, old].into_iter().for_each(|thread| _ = self.note_thread(thread));
            }
            XperfRow::Service { location, .. } => {
                self.has_services = true;
                if self.rdma_side(location, times).is_some() {
                    self.serviced.extend(windows_module(image(location)).map(|it| it.0));
                }
            }
            XperfRow::Start { name, pid, parent } => {
                // Windows reuses process ids. The id then keeps the name of the process that used
                // RDMA.
                let process = self.processes.entry(pid).or_default();
                if process.rdma_frames[0] == 0 {
                    (process.name, process.parent) = (name.to_owned(), Some(parent));
                }
            }
        }
    }

    fn note_thread(&mut self, thread: TracedThread<'_>) -> &mut TracedProcess {
        if self.owners.len() < MOST_KNOWN {
            self.owners.insert(thread.tid, thread.pid);
        }
        self.processes.entry(thread.pid).or_insert_with(|| TracedProcess {
            name: thread.name.to_owned(),
            ..TracedProcess::default()
        })
    }

    /// For an RDMA module, whether it is the kernel's. Returns `None` for any other module.
    fn rdma_side(&mut self, location: &str, times: &StackTimes) -> Option<bool> {
        let name = image(location);
        if !self.modules.contains_key(name) {
            let side =
                windows_module(name).filter(|it| times.table.is_rdma_module(&it.0)).map(|it| it.1);
            self.modules.insert(name.to_owned(), side);
        }
        self.modules[name]
    }

    fn note_frame(&mut self, tid: u32, location: &str, times: &StackTimes) {
        let Some(is_kernel) = self.rdma_side(location, times) else { return };
        if let Some(process) = self.owners.get(&tid).and_then(|pid| self.processes.get_mut(pid)) {
            process.rdma_frames[usize::from(is_kernel)] += 1;
        }
    }

    /// The sampling period, taken as the median gap between the samples of one CPU. If the trace
    /// leaves out idle CPUs, a long gap may be a sleep, so only a median below the default is
    /// believed.
    pub fn sample_us(&self) -> u64 {
        let count: u64 = self.gaps.values().sum();
        let mut seen = 0;
        let median = self.gaps.iter().find(|(_, times)| {
            seen += **times;
            2 * seen >= count
        });
        let has_idle = self.processes.get(&IDLE).is_some_and(|it| it.samples > 0);
        let is_believed = |gap: &u64| count >= FEWEST_GAPS && (has_idle || *gap < USUAL_US);
        median.map(|it| *it.0).filter(is_believed).unwrap_or(USUAL_US)
    }
}

pub(super) fn image(location: &str) -> &str {
    location.split_once('!').map_or(location, |it| it.0)
}
