//! A conclusion: what is wrong, how sure that is, why we think so, and what to do.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::machine::PortName;
use crate::snapshot::LABEL_ONLY;

named_enum! {
    /// How much a finding matters. The most important sorts first.
    pub enum Severity {
        /// Something failed, or will fail.
        Error,
        /// It works, but is slower or less reliable than it should be.
        Warning,
        /// Worth knowing. A healthy machine or run may have these.
        Info,
    }
}

named_enum! {
    /// How sure a rule is of its cause. The surest sorts first.
    pub enum Confidence {
        /// What was seen has no other explanation.
        Certain,
        /// This is the usual explanation, and there are others.
        Likely,
        /// This is one of several explanations.
        Possible,
    }
}

/// The id of the rule that made a finding, such as `port.down`: an area, a dot and a name.
///
/// Several rules can share a [`Cause`]. The id leads to the one place in `diagnose`, or the one
/// entry in a knowledge file, that made the finding.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rule(Cow<'static, str>);

impl Rule {
    /// For a rule that other code has to recognise, and so keeps in a constant.
    pub const fn new(id: &'static str) -> Self {
        Self(Cow::Borrowed(id))
    }

    /// Empty in a result that was saved before findings had rules.
    pub fn id(&self) -> &str {
        &self.0
    }

    fn is_unknown(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&'static str> for Rule {
    fn from(id: &'static str) -> Self {
        Self::new(id)
    }
}

impl From<String> for Rule {
    fn from(id: String) -> Self {
        Self(Cow::Owned(id))
    }
}

/// One thing for the user to do. It is shown as `text: command`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NextStep {
    /// What to do, in words.
    pub text: String,
    /// A line to paste into a shell. It is never wrapped.
    pub command: Option<String>,
}

impl NextStep {
    /// A step that ends in a command. `text` has no closing colon.
    pub fn with_command(text: impl Into<String>, command: impl Into<String>) -> Self {
        Self { text: text.into(), command: Some(command.into()) }
    }

    /// Results that were saved without `commands` mark a command only by their form: it follows
    /// the last colon, is not a list in words, and has no full stop after it.
    fn from_result_without_commands(line: String) -> Self {
        let is_command = |it: &str| !it.ends_with('.') && (!it.contains(", ") || it.contains('\''));
        match line.rsplit_once(": ").filter(|(_, rest)| is_command(rest)) {
            Some((text, command)) => Self::with_command(text, command),
            None => line.into(),
        }
    }
}

impl From<String> for NextStep {
    fn from(text: String) -> Self {
        Self { text, command: None }
    }
}

impl From<&str> for NextStep {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl fmt::Display for NextStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.command {
            Some(command) => write!(f, "{}: {command}", self.text),
            None => f.write_str(&self.text),
        }
    }
}

/// A conclusion of one rule in `diagnose`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(from = "FindingJson", into = "FindingJson")]
pub struct Finding {
    /// The rule that made it.
    pub rule: Rule,
    /// The name that scripts match on.
    pub cause: Cause,
    /// How much it matters.
    pub severity: Severity,
    /// How sure the rule is.
    pub confidence: Confidence,
    /// The conclusion, in one sentence.
    pub summary: String,
    /// What was seen that supports it.
    pub evidence: Vec<String>,
    /// What to do, the most promising first.
    pub next_steps: Vec<NextStep>,
    /// In a profile: how much of the time it accounts for, from 0 to 1.
    pub share: Option<f64>,
    /// The one port that it is about, where the rule says so.
    pub port: Option<PortName>,
}

/// A finding as it is saved. Scripts read `next_steps` as strings, so commands are listed again.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct FindingJson {
    cause: Cause,
    severity: Severity,
    confidence: Confidence,
    summary: String,
    evidence: Vec<String>,
    next_steps: Vec<String>,
    /// The shell commands that end some of `next_steps`, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    commands: Vec<String>,
    /// In a profile: how much of the time it accounts for, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    share: Option<f64>,
    #[serde(default, skip_serializing_if = "Rule::is_unknown")]
    rule: Rule,
    /// The device of the one port that it is about, where the rule says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    /// That port's number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    port: Option<u8>,
}

impl From<Finding> for FindingJson {
    fn from(finding: Finding) -> Self {
        let Finding { rule, cause, severity, confidence, summary, evidence, share, .. } = finding;
        let next_steps = finding.next_steps.iter().map(NextStep::to_string).collect();
        // A finding from before rules and commands is saved again as it was.
        let steps = finding.next_steps.into_iter().filter(|_| !rule.is_unknown());
        let commands = steps.filter_map(|step| step.command).collect();
        let (device, port) = finding.port.map(|name| (name.device, name.port)).unzip();
        Self {
            cause,
            severity,
            confidence,
            summary,
            evidence,
            next_steps,
            commands,
            share,
            rule,
            device,
            port,
        }
    }
}

