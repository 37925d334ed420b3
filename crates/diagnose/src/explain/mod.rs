//! The findings of the `explain` command: for logs, and for codes that come without a log.

pub(crate) mod codes;
mod dump;
mod logs;

use model::Report;
use model::explain::Explanation;
use model::logged::LogSummary;

/// Makes the report on `codes` and `logs`. It is `ok` whatever they show, because they were read.
pub fn explain(codes: &[codes::Code], logs: LogSummary) -> Report {
    let findings = [codes::findings(codes), logs::findings(&logs)].concat();
    let LogSummary { files, completions, completions_omitted, dumps, .. } = logs;
    let dumps = dumps.iter().filter_map(|it| dump::annotate(it, &files[it.place.file].name));
    let dumps = dumps.collect();
    let partial = files.iter().any(|file| file.cut_short.is_some());
    let explain = Some(Explanation { files, completions, completions_omitted, dumps });
    Report { ok: true, partial, findings, explain, ..Report::default() }
}
