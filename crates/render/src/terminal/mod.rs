//! Lines of at most 100 columns. All text passes through here, so none can drive the terminal.

pub(crate) mod banner;
mod layers;
mod table;

use anstyle::{AnsiColor, Style};
use model::explain::{Dump, DumpWord};
use model::text::printable;
use model::{Finding, Severity};

use crate::page::{self, LayerStack, Page, Picture, Table, Verdict};

const WIDTH: usize = 100;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

#[derive(Default)]
pub(crate) struct Terminal(String);

impl Terminal {
    /// `text` after `lead`, wrapped to hang under itself.
    fn styled(&mut self, style: Style, lead: &str, text: &str) {
        let lead = printable(lead);
        let hanging = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(&lead)
            .subsequent_indent(&hanging)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .break_words(false);
        for line in textwrap::wrap(&printable(text), options) {
            self.0 += &format!("{style}{line}{style:#}\n");
        }
    }

    fn line(&mut self, lead: &str, text: &str) {
        self.styled(Style::new(), lead, text);
    }

    /// A line whose spacing is its layout.
    fn verbatim(&mut self, style: Style, text: &str) {
        self.0 += &format!("{style}{}{style:#}\n", printable(text.trim_end()));
    }

    pub fn finish(self) -> String {
        self.0
    }
}

/// A step that ends in a command has no full stop. Wrapped, the command could not be pasted.
fn ending_command(step: &str) -> Option<(&str, &str)> {
    let (words, rest) = step.rsplit_once(": ").filter(|_| !step.ends_with('.'))?;
    let is_prose = rest.contains(", ") && !rest.contains('\'');
    (!is_prose).then_some((words, rest))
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
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    fn verdict(&mut self, verdict: &Verdict) {
        let style = alarm(verdict.severity).unwrap_or(AnsiColor::Green.on_default().bold());
        self.styled(style, "", &verdict.text);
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
        self.verbatim(Style::new(), &format!("    {text}"));
    }

    fn fact(&mut self, label: &str, width: usize, text: &str) {
        self.line(&format!("  {label:width$} "), text);
    }

    fn table(&mut self, table: &Table) {
        table::write(self, table);
        table.footnote.iter().for_each(|text| self.note(text));
    }

    fn finding(&mut self, finding: &Finding) {
        self.gap();
        self.styled(
            alarm(finding.severity).unwrap_or_default(),
            &format!("{}: ", page::lead(finding.severity)),
            &format!("{} [{}]", finding.summary, page::tag(finding)),
        );
        for (label, lines) in [
            ("Seen", &finding.evidence),
            ("Next", &finding.next_steps.iter().map(ToString::to_string).collect()),
        ] {
            for (index, line) in lines.iter().enumerate() {
                let lead = format!("  {:4}  - ", if index == 0 { label } else { "" });
                match ending_command(line)
                    .filter(|_| label == "Next" && lead.len() + line.chars().count() > WIDTH)
                {
                    Some((words, command)) => {
                        self.line(&lead, &format!("{words}:"));
                        self.verbatim(
                            Style::new(),
                            &format!("{}{command}", " ".repeat(lead.len())),
                        );
                    }
                    None => self.line(&lead, line),
                }
            }
        }
    }

    fn layers(&mut self, stack: &LayerStack<'_>) {
        layers::write(self, stack);
    }

    fn dump(&mut self, dump: &Dump) {
        let is_blank = |word: &&DumpWord| word.meaning.is_none() && word.value == 0;
        // mlx5's twelve reserved words would hide the four that matter.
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
