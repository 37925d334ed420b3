//! The fault campaign. It runs each command under each fault between two guests, and then puts the
//! server under load. `docs/reliability.md` has the results.

mod case;
mod catalogue;
mod guests;
mod load;
mod outcome;
mod table;
mod tool;

use std::time::Instant;

use anyhow::{Result, ensure};
use catalogue::InjectedFault;
use clap::ValueEnum;
use guests::FaultGuests;
use table::OutcomeTable;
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

    fn cases(&self) -> Vec<(InjectedFault, Tool)> {
        let tools = || Tool::value_variants().iter().copied();
        let all =
            InjectedFault::all().into_iter().flat_map(|fault| tools().map(move |it| (fault, it)));
        // The drop-ins' records have a fixed size, so a newer peer cannot add fields.
        all.filter(|(fault, tool)| *fault != InjectedFault::NewerPeer || !tool.is_drop_in())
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
    let (mut guests, mut table) = (FaultGuests::boot()?, OutcomeTable::default());
    for (index, &(fault, tool)) in cases.iter().enumerate() {
        let start = Instant::now();
        let mut outcome = case::run(&guests, fault, tool);
        if let Some(crash) = guests.crash() {
            eprintln!("{crash}. Booting new guests to run the case again.");
            guests = guests.reset()?;
            outcome = case::run(&guests, fault, tool);
        }
        let (place, title) = (format!("{}/{}", index + 1, cases.len()), fault.title());
        eprintln!("[{place}] {title}, {tool}: {outcome} ({:.0?})", start.elapsed());
        if arguments.verbose || !outcome.is_clean() {
            eprintln!("{}\n", outcome.transcript);
        }
        table.add(title, tool, outcome);
        guests = guests.reset()?;
    }
    if !cases.is_empty() {
        println!("{table}");
    }
    if is_loaded {
        load::run(&guests, if arguments.quick { load::LIGHT } else { load::FULL })?;
    }
    ensure!(table.is_clean(), "some cases did not end as expected");
    Ok(())
}
