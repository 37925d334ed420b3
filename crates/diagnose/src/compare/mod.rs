//! What changed between two results, and whether that is more than noise.

mod change;
mod cluster;
mod figures;
mod layers;
mod limit;
mod noise;
mod pairing;
mod setup;

use figures::Figure;
use model::Report;
use model::compare::{Compared, Comparison};
use pairing::Paired;

/// A result, and its file's name.
type Named<'a> = (&'a str, &'a Report);

/// `max_regression` of 0.1 is 10%.
pub fn compare(old: Named<'_>, new: Named<'_>, max_regression: Option<f64>) -> Report {
    let (before, after) = (old.1, new.1);
    let mismatch = pairing::mismatch(old, new);
    let pair = |old, new| match mismatch {
        Some(_) => Paired { both: Vec::new(), gone: old, added: new },
        None => pairing::pair(old, new),
    };
    // With one rail in each, the two are compared whatever their ports are called.
    let by_rail = before.has_several_rails() || after.has_several_rails();
    let headline = |report: &Report| match &report.cluster {
        Some(result) => cluster::figures(report, result),
        None => figures::headline(report, by_rail),
    };
    let figures = pair(headline(before), headline(after));
    let steps = pair(figures::steps(before, by_rail), figures::steps(after, by_rail));
    let layers = pair(layers::shares(before, after), layers::shares(after, before));
    let judged_by = max_regression.filter(|_| limit::has_sound_figures(before));
    let names = |figures: &[Figure]| figures.iter().map(|it| it.name.clone()).collect();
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
    };
    let findings = match max_regression {
        Some(limit) => limit::findings(limit, [old, new], mismatch, &figures, &comparison),
        None => Vec::new(),
    };
    Report { ok: findings.is_empty(), findings, compare: Some(comparison), ..Report::default() }
}

fn compared((file, report): Named<'_>) -> Compared {
    let (ok, partial) = (report.failure().is_none(), report.partial);
    let (version, started) = (report.version.clone(), report.started.clone());
    Compared {
        tcp_fallback: report.tcp_fallback,
        file: file.to_owned(),
        version,
        started,
        ok,
        partial,
    }
}
