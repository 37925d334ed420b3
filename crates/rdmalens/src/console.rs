//! The output of a drop-in, which comes a line at a time.

use std::cell::Cell;
use std::process::ExitCode;

use dropins::Console;
use model::Finding;

use crate::{output, progress};

#[derive(Default)]
pub struct Streams {
    /// The other end's test goes on even if our output is lost.
    failure: Cell<Option<anyhow::Error>>,
}

impl Streams {
    /// Says what bears on the figures, or why the run failed.
    pub fn conclude(self, ended: Result<Vec<Finding>, Vec<Finding>>) -> ExitCode {
        let (Ok(findings) | Err(findings)) = &ended;
        output::tell(findings);
        let status = if ended.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
        let Some(error) = self.failure.take() else { return status };
        output::complain(&format!("error: {error:#}"));
        ExitCode::FAILURE
    }
}

impl Console for Streams {
    fn line(&self, text: &str) {
        if let Err(error) = progress::hidden(|| output::print(&format!("{text}\n"))) {
            self.failure.set(Some(error));
        }
    }

    fn note(&self, text: &str) {
        output::complain(&format!(" {text}"));
    }
}
