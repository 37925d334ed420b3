//! One line of dat.conf, by libdat2's rules.

use model::text::{counted, printable};

const FIELDS: [&str; 8] = [
    "name",
    "API version",
    "thread safety",
    "default",
    "library",
    "provider version",
    "adapter parameters",
    "platform parameters",
];

/// Why a line cannot be used.
pub(super) struct LineError {
    /// In the message, this follows the entry's name.
    pub problem: String,
    pub fix: String,
}

fn line_error<T>(problem: impl Into<String>, fix: impl Into<String>) -> Result<T, LineError> {
    Err(LineError { problem: problem.into(), fix: fix.into() })
}

/// Splits a line into its fields. Also returns whether its last quote was left open.
pub(super) fn split(line: &str) -> (Vec<String>, bool) {
    let (mut fields, mut rest) = (Vec::new(), line.chars().peekable());
    loop {
        // Unlike libdat2, also skip the no-break spaces of a line that was pasted from a web page.
        while rest.next_if(|c| c.is_whitespace()).is_some() {}
        let mut field = String::new();
        match rest.next() {
            None | Some('#') => return (fields, false),
            Some('"') => loop {
                match rest.next() {
                    Some('"') => break,
                    Some('\\') => field.extend(rest.next()),
                    Some('\u{a0}') => field.push(' '),
                    Some(c) => field.push(c),
                    None => return ([fields, vec![field]].concat(), true),
                }
            },
            Some(first) => {
                field.push(first);
                field.extend(std::iter::from_fn(|| rest.next_if(|c| !c.is_whitespace())));
            }
        }
        fields.push(field);
    }
}

/// Returns the library and the adapter parameters. Fails unless libdat2 would give this line to a
/// program that is built for uDAPL 2.0 without threads, as dtestcm is.
pub(super) fn check(fields: &[String], open_quote: bool) -> Result<(&str, &str), LineError> {
    if open_quote {
        return line_error("has a quote that is never closed", "Close the quote on the same line.");
    }
    if fields.iter().any(|field| field.contains(['\0', '\u{fffd}'])) {
        return line_error("holds bytes that are not text", "Type the line again.");
    }
    if fields.iter().any(|field| field.starts_with(['“', '”', '„', '‘', '\''])) {
        return line_error("has the wrong kind of quotes", "Use plain double quotes: \"ib0 0\".");
    }
    let [_, api, threads, default, library, version, parameters, _] = fields else {
        return wrong_count(fields);
    };
    let shown = |field| printable(field).into_owned();
    match api.split_at_checked(1).and_then(|(kind, number)| Some((kind, pair(number)?))) {
        Some(("u", (2, 0))) => {}
        Some(("u", _)) => {
            let fix = "Use an entry for u2.0, with a library of uDAPL 2.";
            return line_error(format!("is for API version {api}, not u2.0"), fix);
        }
        Some(("k", _)) => {
            return line_error(format!("is for the kernel's API, {api}"), "Use an entry for u2.0.");
        }
        _ => return line_error(format!("has '{}' for its API version", shown(api)), "Write u2.0."),
    }
    // libdat2 looks only at how these two words begin.
    if threads.starts_with("threadsafe") {
        let problem = "is marked threadsafe, and only nonthreadsafe entries are looked up";
        return line_error(problem, "Change its third field to nonthreadsafe.");
    } else if !threads.starts_with("nonthreadsafe") {
        let problem = format!("has '{}' for its thread safety", shown(threads));
        return line_error(problem, "Write nonthreadsafe.");
    }
    if default.starts_with("nondefault") {
        let problem = "is marked nondefault, and such entries are never loaded";
        return line_error(problem, "Change its fourth field to default.");
    } else if !default.starts_with("default") {
        let problem = format!("has '{}' for its fourth field", shown(default));
        return line_error(problem, "Write default.");
    }
    if library.is_empty() {
        let fix = "Write libdaplofa.so.2, or another provider's library.";
        return line_error("names no library", fix);
    }
    if version.split_once('.').is_none_or(|(id, number)| id.is_empty() || pair(number).is_none()) {
        let problem = format!("has '{}' for its provider version", shown(version));
        return line_error(problem, "Write dapl.2.0.");
    }
    Ok((library, parameters))
}

fn wrong_count<T>(fields: &[String]) -> Result<T, LineError> {
    if fields.last().is_some_and(|last| last.ends_with('\\')) {
        let problem = "ends in a backslash, but an entry cannot be continued";
        return line_error(problem, "Put it on one line.");
    }
    let fix = match fields.len() {
        7 => "Add \"\" at its end: the platform parameters are required, though unused.",
        ..7 => &format!("Give all of: {}.", FIELDS.join(", ")),
        _ => "Put the adapter parameters in quotes, as in \"ib0 0\", and # before any comment.",
    };
    line_error(format!("has {}, not 8", counted(fields.len() as u64, "field")), fix)
}

/// Parses a version such as `2.0`.
fn pair(text: &str) -> Option<(u32, u32)> {
    let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
    let (major, minor) = text.split_once('.')?;
    Some((number(major)?, number(minor)?))
}
