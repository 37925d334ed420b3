//! Keeps a finding's evidence short, where a cluster could give it thousands of lines.

const MOST_LINES: usize = 10;

/// Returns the first few lines, followed by one that counts the others.
pub(crate) fn first_lines(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut first: Vec<String> = lines.by_ref().take(MOST_LINES).collect();
    if let more @ 1.. = lines.count() {
        first.push(format!("and {} more", model::units::grouped(more as u64)));
    }
    first
}
