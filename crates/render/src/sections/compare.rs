//! Two results side by side.

use model::compare::{Change, ChangeVerdict, Compared, Comparison, LimitOutcome, Unit};
use model::units::grouped;
use unicode_width::UnicodeWidthStr;

use crate::page::{Page, Table, joined};

/// A layer with less than this share in both results is left out of the table.
const LEAST_SHARE: f64 = 0.01;
/// A cluster has many figures. With more than this, only the `WORST_ROWS` worst are listed.
const MOST_ROWS: usize = 60;
const WORST_ROWS: usize = 20;

pub(super) fn write(page: &mut dyn Page, comparison: &Comparison) {
    page.heading("Compared");
    page.fact("old", 3, &describe(&comparison.old));
    page.fact("new", 3, &describe(&comparison.new));
    if let Some(changes) = &comparison.fabric {
        return super::fabric_changes::write(page, changes);
    }
    figures(page, comparison);
    for line in comparison.endless.iter().take(WORST_ROWS) {
        page.fact("lost", 8, line);
    }
    for (label, names) in [("only old", &comparison.only_old), ("only new", &comparison.only_new)] {
        if !names.is_empty() {
            let listed = &names[..names.len().min(WORST_ROWS / 2)];
            let more = match names.len() - listed.len() {
                0 => String::new(),
                more => format!("; and {} more", grouped(more as u64)),
            };
            page.fact(label, 8, &(listed.join("; ") + &more));
        }
    }
    let is_same = comparison.setup.is_empty();
    page.heading(if is_same { "The set-up is the same, as far as both tell" } else { "Set-up" });
    let width = comparison.setup.iter().map(|it| it.name.width()).max().unwrap_or(0).min(40);
    for change in &comparison.setup {
        let [old, new] = [&change.old, &change.new].map(|it| it.as_deref().unwrap_or("none"));
        page.fact(&change.name, width, &format!("{old} → {new}"));
    }
    let moved = comparison.steps.iter().filter(|it| it.verdict != ChangeVerdict::WithinNoise);
    let still = comparison.steps.len() - moved.clone().count();
    match moved.clone().next() {
        Some(_) => table(page, comparison, "Steps of one connection, by their medians", moved),
        None if still > 0 => page.heading("Steps of one connection"),
        None => {}
    }
    if still > 0 {
        let all = comparison.steps.len();
        page.note(&format!("{still} of {all} steps changed by no more than the noise."));
    }
    let layers = comparison.layers.iter().filter(|it| it.old.max(it.new) >= LEAST_SHARE);
    table(page, comparison, "Layers", layers);
    if !comparison.figures.is_empty() {
        page.gap();
        page.paragraph(
            "Noise is how much two like runs could differ by chance. It grows where a run was short, \
             unsteady or short of CPU.",
        );
    }
}

fn figures(page: &mut dyn Page, comparison: &Comparison) {
    let mut all: Vec<&Change> = comparison.figures.iter().collect();
    if all.len() <= MOST_ROWS {
        return table(page, comparison, "Figures", all.into_iter());
    }
    all.sort_by(|a, b| b.gated.cmp(&a.gated).then(b.worsening().total_cmp(&a.worsening())));
    let title = format!("The worst {WORST_ROWS} of {} figures", grouped(all.len() as u64));
    table(page, comparison, &title, all.into_iter().take(WORST_ROWS));
    page.note("--json and --csv give them all.");
}

fn describe(result: &Compared) -> String {
    joined([
        Some(result.file.clone()),
        result.started.clone(),
        Some(format!("rdmalens {}", result.version)),
        (!result.ok).then(|| "failed".to_owned()),
        result.partial.then(|| "cut short".to_owned()),
    ])
}

fn table<'a>(
    page: &mut dyn Page,
    comparison: &Comparison,
    title: &str,
    changes: impl Iterator<Item = &'a Change>,
) {
    let row = |it: &Change| {
        let unit = if it.unit == Unit::Share { " pt" } else { "%" };
        let verdict = match it.verdict {
            ChangeVerdict::Better => "better",
            ChangeVerdict::Worse => "WORSE",
            ChangeVerdict::Changed => "changed",
            ChangeVerdict::WithinNoise => "in the noise",
            ChangeVerdict::NoiseUnknown => "cannot tell",
        };
        vec![
            it.name.clone(),
            it.unit.show(it.old),
            it.unit.show(it.new),
            format!("{:+.1}{unit}", it.change * 100.0),
            it.noise.map_or("-".into(), |noise| format!("±{:.0}{unit}", noise * 100.0)),
            match comparison.max_regression.is_some_and(|limit| it.is_past(limit)) {
                _ if it.outcome == Some(LimitOutcome::Inconclusive) => "inconclusive".to_owned(),
                true => format!("past limit; {verdict}"),
                false => verdict.to_owned(),
            },
        ]
    };
    let rows: Vec<_> = changes.map(row).collect();
    if !rows.is_empty() {
        page.heading(title);
        page.table(&Table { rows, ..Table::new(&["", "old", "new", "change", "noise", ""]) });
    }
}
