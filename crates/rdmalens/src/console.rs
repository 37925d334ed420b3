//! The output of a drop-in, which comes a line at a time.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use dropins::Console;
use model::Finding;

use crate::output;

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
        erase_progress();
        if let Err(error) = output::print(&format!("{text}\n")) {
            self.failure.set(Some(error));
        }
    }

    fn note(&self, text: &str) {
        erase_progress();
        output::complain(&format!(" {text}"));
    }
}

fn erase_progress() {
    if io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
}
