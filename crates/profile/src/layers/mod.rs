//! The layer map: what each frame is, by its module or its function.

mod attribution;
mod pattern;

pub(crate) use attribution::{Attribution, attribute, split_at_interrupt};
use model::profile::layer;
use pattern::Pattern;

use crate::modules::UNKNOWN_MODULE;

/// A user's file is a few lines.
const MOST_RULES: usize = 10_000;
const KINDS: [&str; 9] =
    ["function", "module", "shared", "built-in", "reason", "leaf", "wait", "activity", "mark"];

#[derive(Clone)]
struct MapLine {
    kind: &'static str,
    name: String,
    patterns: Vec<Pattern>,
}

#[derive(Clone)]
pub struct LayerMap {
    rules: Vec<MapLine>,
}

/// All that the map says of one frame. Numbers are rules' places in the map.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FrameClass {
    pub layer: Option<&'static str>,
    /// Of a module that does Ethernet too.
    pub is_shared: bool,
    pub is_kernel: bool,
    pub is_unknown: bool,
    pub reason: Option<usize>,
    pub leaf_reason: Option<usize>,
    pub wait: Option<usize>,
    pub activity: Option<usize>,
    pub mark: Option<Mark>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Interrupt,
    /// Run on the way out of other kernel work, which may have caused it.
    SoftInterrupt,
    KernelThread,
    Idle,
}

impl FrameClass {
    pub fn is_rdma(&self) -> bool {
        let others = [layer::APPLICATION, layer::NETWORK, layer::OTHER_KERNEL, layer::UNKNOWN];
        self.layer.is_some_and(|name| !others.contains(&name))
    }
}

impl Default for LayerMap {
    fn default() -> Self {
        let text = concat!(include_str!("layers.txt"), include_str!("windows.txt"));
        Self { rules: parse(text).expect("the built-in map is tested") }
    }
}

impl LayerMap {
    /// A user's lines, ahead of our own. The error names the line.
    pub fn extended(text: &str) -> Result<Self, String> {
        let mut rules = parse(text)?;
        rules.append(&mut Self::default().rules);
        Ok(Self { rules })
    }

    pub(crate) fn name(&self, rule: usize) -> &str {
        &self.rules[rule].name
    }

    pub(crate) fn classify(&self, module: &str, function: &str, is_kernel: bool) -> FrameClass {
        // The compiler's copies, such as `do_poll.constprop.0`, are the same function.
        let plain = function.split('.').next().unwrap_or_default();
        let has =
            |rule: &MapLine, text: &str| rule.patterns.iter().any(|pattern| pattern.fits(text));
        let of_function = |rule: &MapLine| {
            has(rule, plain) || (plain.len() < function.len() && has(rule, function))
        };
        let first =
            |kind: &str| self.rules.iter().position(|rule| rule.kind == kind && of_function(rule));
        let placing = self.rules.iter().find(|rule| match rule.kind {
            "function" => of_function(rule),
            "module" | "shared" => has(rule, module),
            "built-in" => is_kernel && of_function(rule),
            _ => false,
        });
        let of_module = |kind: &str| {
            self.rules.iter().position(|rule| {
                rule.kind == kind
                    && !is_kernel
                    && rule.patterns.iter().any(|it| it.is_exactly(module))
            })
        };
        FrameClass {
            layer: placing.and_then(|rule| layer::ALL.into_iter().find(|name| *name == rule.name)),
            is_shared: placing.is_some_and(|rule| rule.kind == "shared"),
            is_kernel,
            is_unknown: module == UNKNOWN_MODULE,
            reason: of_module("reason").or_else(|| first("reason")),
            leaf_reason: first("leaf"),
            wait: first("wait").or_else(|| of_module("wait")),
            activity: first("activity"),
            mark: first("mark").and_then(|rule| match self.name(rule) {
                "interrupt" => Some(Mark::Interrupt),
                "soft interrupt" => Some(Mark::SoftInterrupt),
                "kernel thread" => Some(Mark::KernelThread),
                "idle" => Some(Mark::Idle),
                _ => None,
            }),
        }
    }
}

fn parse(text: &str) -> Result<Vec<MapLine>, String> {
    let mut rules = Vec::new();
    for (line, number) in text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        let flaw = |what: String| Err(format!("line {number}: {what}"));
        let [kind, name, patterns] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            return flaw(
                "write KIND | NAME | PATTERNS, such as: module | middleware | libmine.so*".into(),
            );
        };
        let Some(place) = KINDS.iter().position(|known| *known == kind) else {
            return flaw(format!("the kinds are {}", KINDS.join(", ")));
        };
        if place < 4 && !layer::ALL.contains(&name) {
            return flaw(format!("the layers are {}", layer::ALL.join(", ")));
        }
        if name.is_empty() || patterns.is_empty() {
            return flaw("it needs a name and at least one pattern".into());
        }
        if rules.len() == MOST_RULES {
            return flaw(format!("a map may have {MOST_RULES} lines"));
        }
        let patterns = patterns.split_whitespace().map(Pattern::new).collect();
        rules.push(MapLine { kind: KINDS[place], name: name.to_owned(), patterns });
    }
    Ok(rules)
}
