//! The output of a drop-in, which comes a line at a time.

use std::cell::Cell;
use std::process::ExitCode;

use dropins::Console;
use model::Finding;

use crate::{output, progress};

#[derive(Default)]
pub struct DropInConsole {
    /// A failure to print. It is reported at the end, so that the other end can finish its test.
    failure: Cell<Option<anyhow::Error>>,
}

impl DropInConsole {
    /// Prints the findings, which are warnings after a run that worked and else say why it failed.
    /// Returns the exit status.
    pub fn conclude(self, ended: Result<Vec<Finding>, Vec<Finding>>) -> ExitCode {
        let (Ok(findings) | Err(findings)) = &ended;
        output::print_findings(findings);
        output::status(output::succeeded(self.failure.take().map(Err)) && ended.is_ok())
    }
}

impl Console for DropInConsole {
    fn line(&self, text: &str) {
        if let Err(error) = progress::hidden(|| output::print(&format!("{text}\n"))) {
            self.failure.set(Some(error));
        }
    }

    fn note(&self, text: &str) {
        output::complain(&format!(" {text}"));
    }
}
