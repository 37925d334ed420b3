//! Checks `explain` against a folder of logs whose `index.json` holds the right answers.
//! `CONTRIBUTING.md` gives the format.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn run(folder: &Path) -> Result<()> {
    let index = folder.join("index.json");
    let text = std::fs::read(&index).with_context(|| format!("cannot read {}", index.display()))?;
    let index: Value = serde_json::from_slice(&text).context("index.json is not JSON")?;
    let entries =
        index.get("logs").unwrap_or(&index).as_array().context("index.json has no list")?;
    ensure!(!entries.is_empty(), "index.json lists no log");
    let rdmalens = crate::cargo::build_rdmalens_unoptimised()?;
    let mut right = 0;
    for entry in entries {
        let name = entry["file"].as_str().context("an entry names no file")?;
        let path = folder.join(name);
        let misses = misses(entry, &explain(&rdmalens, &path)?);
        misses.iter().for_each(|miss| println!("{name}: {miss}"));
        right += usize::from(misses.is_empty());
    }
    println!("{right} of {} logs give the answers in index.json", entries.len());
    ensure!(right == entries.len(), "some do not");
    Ok(())
}

fn explain(rdmalens: &Path, log: &Path) -> Result<Value> {
    let output = Command::new(rdmalens).args(["explain", "--json"]).arg(log).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn misses(entry: &Value, report: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (completions, findings) =
        (list(&report["explain"]["completions"]), list(&report["findings"]));
    let cause = findings.first().map_or(&Value::Null, |finding| &finding["cause"]);
    let mut misses = Vec::new();
    if entry["healthy"] == true {
        misses.extend(
            (!completions.is_empty() || !findings.is_empty())
                .then(|| format!("healthy, and {cause} was found")),
        );
        return misses;
    }
    match entry["first_cause"].as_array() {
        Some(wanted) if !wanted.contains(cause) => {
            misses.push(format!("the first cause is {cause}, not one of {}", entry["first_cause"]));
        }
        None if findings.is_empty() => misses.push("nothing was found".into()),
        _ => {}
    }
    if let Some(wanted) = entry["completion"].as_object() {
        let is_it = |found: &Value| wanted.iter().all(|(key, value)| found[key] == *value);
        misses.extend((!completions.iter().any(is_it)).then(|| {
            format!(
                "no completion is {}; the first is {}",
                entry["completion"],
                completions.first().unwrap_or(&Value::Null)
            )
        }));
    }
    misses
}
