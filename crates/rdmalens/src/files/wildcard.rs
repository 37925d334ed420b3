//! `report --save rank-*.json`: the shell gives the first match to the flag and the rest to the
//! command. The first is a result, and is no input, so no other check would protect it.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use model::Report;

use super::Kind;
use crate::{os, saved};

/// `path` holds an earlier output of this kind.
pub(super) fn check(kind: Kind, path: &Path, inputs: &[PathBuf]) -> anyhow::Result<()> {
    let arguments: Vec<PathBuf> = os::arguments().into_iter().map(PathBuf::from).collect();
    let next = arguments.iter().skip_while(|word| *word != path).nth(1);
    let Some(next) = next.filter(|it| inputs.contains(it) && it.extension() == path.extension())
    else {
        return Ok(());
    };
    let [first, second] = [path, next].map(|it| it.to_string_lossy().to_lowercase());
    let is_in_order = first < second;
    let [first, second] = [first, second].map(|it| it.replace(|c: char| c.is_ascii_digit(), ""));
    // A run's own result is an earlier output only if it is a copy of the one input.
    let is_copy = |old: &Report| {
        inputs.len() == 1 && saved::read(next).is_ok_and(|new| is_same_run(old, &new))
    };
    let is_no_earlier_output =
        || saved::read(path).is_ok_and(|it| is_of_one_run(&it) && !is_copy(&it));
    ensure!(
        !(first == second || is_in_order && is_no_earlier_output()),
        "{flag} {} would replace what looks like the first match of a wildcard: give {flag} a name of its own. If you mean that file, put {flag} after the others",
        path.display(),
        flag = kind.flag(),
    );
    Ok(())
}

fn is_of_one_run(report: &Report) -> bool {
    let is_merged =
        report.hosts.is_empty() && report.profile.as_ref().is_some_and(|it| it.parts.len() > 1);
    !is_merged && report.compare.is_none() && report.explain.is_none()
}

/// Limits that were judged since may have changed its findings.
fn is_same_run(old: &Report, new: &Report) -> bool {
    let figures = |it: &Report| Report { findings: Vec::new(), ok: true, ..it.clone() };
    figures(old) == figures(new)
}
