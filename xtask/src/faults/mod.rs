//! The fault campaign: each command under each fault, between two guests, then the server under
//! load. `docs/reliability.md` holds the scoreboard.

mod catalogue;
mod load;
mod rig;
mod scoreboard;
mod tool;
mod trial;
mod verdict;

use std::time::Instant;

use anyhow::{Result, ensure};
use catalogue::Fault;
use clap::ValueEnum;
use rig::Rig;
use scoreboard::Scoreboard;
use tool::Tool;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// Only the faults whose titles hold one of these texts; `load` is the server under load
    titles: Vec<String>,
    /// Only these commands
    #[arg(long, value_enum, value_delimiter = ',')]
    command: Vec<Tool>,
    /// What CI runs: a fault of each kind, and a light load
    #[arg(long)]
    quick: bool,
    /// Print what both ends said in every case, and not only where it fell short
    #[arg(long)]
    verbose: bool,
}

impl Arguments {
    pub fn quick() -> Self {
        Self { quick: true, ..Self::default() }
    }

    fn wants(&self, title: &str) -> bool {
        self.titles.is_empty() || self.titles.iter().any(|text| title.contains(text))
    }

    fn cases(&self) -> Vec<(Fault, Tool)> {
        let tools = || Tool::value_variants().iter().copied();
        let all = Fault::all().into_iter().flat_map(|fault| tools().map(move |it| (fault, it)));
        // The drop-ins' records have no room for more fields.
        all.filter(|(fault, tool)| *fault != Fault::NewerPeer || !tool.is_drop_in())
            .filter(|case| !self.quick || catalogue::QUICK.contains(case))
            .filter(|(fault, _)| self.wants(&fault.title()))
            .filter(|(_, tool)| self.command.is_empty() || self.command.contains(tool))
            .collect()
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (cases, is_loaded) =
        (arguments.cases(), arguments.wants("load") && arguments.command.is_empty());
    ensure!(is_loaded || !cases.is_empty(), "no case matches; docs/reliability.md lists them");
    let (mut rig, mut board) = (Rig::boot()?, Scoreboard::default());
    for (index, &(fault, tool)) in cases.iter().enumerate() {
        let start = Instant::now();
        let mut verdict = trial::run(&rig, fault, tool);
        if let Some(crash) = rig.crash() {
            eprintln!("{crash}. Booting new guests to run the case again.");
            rig = rig.reset()?;
            verdict = trial::run(&rig, fault, tool);
        }
        let (place, title) = (format!("{}/{}", index + 1, cases.len()), fault.title());
        eprintln!("[{place}] {title}, {tool}: {verdict} ({:.0?})", start.elapsed());
        if arguments.verbose || !verdict.is_clean() {
            eprintln!("{}\n", verdict.transcript);
        }
        board.add(title, tool, verdict);
        rig = rig.reset()?;
    }
    if !cases.is_empty() {
        println!("{board}");
    }
    if is_loaded {
        load::run(&rig, if arguments.quick { load::LIGHT } else { load::FULL })?;
    }
    ensure!(board.is_clean(), "the scoreboard is not clean");
    Ok(())
}
