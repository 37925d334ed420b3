//! The places in a program that call a communication library.

use serde::{Deserialize, Serialize};

/// One place that makes a communication call, and the time that one rank spent in that call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Site {
    /// The outermost communication call on the stack, such as `MPI_Waitall`. If it has no symbol,
    /// this is its library in brackets.
    pub call: String,
    /// The program's function that made it. Without symbols it is an address and a module. It is
    /// empty if the stack did not reach that far.
    pub caller: String,
    /// The source file of the call. Null without debug information.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Null unless a launcher started the program.
    pub rank: Option<u32>,
    /// On a CPU and blocked together, as a clock around the call would show it.
    pub ns: u64,
    /// The layers beneath the call, largest first. They add up to `ns`.
    pub layers: Vec<SiteLayer>,
}

/// The part of a call site's time that went to one layer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SiteLayer {
    /// The layer.
    pub name: String,
    /// On a CPU and blocked together.
    pub ns: u64,
}

impl Site {
    /// What is the same for this place in every rank.
    pub fn place(&self) -> (&str, &str, Option<&str>, Option<u32>) {
        (&self.call, &self.caller, self.file.as_deref(), self.line)
    }

    /// The file without its folders, and the line: `halo.c:67`.
    pub fn short_line(&self) -> Option<String> {
        let name = self.file.as_deref()?.rsplit(['/', '\\']).next()?;
        Some(self.line.map_or(name.to_owned(), |line| format!("{name}:{line}")))
    }

    /// Names the place in a sentence: `MPI_Waitall, called from exchange (halo.c:67)`.
    pub fn title(&self) -> String {
        let line = self.short_line().map(|it| format!(" ({it})")).unwrap_or_default();
        match self.caller.as_str() {
            "" => self.call.clone(),
            caller => format!("{}, called from {caller}{line}", self.call),
        }
    }
}
