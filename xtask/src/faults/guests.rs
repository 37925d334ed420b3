//! The two guests, and the programs that inject faults in them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use lab::{Kernel, Lab, LabOptions, Node};
use tempfile::TempDir;

use super::catalogue::{End, RunPhase, Signal};
use crate::cargo;

pub struct FaultGuests {
    lab: Lab,
    programs: Vec<PathBuf>,
    folder: TempDir,
}

impl FaultGuests {
    pub fn boot() -> Result<Self> {
        // Use the tests' build, because it also checks for integer overflow.
        let build = "build --workspace --test cli --bin rdmalens-fault-proxy";
        let rdmalens = cargo::build_with(&mut cargo::command(build))?;
        lab::packages::install(lab::packages::HEADERS)?;
        Lab::prepare(Kernel::default())?;
        let folder = tempfile::tempdir()?;
        // Use copies, because the guests cache what they read and a build may replace the
        // originals.
        let mut programs = Vec::new();
        for name in ["rdmalens", "rdmalens-fault-proxy"] {
            programs.push(folder.path().join(name));
            std::fs::copy(rdmalens.with_file_name(name), folder.path().join(name))?;
        }
        programs.push(folder.path().join("signal_injector.so"));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&programs[2]);
        lab::text_of(
            compile.arg(cargo::workspace_root().join("xtask/src/faults/signal_injector.c")),
        )?;
        Self::with(programs, folder)
    }

    fn with(programs: Vec<PathBuf>, folder: TempDir) -> Result<Self> {
        let lab = Lab::boot(LabOptions { path: programs.clone(), ..LabOptions::default() })?;
        Ok(Self { lab, programs, folder })
    }

    /// Resets the guests for the next case, or boots new ones if the reset fails.
    pub fn reset(self) -> Result<Self> {
        let Err(error) = self.lab.reset() else { return Ok(self) };
        eprintln!("The next case gets new guests: {error:#}");
        drop(self.lab);
        Self::with(self.programs, self.folder)
    }

    pub fn crash(&self) -> Option<String> {
        self.lab.crash()
    }

    pub fn node(&self, end: End) -> &Node {
        self.lab.node(if end == End::Client { 1 } else { 2 })
    }
}

/// Returns a prefix for a command, which makes it receive `signal` at `phase`.
pub fn signal_injector(signal: Signal, phase: RunPhase) -> String {
    let (number, phase) = (signal as u8, phase.name());
    format!("env INJECT_SIGNAL={number} INJECT_AT={phase} LD_PRELOAD=$(type -P signal_injector.so)")
}
