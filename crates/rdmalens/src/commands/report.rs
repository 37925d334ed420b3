//! `rdmalens report`: shows a saved result again, or merges the profiles of several ranks.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use model::gate::Gates;
use render::Detail;

use crate::gates::GateFlags;
use crate::output::{self, Output};
use crate::saved;
use crate::stacks::Exports;

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Report {
    /// What --save or --json wrote. Several must be profiles, and are merged
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    gates: GateFlags,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    exports: Exports,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens report result.json
  rdmalens report result.json --html result.html
  rdmalens report result.json --min-bandwidth 90%
  rdmalens report rank-*.json --firefox job.json";

/// How many stacks are kept of all ranks together, so that a thousand files fit in memory.
const MOST_STACKS: usize = 100_000;

impl Report {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.output.check_with(&self.files, self.exports.files())?;
        let (mut reports, mut seen) = (Vec::new(), HashSet::new());
        for path in &self.files {
            let mut report = saved::read(path)?;
            if self.files.len() > 1 {
                let (name, is_profile) = (path.display(), report.profile.is_some());
                ensure!(is_profile, "{name} holds no profile, and only profiles can be merged");
                let is_new = seen.insert(path.canonicalize().unwrap_or(path.clone()));
                ensure!(is_new, "{name} is given twice, and would count twice");
                let parts = report.profile.iter_mut().flat_map(|profile| &mut profile.parts);
                parts.for_each(|part| profile::trim(part, MOST_STACKS / self.files.len()));
            }
            reports.push(report);
        }
        let mut report =
            if reports.len() == 1 { reports.remove(0) } else { diagnose::profile::merged(reports) };
        let gates = self.gates.gates();
        diagnose::judge(&gates, &mut report);
        let is_kept =
            self.exports.write(&mut report) & self.output.deliver_saved(&report, Detail::Full);
        // Showing a failed run is a success, unless the user gave limits to judge it by.
        Ok(output::status(is_kept && (report.ok || gates == Gates::default())))
    }
}
