//! Helpers for text that is shown to the user.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor or reorder a line. All text from a peer or a
/// file must pass through here before it is shown.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let escape = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() };
    Cow::Owned(text.chars().map(escape).collect())
}

/// Control characters, line separators, and the marks that change the direction of text.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Splits `user@node2` into `user@` and `node2`. It drops the brackets around an IPv6 address.
pub fn user_and_host(destination: &str) -> (&str, &str) {
    let (user, host) = destination.split_at(destination.rfind('@').map_or(0, |at| at + 1));
    (user, host.trim_start_matches('[').trim_end_matches(']'))
}

/// A count with its noun, in the plural if needed: `1 connection`, `2,000 connections`, `2 switches`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with("ss") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", crate::units::grouped(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noun_gets_its_plural() {
        let all =
            [counted(1, "switch"), counted(2, "switch"), counted(0, "pass"), counted(2, "link")];
        assert_eq!(all, ["1 switch", "2 switches", "0 passes", "2 links"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\nµ\u{202e}"), r"a\u{1b}[2J\nµ\u{202e}");
    }
}
