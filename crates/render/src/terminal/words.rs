//! Where a sentence may wrap: not between a number and its unit, and not inside backticks.

use itertools::Itertools;
use textwrap::core::Word;

const UNITS: [&str; 9] = ["ns", "us", "ms", "s", "B", "KiB", "MiB", "GiB", "TiB"];
/// Backticks that are more bytes apart than this are probably a log's, and not around a command.
const LONGEST_QUOTE: usize = 80;

/// Splits `text` into the pieces that must each stay on one line.
pub(super) fn split(text: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let quotes = text.match_indices('`').map(|(at, _)| at).tuples();
    let mut quotes = quotes.filter(|(open, close)| close - open <= LONGEST_QUOTE).peekable();
    let may_wrap = move |&at: &usize| {
        while quotes.next_if(|&(_, close)| close < at).is_some() {}
        let (before, after) = text.split_at(at);
        let next_word = after.split([' ', ',', ';', ':', '.', ')']).next().unwrap_or_default();
        let is_figure = before[..at - 1].ends_with(|c: char| c.is_ascii_digit())
            && (UNITS.contains(&next_word) || next_word.ends_with("/s"));
        let is_quoted = quotes.peek().is_some_and(|&(open, _)| open < at);
        !(after.is_empty() || after.starts_with(' ') || is_figure || is_quoted)
    };
    let starts = text.match_indices(' ').map(|(at, _)| at + 1).filter(may_wrap);
    let edges = [0].into_iter().chain(starts).chain([text.len()]);
    Box::new(edges.tuple_windows().map(|(start, end)| Word::from(&text[start..end])))
}
