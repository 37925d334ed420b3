//! How a profiled command is named in a result. Its arguments may hold passwords.

use std::borrow::Cow;
use std::ffi::OsString;

/// `quote` writes one word as the system's shell would take it.
pub(super) fn of_command(
    words: &[OsString],
    keeps_arguments: bool,
    quote: fn(&str) -> Cow<'_, str>,
) -> String {
    let shown = words.iter().take(if keeps_arguments { words.len() } else { 1 });
    shown.map(|word| quote(&word.to_string_lossy()).into_owned()).collect::<Vec<_>>().join(" ")
}

/// A first word that names no file may be a whole command in quotes, or `TOKEN=value`.
pub(super) fn of_unstarted(words: &[OsString], keeps_arguments: bool) -> String {
    let word = words[0].to_string_lossy();
    let is_whole = keeps_arguments || std::path::Path::new(&words[0]).exists();
    match word.split_inclusive([' ', '\t', '\n', '=']).next() {
        Some(start) if !is_whole && start.len() < word.len() => format!("\"{start}...\""),
        _ => word.into_owned(),
    }
}
