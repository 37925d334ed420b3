//! Says what changed between two saved results, and whether that is more than noise.
//!
//! Each result is turned into a list of named figures (`two_hosts`, `cluster`, `layers`), each with
//! an estimate of its own noise (`noise`). Figures with the same name are paired (`pairing`), and
//! each pair becomes a change (`change`). With `--max-regression`, the changes then give findings
//! (`limit`). Two readings of a fabric are compared link by link (`fabric`).

mod change;
mod cluster;
mod fabric;
mod figure;
mod layers;
mod limit;
mod noise;
mod pairing;
mod setup;
mod two_hosts;

use figure::RunFigure;
use model::Report;
use model::compare::{Compared, Comparison};
use pairing::PairedFigures;

/// The name of a file, and the result in it.
type SavedReport<'a> = (&'a str, &'a Report);

/// Compares `new` with the baseline `old`. Each is a file's name and the result in it.
///
/// `max_regression` is a share, so 0.1 is 10%. Without it, the report has no findings.
pub fn compare(old: SavedReport<'_>, new: SavedReport<'_>, max_regression: Option<f64>) -> Report {
    let (before, after) = (old.1, new.1);
    let mismatch = pairing::mismatch([old, new]);
    let pair = |old, new| match mismatch {
        Some(_) => PairedFigures { both: Vec::new(), gone: old, added: new },
        None => pairing::pair(old, new),
    };
    // With one rail in each, the two are compared whatever their ports are called.
    let by_rail = before.has_several_rails() || after.has_several_rails();
    let headline = |report: &Report| match &report.cluster {
        Some(result) => cluster::figures(report, result),
        None => two_hosts::headline(report, by_rail),
    };
    let figures = pair(headline(before), headline(after));
    let steps = pair(two_hosts::steps(before, by_rail), two_hosts::steps(after, by_rail));
    let layers = pair(layers::shares(before, after), layers::shares(after, before));
    let judged_by = max_regression.filter(|_| limit::is_usable_baseline(before));
    let names = |figures: &[RunFigure]| figures.iter().map(|it| it.name.clone()).collect();
    let comparison = Comparison {
        old: compared(old),
        new: compared(new),
        max_regression,
        not_comparable: mismatch.as_ref().map(|it| it.summary.clone()),
        figures: change::all(&figures.both, judged_by),
        endless: figures.both.iter().filter_map(change::endless).collect(),
        steps: change::all(&steps.both, None),
        layers: change::all(&layers.both, None),
        setup: setup::changes(before, after),
        only_old: names(&figures.gone),
        only_new: names(&figures.added),
        fabric: before
            .fabric
            .as_ref()
            .zip(after.fabric.as_ref())
            .map(|(a, b)| fabric::changes(a, b)),
    };
    let findings = match (max_regression, &comparison.fabric) {
        (Some(limit), Some(changes)) => fabric::findings(limit, [old, new], changes),
        (Some(limit), None) => limit::findings(limit, [old, new], mismatch, &figures, &comparison),
        (None, _) => Vec::new(),
    };
    Report { ok: findings.is_empty(), findings, compare: Some(comparison), ..Report::default() }
}

fn compared((file, report): SavedReport<'_>) -> Compared {
    let (ok, &Report { partial, tcp_fallback, .. }) = (report.failure().is_none(), report);
    let (version, started) = (report.version.clone(), report.started.clone());
    Compared { file: file.to_owned(), version, started, ok, partial, tcp_fallback }
}
