//! `fabric` on a simulated subnet beside the stock tools, and on a large file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::native;
use super::ratios::{RatioTable, Target};

const HOSTS: &str = "2000";

/// Starting the simulated subnet takes long, so all rounds run in one. Each prints a word and its
/// time in nanoseconds. ibqueryerrors exits 1 if it finds errors.
const SCRIPT: &str = r#"set -e
    ours() { "$0" fabric; }
    stock() { ibnetdiscover; ibqueryerrors || [ $? = 1 ]; }
    timed() { start=$(date +%s%N); "$1" >"$1.txt"; echo "$1 $(($(date +%s%N) - start))"; }
    for round in $(seq "$1"); do
        if ((round % 2)); then timed ours; timed stock; else timed stock; timed ours; fi
    done
    ibnetdiscover >topology.txt"#;

pub fn run_suite(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    lab::packages::install(&[lab::packages::FABRIC, &["time"]].concat())?;
    let folder = tempfile::tempdir()?;
    let simulate = |flags: &[&str]| {
        let mut command = std::process::Command::new(
            crate::cargo::workspace_root().join("crates/rdmalens/tests/programs/ibsim.sh"),
        );
        command.args(flags).current_dir(&folder);
        command
    };
    let old_errors = r#"PerformanceSet "leaf2"[40] PortCounters.SymbolErrorCounter=7"#;
    let cases: [(&str, &[&str]); 2] =
        [("no errors", &[]), ("old errors on one port", &["--do", old_errors])];
    for (title, flags) in cases {
        let mut command = simulate(flags);
        command
            .args(["--hosts", HOSTS, "--", "bash", "-c", SCRIPT])
            .arg(rdmalens)
            .arg(rounds.to_string());
        let [printed, _] = native::run(command)?;
        let shown = fs::read_to_string(folder.path().join("ours.txt"))?;
        ensure!(shown.contains("2,000 in 2,000 hosts") && shown.starts_with("No fault"), "{shown}");
        let [ours, stock] = ["ours ", "stock "].map(|tool| -> Vec<f64> {
            printed.lines().filter_map(|it| it.strip_prefix(tool)?.parse().ok()).collect()
        });
        let title = format!(
            "Milliseconds for 2,000 hosts with {title}, beside ibnetdiscover and ibqueryerrors"
        );
        table.add(&title, [&ours, &stock], |ns| ns / 1e6, Target::AtMost(1.0));
    }

    // 6,400 hosts have 12,800 links, as many as the largest real fabric that has been read.
    let [topology, _] = native::run(simulate(&["--hosts", "6400", "--radix", "128", "--print"]))?;
    let file = folder.path().join("large.txt");
    fs::write(&file, topology)?;
    let mut command = native::command("/usr/bin/time -f %e,%M");
    command
        .arg(rdmalens)
        .arg("fabric")
        .arg(file)
        .arg("--html")
        .arg(folder.path().join("large.html"));
    let [_, usage] = native::run(command)?;
    let (seconds, kibibytes) = usage.trim().split_once(',').context("time gave no figures")?;
    let megabytes = kibibytes.parse::<f64>()? * 1024.0 / 1e6;
    println!(
        "A file of 12,800 links, with its page: {seconds} s and {megabytes:.0} MB (the targets are 1 s and 100 MB)"
    );
    Ok(())
}
