//! Checks `doctor`'s rules against copies of other machines' sysfs.
//!
//! The folder's `index.json` is a list of entries. Those whose `file` ends in `.sysfs.tar.gz` are
//! unpacked, read by `inventory` and judged by `diagnose`. Two fields give the right answer:
//!
//! - `ports` is a list of objects. Each has some fields of [`port_rows`], and a `count` of the ports
//!   that must have these values.
//! - `alarms` has an object for each finding above `info`, with its `cause`, and a list of words
//!   that it `mentions`. Any other finding above `info` is a miss.
//!
//! For an entry that has neither, the task prints what it found beside the entry's `right_answer`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use model::machine::Port;
use model::snapshot::Snapshot;
use model::{Finding, Role, Severity};
use serde_json::{Value, json};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name a folder")?);
    let index = folder.join("index.json");
    let text = std::fs::read(&index).with_context(|| format!("cannot read {}", index.display()))?;
    let entries: Vec<Value> = serde_json::from_slice(&text).context("index.json is not a list")?;
    let (mut trees, mut scored, mut right) = (0, 0, 0);
    for entry in &entries {
        let Some(name) = entry["file"].as_str().filter(|it| it.ends_with(".sysfs.tar.gz")) else {
            continue;
        };
        let snapshot = read(&folder.join(name))?;
        let findings = diagnose::judge_snapshot(&snapshot, Role::Client);
        trees += 1;
        if entry["ports"].is_null() && entry["alarms"].is_null() {
            println!("{name} should give: {}", entry["right_answer"]);
            port_rows(&snapshot).iter().for_each(|row| println!("  {row}"));
            findings
                .iter()
                .for_each(|it| println!("  {} {}: {}", it.severity, it.cause, it.summary));
            continue;
        }
        let misses = misses(entry, &port_rows(&snapshot), findings);
        misses.iter().for_each(|miss| println!("{name}: {miss}"));
        scored += 1;
        right += usize::from(misses.is_empty());
    }
    ensure!(trees > 0, "index.json lists no tree");
    println!("{right} of {scored} trees give the answers in index.json");
    if trees > scored {
        println!("{} more have no `ports` or `alarms` there: compare those by eye", trees - scored);
    }
    ensure!(right == scored, "some do not");
    Ok(())
}

fn read(archive: &Path) -> Result<Snapshot> {
    let root = tempfile::tempdir()?;
    lab::text_of(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(root.path()))?;
    Ok(inventory::snapshot_of_tree(root.path())?)
}

fn port_rows(snapshot: &Snapshot) -> Vec<Value> {
    let row = |port: &Port| {
        json!({
            "device": port.name.device,
            "kind": port.kind,
            "state": port.state,
            "is_rail": snapshot.machine.is_rail(&port.name),
            "gigabits": port.bits_per_second.map(|rate| rate / 1_000_000_000),
            "width": snapshot.port(&port.name).map(|it| &it.width),
            "lid": port.lid,
            "numa_node": snapshot.device(&port.name.device).map(|it| it.numa_node),
            "firmware": port.firmware,
        })
    };
    snapshot.machine.ports.iter().map(row).collect()
}

fn misses(entry: &Value, ports: &[Value], mut alarms: Vec<Finding>) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut misses = Vec::new();
    for wanted in list(&entry["ports"]) {
        let fields = || wanted.as_object().into_iter().flatten().filter(|(key, _)| *key != "count");
        let count = ports.iter().filter(|port| fields().all(|(key, it)| port[key] == *it)).count();
        misses.extend((wanted["count"] != count).then(|| format!("{count} ports are {wanted}")));
    }
    alarms.retain(|it| it.severity != Severity::Info);
    for wanted in list(&entry["alarms"]) {
        let words = list(&wanted["mentions"]);
        let is_it = |it: &Finding| {
            let text = format!("{} {}", it.summary, it.evidence.join(" "));
            let is_there = |word: &Value| word.as_str().is_some_and(|word| text.contains(word));
            wanted["cause"] == it.cause.name() && words.iter().all(is_there)
        };
        match alarms.iter().position(is_it) {
            Some(index) => drop(alarms.remove(index)),
            None => misses.push(format!("no finding is {wanted}")),
        }
    }
    misses.extend(alarms.iter().map(|it| format!("{} is not due: {}", it.cause, it.summary)));
    misses
}
