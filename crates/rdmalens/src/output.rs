//! Where a result goes: standard output, and a file if asked.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use model::text::printable;
use model::{Report, Severity};
use render::Detail;
use terminal_size::{Height, Width, terminal_size_of};

use crate::files::{self, Kind, OutputFile};
use crate::{os, progress};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print the result's tables as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Write the result as JSON to this file too
    #[arg(long, value_name = "FILE", value_parser = OutputFile::parser(), value_hint = clap::ValueHint::FilePath)]
    save: Option<OutputFile>,
    /// Write the result as a page with charts, which needs no other file and no network
    #[arg(long, value_name = "FILE", value_parser = OutputFile::parser(), value_hint = clap::ValueHint::FilePath)]
    html: Option<OutputFile>,
    /// What a flag such as `--save /dev/stdout` sends to standard output.
    #[arg(skip)]
    printed_by_flag: OnceLock<Option<Kind>>,
}

type Format = fn(&Report) -> String;

impl Output {
    /// Whether standard output is for a program to read.
    pub fn is_data(&self) -> bool {
        self.json || self.csv
    }

    pub fn is_saved(&self) -> bool {
        self.files().next().is_some()
    }

    fn files(&self) -> impl Iterator<Item = (Kind, &OutputFile, Format)> {
        let all =
            [(Kind::Result, &self.save, json as Format), (Kind::Page, &self.html, render::html)];
        all.into_iter().filter_map(|(kind, file, format)| Some((kind, file.as_ref()?, format)))
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.save.iter_mut().chain(&mut self.html).map(|file| &mut file.path)
    }

    /// Ahead of the run: that the files can be written, and would replace none of `inputs`.
    pub fn check(&self, inputs: &[PathBuf]) -> anyhow::Result<()> {
        self.check_with(inputs, Vec::new())
    }

    /// `more` are other files that the command writes.
    pub fn check_with<'a>(
        &'a self,
        inputs: &[PathBuf],
        more: Vec<(Kind, &'a OutputFile)>,
    ) -> anyhow::Result<()> {
        let outputs: Vec<_> =
            self.files().map(|(kind, file, _)| (kind, file)).chain(more).collect();
        files::check_all(&outputs, inputs)?;
        let mut printed = outputs.iter().filter(|(_, file)| file.is_standard_output());
        _ = self.printed_by_flag.set(printed.next().map(|&(kind, _)| kind));
        Ok(())
    }

    /// The result of a run, whose failure is ours.
    pub fn deliver(&self, report: &Report, detail: Detail) -> anyhow::Result<ExitCode> {
        let is_kept = self.deliver_saved(report, detail);
        // Whoever sent the report elsewhere must still see that the run failed.
        if !report.ok && (self.is_data() || !io::stdout().is_terminal()) {
            for finding in
                report.findings.iter().filter(|finding| finding.severity == Severity::Error)
            {
                complain(&format!("error: {} [{}]", finding.summary, finding.cause));
            }
        }
        Ok(if report.ok && is_kept { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Returns whether all was written.
    pub fn deliver_saved(&self, report: &Report, detail: Detail) -> bool {
        let is_written = self.write_files(report);
        let shown = match self.printed_by_flag.get().copied().flatten() {
            // A closed standard output loses nothing that a file holds.
            _ if self.is_saved() && os::streams::is_stdout_closed() => return is_written,
            Some(Kind::Result) if self.json => return is_written,
            _ if self.json => json(report),
            _ if self.csv => render::csv(report),
            // The text would spoil the JSON or the page for the program that reads it.
            Some(_) => return is_written,
            None => render::text(report, detail, stdout_columns()),
        };
        is_written & succeeded(vec![print(&shown)])
    }

    /// To standard error, since standard output is another program's.
    pub fn deliver_aside(&self, report: &Report, is_quiet: bool) -> bool {
        let is_written = self.write_files(report);
        if is_quiet && report.profile.is_some() {
            return is_written;
        }
        let text = format!("\n{}", render::text(report, Detail::Full, stderr_columns()));
        let shown = anstream::stderr().write_all(text.as_bytes());
        let is_lost = shown.is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
        is_written && (self.is_saved() || !is_lost)
    }

    fn write_files(&self, report: &Report) -> bool {
        succeeded(
            self.files().map(|(kind, file, format)| file.save(kind, &format(report))).collect(),
        )
    }
}

/// The width that text for standard output must fit, or `None` for a pipe or a file.
pub fn stdout_columns() -> Option<usize> {
    columns(terminal_size_of(io::stdout()))
}

fn stderr_columns() -> Option<usize> {
    columns(terminal_size_of(io::stderr()))
}

/// As POSIX asks, `COLUMNS` overrides the terminal's own width if it is a number above 0.
fn columns(terminal: Option<(Width, Height)>) -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    asked.filter(|&it| it > 0).or(terminal.map(|(Width(columns), _)| columns.into()))
}

fn json(report: &Report) -> String {
    serde_json::to_string_pretty(report).expect("a report is plain data") + "\n"
}

/// Tells of each error, so that one does not hide the next.
pub fn succeeded(results: Vec<anyhow::Result<()>>) -> bool {
    let errors: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    errors.iter().for_each(|error| complain(&format!("error: {error:#}")));
    errors.is_empty()
}

/// To standard output, with colour only on a terminal. A reader such as `head` may stop early,
/// which is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    ensure!(!os::streams::is_stdout_closed(), "cannot print: standard output is closed");
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot print")
        }
        _ => Ok(()),
    }
}

/// One line to standard error, which may be gone too.
pub fn complain(line: &str) {
    // In one write, so that lines from several threads or ranks do not mix.
    let line = format!("{}\n", printable(line));
    let _ = progress::hidden(|| io::stderr().write_all(line.as_bytes()));
}

/// Findings to standard error, for a command that has no report.
#[cfg(target_os = "linux")]
pub fn tell(findings: &[model::Finding]) {
    let _ = anstream::stderr().write_all(render::findings(findings, stderr_columns()).as_bytes());
}

#[cfg(target_os = "linux")]
pub fn fail(findings: &[model::Finding]) -> ExitCode {
    tell(findings);
    ExitCode::FAILURE
}
