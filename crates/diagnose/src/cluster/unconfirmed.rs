//! The findings about outliers that no confirmed fault explains.
//!
//! A test is given as its index among the pattern's tests.

use model::text::counted;
use model::{Cause, Finding, Severity};

use super::isolation::FaultIsolation;
use super::rail_nodes::{RAISE_SERVER_LIMIT, RailNodes, short_list};

fn count(tests: &[usize]) -> String {
    counted(tests.len() as u64, "pair")
}

impl RailNodes<'_> {
    /// Without `is_whole_run`, the pairs that failed and those that a retest cleared are left out.
    pub fn unconfirmed(
        &self,
        found: &FaultIsolation,
        is_whole_run: bool,
    ) -> impl Iterator<Item = Finding> + use<> {
        let failures = self.unconfirmed_failures(found).filter(|_| is_whole_run);
        failures.into_iter().chain(self.unconfirmed_slow_pairs(found, is_whole_run))
    }

    fn pair_names(&self, tests: &[usize]) -> String {
        short_list(tests.iter().map(|&index| self.pair_name(self.tests[index].pair)))
    }

    fn unconfirmed_failures(&self, found: &FaultIsolation) -> Option<Finding> {
        let failed: Vec<usize> =
            found.unexplained().filter(|&it| self.tests[it].failure().is_some()).collect();
        let failures = || {
            failed.iter().filter_map(|&it| Some((self.tests[it].pair, self.tests[it].failure()?)))
        };
        let corrupt = failures().find(|(_, it)| it.cause == Cause::DATA_CORRUPT);
        let (pair, example) = corrupt.or(failures().next())?;
        let is_open = failed.iter().any(|it| found.not_retested.contains(it));
        let outcome =
            if is_open { "not all were retested" } else { "not again when retested alone" };
        let summary = format!("{} failed{}, and {outcome}", count(&failed), self.on_rail);
        // Wrong data is never chance. And a loaded pattern is run to find exactly the failures
        // that do not happen to a pair alone.
        let is_error = corrupt.is_some() || is_open || self.limits.is_loaded;
        let step = match example.cause == Cause::SERVER_LIMIT {
            true => RAISE_SERVER_LIMIT,
            false => "Run it again: a failure that returns at one node points there.",
        };
        let finding = Finding::new("cluster.unconfirmed-failure", example.cause.clone(), summary)
            .evidence(self.pair_names(&failed))
            .evidence(format!("{}: {}", self.pair_name(pair), example.summary));
        let severity = if is_error { Severity::Error } else { Severity::Warning };
        Some(finding.severity(severity).next(step))
    }

    fn unconfirmed_slow_pairs(&self, found: &FaultIsolation, is_whole_run: bool) -> Vec<Finding> {
        let [cleared, uncertain, not_retested] =
            [&found.cleared, &found.uncertain, &found.not_retested].map(|tests| -> Vec<usize> {
                tests.iter().copied().filter(|&it| self.tests[it].failure().is_none()).collect()
            });
        let note = |rule: &'static str, tests: &[usize], what: &str, outcome: &str| {
            let summary = format!("{} {what}{}, {outcome}", count(tests), self.on_rail);
            Finding::info(rule, Cause::UNCONFIRMED, summary).evidence(self.pair_names(tests))
        };
        let mut findings = Vec::new();
        if !not_retested.is_empty() && !found.assumes_rest_healthy {
            let outcome = "and the run ended before a retest";
            let finding = note("cluster.not-retested", &not_retested, "looked slow", outcome);
            let step = "Mend or leave out what is named here, and run it again.";
            findings.push(finding.severity(Severity::Warning).next(step));
        }
        if !uncertain.is_empty() {
            let outcome = "but the others vary too much to be sure";
            let finding = note("cluster.too-noisy", &uncertain, "stayed slow alone", outcome);
            findings.push(finding.next("Run it again on quiet nodes, or with a longer --time."));
        }
        // A shared link already explains why pairs were slow only in the pattern.
        if is_whole_run && !cleared.is_empty() && found.shared_link.is_none() {
            let mut finding =
                note("cluster.cleared", &cleared, "looked slow", "and not when retested alone");
            if found.assumes_rest_healthy && !not_retested.is_empty() {
                let milder = count(&not_retested);
                finding.evidence.push(format!("{milder} that stood out less had no retest"));
            }
            findings.push(finding);
        }
        findings
    }

    /// Limits apply to a pair alone. So a pair that missed one in the pattern needs a retest to pass.
    pub fn missed_limits(&self, found: &FaultIsolation) -> Option<Finding> {
        let on = &self.on_rail;
        let misses = |&index: &usize| self.limits.misses_any_given(&self.tests[index].reading);
        let open: Vec<usize> = found.not_retested.iter().copied().filter(misses).collect();
        if !open.is_empty() {
            let pairs = count(&open);
            let summary =
                format!("{pairs} missed a limit in the pattern{on}, and had no retest alone");
            let finding = Finding::new("cluster.limit-not-retested", Cause::INCONCLUSIVE, summary)
                .evidence(self.pair_names(&open))
                .next("Run it on fewer nodes at a time, so that each such pair can be retested.");
            return Some(finding.next("Or give a limit that pairs can meet while the others run."));
        }
        let (severity, outcome) = match found.not_retested[..] {
            _ if found.past_limit == 0 => return None,
            [] => (Severity::Warning, "; each met it when retested alone"),
            _ if found.assumes_rest_healthy => (Severity::Warning, "; those retested alone met it"),
            _ => (Severity::Error, ", and not all were retested"),
        };
        let pairs = counted(found.past_limit as u64, "pair");
        let summary = format!("{pairs} missed the expected figure in the pattern{on}{outcome}");
        let finding = Finding::new("cluster.limit-in-pattern", Cause::LIMIT_NOT_MET, summary);
        Some(finding.severity(severity))
    }
}
