//! Running the host's programs.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// A command that is stopped after 20 minutes, enough for apt on a slow link.
pub fn bounded(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--kill-after=10", "20m"]).arg(program);
    command.stdin(Stdio::null()).env("LC_ALL", "C");
    command
}

/// Returns the command's standard output, or an error with the last lines of its standard error.
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    if !output.status.success() {
        let complaints = String::from_utf8_lossy(&output.stderr);
        bail!("{} ({})", last_lines(&complaints, 5), output.status);
    }
    Ok(output.stdout)
}

/// Runs `command` and returns its standard output. A failing status is an error.
pub fn text_of(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output_of(command)?).into_owned())
}

pub(crate) fn write_program(path: &Path, contents: &[u8]) -> Result<()> {
    fs::write(path, contents)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755)))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// Quotes `word` so that a shell takes it as one word, unchanged.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,=+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_survives_the_shell() {
        for word in ["plain", "", "two words", "it's", "$HOME `id` \\ \"*\"", "a\nb"] {
            let script = format!("printf '[%s]' {}", quote(word));
            assert_eq!(text_of(bounded("sh").args(["-c", &script])).unwrap(), format!("[{word}]"));
        }
    }
}