impl From<FindingJson> for Finding {
    fn from(json: FindingJson) -> Self {
        let FindingJson { rule, cause, severity, confidence, summary, evidence, share, .. } = json;
        let mut commands = json.commands.into_iter().peekable();
        let step = |line: String| {
            if rule.is_unknown() {
                return NextStep::from_result_without_commands(line);
            }
            let text = commands.peek().and_then(|it| line.strip_suffix(it)?.strip_suffix(": "));
            let Some(text) = text else { return NextStep::from(line) };
            NextStep { text: text.to_owned(), command: commands.next() }
        };
        let next_steps = json.next_steps.into_iter().map(step).collect();
        let port = json.device.zip(json.port).map(|(device, port)| PortName { device, port });
        Self { rule, cause, severity, confidence, summary, evidence, next_steps, share, port }
    }
}

impl Finding {
    /// A certain error. The other methods soften it and add to it.
    pub fn new(rule: impl Into<Rule>, cause: Cause, summary: impl Into<String>) -> Self {
        Self {
            rule: rule.into(),
            cause,
            severity: Severity::Error,
            confidence: Confidence::Certain,
            summary: summary.into(),
            evidence: Vec::new(),
            next_steps: Vec::new(),
            share: None,
            port: None,
        }
    }

    /// Like [`Self::new`], for something that works less well than it should.
    pub fn warning(rule: impl Into<Rule>, cause: Cause, summary: impl Into<String>) -> Self {
        Self::new(rule, cause, summary).severity(Severity::Warning)
    }

    /// Like [`Self::new`], for something that is only worth knowing.
    pub fn info(rule: impl Into<Rule>, cause: Cause, summary: impl Into<String>) -> Self {
        Self::new(rule, cause, summary).severity(Severity::Info)
    }

    /// Sets the severity.
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    /// Sets the confidence.
    pub fn confidence(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    /// Says which port it is about. A label from pasted output is no port's name, and is left out.
    pub fn about(self, name: &PortName) -> Self {
        Self { port: (name.port != LABEL_ONLY).then(|| name.clone()), ..self }
    }

    /// Adds a line of evidence.
    pub fn evidence(mut self, line: impl Into<String>) -> Self {
        self.evidence.push(line.into());
        self
    }

    /// Adds any number of lines of evidence, or an optional one.
    pub fn evidence_lines(mut self, lines: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    /// Adds a step. A string is a step without a command.
    pub fn next(mut self, step: impl Into<NextStep>) -> Self {
        self.next_steps.push(step.into());
        self
    }

    /// Adds a step that suits only some readers or situations.
    pub fn next_if(self, applies: bool, step: impl Into<NextStep>) -> Self {
        self.next_steps(applies.then_some(step))
    }

    /// Adds any number of steps, or an optional one.
    pub fn next_steps(mut self, steps: impl IntoIterator<Item = impl Into<NextStep>>) -> Self {
        self.next_steps.extend(steps.into_iter().map(Into::into));
        self
    }

    /// Adds a step that ends in a command. `text` has no closing colon.
    pub fn next_command(self, text: impl Into<String>, command: impl Into<String>) -> Self {
        self.next(NextStep::with_command(text, command))
    }
}

/// Puts the most important first.
pub fn rank(findings: &mut [Finding]) {
    findings.sort_by_key(|finding| (finding.severity, finding.cause.rank()));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn steps_are_strings_in_json_and_keep_their_commands() {
        let finding = Finding::new("port.down", Cause::LINK_DOWN, "down")
            .next("Look: at the cable")
            .next_command("Bring it up", "ip link set a: b up");
        let saved = serde_json::to_value(&finding).unwrap();
        let steps = json!(["Look: at the cable", "Bring it up: ip link set a: b up"]);
        assert_eq!((&saved["next_steps"], &saved["rule"]), (&steps, &json!("port.down")));
        assert_eq!(serde_json::from_value::<Finding>(saved).unwrap(), finding);
    }

    #[test]
    fn a_finding_without_rule_or_commands_is_saved_again_unchanged() {
        let old = json!({
            "cause": "link-down", "severity": "error", "confidence": "certain", "summary": "down",
            "evidence": [], "next_steps": ["Bring it up: ip link set eth0 up"],
        });
        let finding: Finding = serde_json::from_value(old.clone()).unwrap();
        assert_eq!(finding.next_steps[0].command.as_deref(), Some("ip link set eth0 up"));
        assert_eq!(serde_json::to_value(finding).unwrap(), old);
    }
}
