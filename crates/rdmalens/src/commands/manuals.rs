//! `rdmalens manuals`: writes man pages and shell completions from the same flags as `--help`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::files;

/// Where each shell looks for completions, under a `share` folder.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rdmalens"),
    (Shell::Fish, "fish/vendor_completions.d/rdmalens.fish"),
    (Shell::Zsh, "zsh/site-functions/_rdmalens"),
];

#[derive(clap::Args)]
pub struct Manuals {
    /// The folder to write under, such as ~/.local/share
    share: PathBuf,
}

impl Manuals {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut program = without_hidden_commands(super::Cli::command());
        program.build();
        for command in program.get_subcommands().chain([&program]) {
            let name = command.get_display_name().unwrap_or(command.get_name());
            write(&self.share.join(format!("man/man1/{name}.1")), &man_page(command)?)?;
        }
        for (shell, path) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "rdmalens", &mut script);
            write(&self.share.join(path), &script)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A copy of `program` without its hidden commands. clap_complete would offer those, and clap has no
/// way to remove a command.
fn without_hidden_commands(program: Command) -> Command {
    Command::new("rdmalens")
        .version(env!("CARGO_PKG_VERSION"))
        .about(program.get_about().cloned().unwrap_or_default())
        .before_help(examples(&program))
        .disable_help_subcommand(true)
        .args(program.get_arguments())
        .subcommands(program.get_subcommands().filter(|command| !command.is_hide_set()))
}

fn examples(command: &Command) -> String {
    let texts = command.get_before_help().into_iter().chain(command.get_after_help());
    texts.map(|text| format!("{text}\n")).collect()
}

/// The page is built section by section. clap_mangen's whole page would drop the examples or run
/// their lines together, and its synopsis leaves out the flags' values.
fn man_page(command: &Command) -> io::Result<Vec<u8>> {
    let man = Man::new(command.clone())
        .source(concat!("rdmalens ", env!("CARGO_PKG_VERSION")))
        // An empty field would be left out, and those after it would shift.
        .date("\"\"");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage = command.clone().render_usage().to_string();
    verbatim("SYNOPSIS", usage.lines().map(|line| line.trim_start_matches("Usage:").trim()))
        .to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    let examples = examples(command);
    if !examples.is_empty() {
        let lines = examples.lines().filter(|line| *line != "Examples:");
        verbatim("EXAMPLES", lines.map(|line| line.strip_prefix("  ").unwrap_or(line)))
            .to_writer(&mut page)?;
    }
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    Ok(page)
}

fn verbatim<'a>(heading: &str, lines: impl Iterator<Item = &'a str>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]).control("nf", []);
    for line in lines {
        section.text([roman(line)]);
    }
    section.control("fi", []);
    section
}

fn write(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let (name, is_ours) = (path.display(), is_replaceable(path, contents));
    ensure!(is_ours, "{name} would replace a file that rdmalens did not write: remove it first");
    let failed = || format!("cannot write {name}");
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(failed)?;
    files::replace(path, contents).with_context(failed)
}

/// Whether `path` is absent, empty, or written by rdmalens. Every release's page or script begins
/// with the same line.
fn is_replaceable(path: &Path, contents: &[u8]) -> bool {
    let Ok(metadata) = path.metadata() else { return true };
    let first_line = contents.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_ours = |earlier: Vec<u8>| {
        earlier.starts_with(first_line) && String::from_utf8_lossy(&earlier).contains("rdmalens")
    };
    metadata.is_file() && (metadata.len() == 0 || fs::read(path).is_ok_and(is_ours))
}
