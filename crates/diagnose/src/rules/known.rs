//! The rule for a message whose entry in a knowledge file gives the finding directly.

use knowledge::braces::{self, TextPiece};
use model::symptom::KnownMessage;
use model::{Finding, NextStep, shell};

use super::context::FailureContext;

/// Fills the fields of the entry's texts. In a command, each value is quoted as one word.
pub(super) fn judge(
    message: &KnownMessage,
    captures: &[(String, String)],
    context: &FailureContext<'_>,
) -> Finding {
    let (here, there) = (&context.here, &context.there);
    let captured = |label: &str| captures.iter().find(|it| it.0 == label).map_or("", |it| &it.1);
    let in_words = |label: &str| match label {
        "here" => here.name.clone(),
        "Here" => here.subject(),
        "there" => there.name.clone(),
        _ => captured(label).to_owned(),
    };
    let in_command = |label: &str| match label {
        "here" | "Here" => shell::name(here.host.as_deref().unwrap_or(""), "HOST").into_owned(),
        "there" => shell::name(there.host.as_deref().unwrap_or(""), "PEER").into_owned(),
        _ => shell::name(captured(label), &label.to_uppercase()).into_owned(),
    };
    let step = |step: &NextStep| NextStep {
        text: fill(&step.text, in_words),
        command: step.command.as_ref().map(|command| fill(command, in_command)),
    };
    let summary = fill(&message.summary, in_words);
    let finding = Finding::new(message.rule.clone(), message.cause.clone(), summary);
    let finding = finding.severity(message.severity).confidence(message.confidence);
    message.next_steps.iter().map(step).fold(finding, Finding::next)
}

/// The braces were checked when the file was parsed.
fn fill(text: &str, value: impl Fn(&str) -> String) -> String {
    let piece = |piece| match piece {
        TextPiece::Fixed(fixed) => fixed.to_owned(),
        TextPiece::Field(label) => value(label),
    };
    braces::split(text).into_iter().flatten().map(piece).collect()
}
