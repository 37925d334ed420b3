//! The two guests, and the programs that bring faults about in them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use lab::{Kernel, Lab, Node, Options};
use tempfile::TempDir;

use super::catalogue::{End, Phase, Signal};
use crate::cargo;

pub struct Rig {
    lab: Lab,
    programs: Vec<PathBuf>,
    folder: TempDir,
}

impl Rig {
    pub fn boot() -> Result<Self> {
        // The tests' build, which also checks for overflow.
        let build = "build --workspace --test cli --bin rdmalens-fault-proxy";
        let rdmalens = cargo::build_with(&mut cargo::command(build))?;
        lab::packages::install(lab::packages::HEADERS)?;
        Lab::prepare(Kernel::default())?;
        let folder = tempfile::tempdir()?;
        // Copies, since guests cache what they read and a build may replace the originals.
        let mut programs = Vec::new();
        for name in ["rdmalens", "rdmalens-fault-proxy"] {
            programs.push(folder.path().join(name));
            std::fs::copy(rdmalens.with_file_name(name), folder.path().join(name))?;
        }
        programs.push(folder.path().join("tripwire.so"));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]).arg(&programs[2]);
        lab::text_of(compile.arg(cargo::workspace_root().join("xtask/src/faults/tripwire.c")))?;
        Self::with(programs, folder)
    }

    fn with(programs: Vec<PathBuf>, folder: TempDir) -> Result<Self> {
        let lab = Lab::boot(Options { path: programs.clone(), ..Options::default() })?;
        Ok(Self { lab, programs, folder })
    }

    /// With new guests, if a case has left the old ones beyond repair.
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

/// What goes before a command, so that it gets `signal` at `phase`.
pub fn tripwire(signal: Signal, phase: Phase) -> String {
    let (number, phase) = (signal as u8, phase.name());
    format!("env TRIP_SIGNAL={number} TRIP_AT={phase} LD_PRELOAD=$(type -P tripwire.so)")
}
