//! Quoting for the commands that we print. Whatever a log, a peer or a file name holds, it stays
//! one argument when the command is pasted into a shell.

use std::borrow::Cow;

use crate::text::is_unsafe;

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./:%@=,+".contains(c)
}

/// Quotes any text as one word, if it needs quotes. For a name that a command might take for a
/// flag, see [`name`] and [`file()`].
pub fn word(text: &str) -> Cow<'_, str> {
    // zsh expands a word that begins with `=`.
    if !text.is_empty() && !text.starts_with('=') && text.chars().all(is_plain) {
        return Cow::Borrowed(text);
    }
    let escape = |c: char| match c {
        // Within single quotes, csh still acts on `!`, and fish on `\`.
        '\'' | '!' | '\\' => format!(r"'\{c}'"),
        // A control character cannot be printed, so the shell makes it from its bytes.
        _ if is_unsafe(c) => {
            let bytes = c.to_string().into_bytes().into_iter().map(|byte| format!(r"\{byte:03o}"));
            format!("'$'{}''", bytes.collect::<String>())
        }
        _ => c.into(),
    };
    Cow::Owned(format!("'{}'", text.chars().map(escape).collect::<String>()))
}

/// Quotes the name of a host, a device or an interface. A name that is empty or begins with `-` is
/// replaced by `placeholder`: no real one does, and a command would read it as a flag.
pub fn name<'a>(text: &'a str, placeholder: &'a str) -> Cow<'a, str> {
    if text.is_empty() || text.starts_with('-') { Cow::Borrowed(placeholder) } else { word(text) }
}

/// Quotes a path on this machine, to be the last argument of a command. `--` goes before one that
/// begins with `-`.
pub fn file(path: &str) -> String {
    let end_of_flags = if path.starts_with('-') { "-- " } else { "" };
    // cmd knows only double quotes. A name that is not safe in those is quoted for PowerShell.
    let quoted = match cfg!(windows) {
        true if path.chars().all(|c| c.is_alphanumeric() || r"-_./:\".contains(c)) => path.into(),
        true if !path.contains(['"', '$', '`', '%', '!']) => format!("\"{path}\""),
        true => format!("'{}'", path.replace('\'', "''")),
        false => word(path).into_owned(),
    };
    format!("{end_of_flags}{quoted}")
}

/// The flags with which a suggested command reaches its server as this run did, each after a space.
/// `ssh_command` is `None` if the server was running already.
pub fn server_flags(ssh_command: Option<&str>, port: u16) -> String {
    let (ssh, default_port) = match ssh_command {
        None => (String::new(), crate::serve_flags::DEFAULT_PORT),
        Some("ssh") => (" --ssh".to_owned(), 0),
        Some(command) => (format!(" --ssh-command {}", name(command, "YOUR-SSH-COMMAND")), 0),
    };
    if port == default_port { ssh } else { format!("{ssh} --port {port}") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn words_are_quoted_only_when_needed() {
        assert_eq!(word("fe80::1%eth0"), "fe80::1%eth0");
        assert_eq!(word("a; rm 'b'"), r"'a; rm '\''b'\'''");
        assert_eq!(word(""), "''");
    }

    #[test]
    fn nothing_can_be_read_as_a_flag() {
        assert_eq!(name("-oProxyCommand=x", "HOST"), "HOST");
        assert_eq!(name("node-1", "HOST"), "node-1");
        assert_eq!(file("-bad.json"), "-- -bad.json");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn bash_reads_a_word_back_unchanged(text in r#"([ -~µ]|['!\\"$`\n\x1b\u{202e}]|: ){0,16}"#) {
            let quoted = word(&text);
            prop_assert!(!quoted.contains(is_unsafe));
            let line = format!("printf '[%s]' {quoted}");
            let printed = std::process::Command::new("bash").args(["-c", &line]).output().unwrap();
            prop_assert_eq!(String::from_utf8(printed.stdout).unwrap(), format!("[{text}]"));
        }
    }
}
