//! A page of text that fits a terminal. All text is escaped here, so none can drive the terminal.

pub(crate) mod banner;
mod layers;
mod table;
#[cfg(test)]
mod tests;
pub(crate) mod top;
mod words;

use anstyle::{AnsiColor, Style};
use model::explain::{Dump, DumpWord};
use model::text::printable;
use model::{Finding, NextStep, Severity};
use textwrap::{WordSeparator, WordSplitter};
use unicode_width::UnicodeWidthStr;

use crate::page::{self, Headline, LayerStack, Page, Picture, Table};

/// Where sentences wrap in a pipe or a file.
const DEFAULT_COLUMNS: usize = 100;
/// Longer lines of prose are hard to read, however wide the terminal is.
const MOST_PROSE_COLUMNS: usize = 120;
/// A narrower terminal is treated as this wide, and wraps the lines itself.
const FEWEST_COLUMNS: usize = 30;
/// Text that would have less room than this beside its label goes under the label.
const LEAST_ROOM: usize = 20;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

pub(crate) struct Terminal {
    text: String,
    /// The width to fit, or `None` for a pipe or a file.
    columns: Option<usize>,
}

impl Terminal {
    pub fn new(columns: Option<usize>) -> Self {
        Self { text: String::new(), columns: columns.map(|it| it.max(FEWEST_COLUMNS)) }
    }

    fn prose_columns(&self) -> usize {
        self.columns.map_or(DEFAULT_COLUMNS, |columns| columns.min(MOST_PROSE_COLUMNS))
    }

    /// How many columns a line has left after `used`. A pipe or a file has no limit.
    fn room_after(&self, used: usize) -> usize {
        self.columns.unwrap_or(usize::MAX).saturating_sub(used)
    }

    /// Writes `label` and then `text`, whose further lines start under its first word.
    fn styled(&mut self, style: Style, label: &str, text: &str) {
        let indent = width_of(label);
        if self.room_after(indent) < LEAST_ROOM.min(width_of(text)) {
            self.verbatim(style, label);
            return self.styled(style, "    ", text);
        }
        let (label, hanging) = (printable(label), " ".repeat(indent));
        let options = textwrap::Options::new(self.prose_columns())
            .initial_indent(&label)
            .subsequent_indent(&hanging)
            .word_separator(match self.columns {
                Some(_) => WordSeparator::Custom(words::split),
                None => WordSeparator::AsciiSpace,
            })
            .word_splitter(WordSplitter::NoHyphenation)
            .break_words(false);
        for line in textwrap::wrap(&printable(text), options) {
            self.text += &format!("{style}{line}{style:#}\n");
        }
    }

    fn line(&mut self, label: &str, text: &str) {
        self.styled(Style::new(), label, text);
    }

    /// Writes a line that is laid out already, and so is not wrapped.
    fn verbatim(&mut self, style: Style, text: &str) {
        self.text += &format!("{style}{}{style:#}\n", printable(text.trim_end()));
    }

    /// Writes a command on one line. It is indented less if that makes it fit.
    fn indented_command(&mut self, indent: usize, command: &str) {
        let indent = self.room_after(width_of(command)).clamp(2, indent);
        self.verbatim(Style::new(), &(" ".repeat(indent) + command));
    }

    /// A command that does not fit after its step's text gets a line of its own.
    fn next_step(&mut self, label: &str, step: &NextStep) {
        let whole = step.to_string();
        match &step.command {
            Some(command) if label.len() + width_of(&whole) > self.prose_columns() => {
                self.line(label, &format!("{}:", step.text));
                self.indented_command(label.len(), command);
            }
            _ => self.line(label, &whole),
        }
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// The columns that `text` takes once it is escaped. A Chinese character takes two, an accent none.
fn width_of(text: &str) -> usize {
    printable(text).width()
}

/// The spaces that bring `text` up to `width` columns.
fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(width_of(text)))
}

fn alarm(severity: Severity) -> Option<Style> {
    match severity {
        Severity::Error => Some(AnsiColor::Red.on_default().bold()),
        Severity::Warning => Some(AnsiColor::Yellow.on_default().bold()),
        Severity::Info => None,
    }
}

impl Page for Terminal {
    fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    fn headline(&mut self, headline: &Headline) {
        let style = alarm(headline.severity).unwrap_or(AnsiColor::Green.on_default().bold());
        self.styled(style, "", &headline.text);
    }

    fn heading(&mut self, text: &str) {
        self.gap();
        self.styled(BOLD, "", text);
    }

    fn paragraph(&mut self, text: &str) {
        self.line("", text);
    }

    fn note(&mut self, text: &str) {
        self.line("  ", text);
    }

    fn command(&mut self, text: &str) {
        self.indented_command(4, text);
    }

    fn fact(&mut self, label: &str, width: usize, text: &str) {
        self.line(&format!("  {label}{} ", padding(label, width)), text);
    }

    fn table(&mut self, table: &Table) {
        table::write(self, table);
        table.footnote.iter().for_each(|text| self.note(text));
    }

    fn finding(&mut self, finding: &Finding) {
        self.gap();
        let lead = format!("{}: ", page::lead(finding.severity));
        let summary = format!("{} [{}]", finding.summary, page::tag(finding));
        self.styled(alarm(finding.severity).unwrap_or_default(), &lead, &summary);
        let label = |title, index| format!("  {:4}  - ", if index == 0 { title } else { "" });
        for (index, line) in finding.evidence.iter().enumerate() {
            self.line(&label("Seen", index), line);
        }
        for (index, step) in finding.next_steps.iter().enumerate() {
            self.next_step(&label("Next", index), step);
        }
    }

    fn layers(&mut self, stack: &LayerStack<'_>) {
        layers::write(self, stack);
    }

    fn dump(&mut self, dump: &Dump) {
        let is_blank = |word: &&DumpWord| word.meaning.is_none() && word.value == 0;
        // An mlx5 completion has twelve reserved words, which would hide the four that matter.
        let folds = dump.words.iter().filter(is_blank).count() > 6;
        for word in dump.words.iter().filter(|word| !(folds && is_blank(word))) {
            let lead = format!("  [{:2x}] {:08x}  ", word.offset, word.value);
            self.line(&lead, word.meaning.as_deref().unwrap_or("reserved"));
        }
        if folds {
            self.note("The other words are reserved, and zero.");
        }
    }

    fn picture(&mut self, _: Picture<'_>) {}
}
