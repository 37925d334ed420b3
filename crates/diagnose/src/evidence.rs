//! Evidence that several rules write in the same way.

use model::Finding;

/// The most lines of one kind in a finding, where a cluster could give it thousands.
const MOST_LINES: usize = 10;

/// Returns the first few lines, followed by one that counts the others.
pub(crate) fn first_lines(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    first_few(lines, MOST_LINES)
}

/// Returns up to `most` items, followed by one that counts the others.
pub(crate) fn first_few(items: impl IntoIterator<Item = String>, most: usize) -> Vec<String> {
    let mut items = items.into_iter();
    let mut first: Vec<String> = items.by_ref().take(most).collect();
    if let more @ 1.. = items.count() {
        first.push(format!("and {} more", model::units::grouped(more as u64)));
    }
    first
}

/// Completes a finding about round trips that were judged with their lost requests.
pub(crate) fn with_advice_on_losses(finding: Finding) -> Finding {
    finding
        .evidence("A request that got no answer counts as endlessly slow.")
        .next("Look for drops at both ends and on the switches between.")
}
