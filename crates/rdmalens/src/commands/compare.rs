//! `rdmalens compare`: says what changed between two saved results.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use model::gate::parse_percent;
use model::{Cause, Report};
use render::Detail;

use crate::output::Output;
use crate::saved;

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Compare {
    /// The result from before the change, as --save or --json wrote it
    old: PathBuf,
    /// The result from after the change
    new: PathBuf,
    /// Exit 1 if a median or a rate is worse by more than this, is missing, or is too noisy to judge
    #[arg(long, value_name = "N%", value_parser = parse_percent)]
    max_regression: Option<f64>,
    #[command(flatten)]
    output: Output,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens compare before.json after.json
  rdmalens compare accepted.json today.json --max-regression 10%
  rdmalens compare fabric-monday.json fabric-today.json";

impl Compare {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.output.check(&[self.old.clone(), self.new.clone()])?;
        let (old, new) = (read(&self.old)?, read(&self.new)?);
        ensure!(
            old.fabric.is_some() == new.fabric.is_some(),
            "only one of the two results holds a fabric, so they have nothing in common"
        );
        let names = [&self.old, &self.new].map(|path| path.to_string_lossy());
        let mut report =
            diagnose::compare((&names[0], &old), (&names[1], &new), self.max_regression);
        let unread = old.findings.into_iter().chain(new.findings);
        report.findings.extend(unread.filter(|finding| finding.cause == Cause::NEWER_RESULT));
        self.output.deliver(&report, Detail::Full)
    }
}

fn read(path: &Path) -> anyhow::Result<Report> {
    let report = saved::read(path)?;
    ensure!(
        report.explain.is_none() && report.compare.is_none(),
        "{} is not a measurement or a profile, so there is nothing in it to compare",
        path.display()
    );
    Ok(report)
}
