//! The results of all cases, as a Markdown table.

use std::fmt;

use super::outcome::{CaseOutcome, Flaw};
use super::tool::Tool;

#[derive(Default)]
pub struct OutcomeTable(Vec<(String, Tool, CaseOutcome)>);

impl OutcomeTable {
    pub fn add(&mut self, fault: String, tool: Tool, outcome: CaseOutcome) {
        self.0.push((fault, tool, outcome));
    }

    pub fn is_clean(&self) -> bool {
        self.0.iter().all(|(.., outcome)| outcome.is_clean())
    }
}

impl fmt::Display for OutcomeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tools = <Tool as clap::ValueEnum>::value_variants();
        let titles: String = tools.iter().map(|tool| format!(" `{tool}` |")).collect();
        writeln!(f, "| Fault |{titles}\n|---|{}", "---|".repeat(tools.len()))?;
        for row in self.0.chunk_by(|one, next| one.0 == next.0) {
            write!(f, "| {} |", row[0].0)?;
            for tool in tools {
                match row.iter().find(|case| case.1 == *tool) {
                    Some((.., outcome)) => write!(f, " {outcome} |")?,
                    None => write!(f, " |")?,
                }
            }
            writeln!(f)?;
        }
        let tally = Flaw::ALL.map(|(flaw, name)| {
            let count = self.0.iter().filter(|(.., outcome)| outcome.flaws.contains(&flaw)).count();
            format!("{name} {count}")
        });
        writeln!(f, "\nOf {} cases: {}.", self.0.len(), tally.join(", "))
    }
}
