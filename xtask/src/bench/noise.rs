//! Measures how often `compare --max-regression 10%` is right, on pairs of identical runs over
//! loopback TCP.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::native::{command, run};

const WORKLOADS: [&str; 5] =
    ["latency", "bandwidth", "bandwidth --rate 1Gb/s --time 1s", "connect", "check"];
const PLANTED: f64 = 0.3;

/// How many comparisons ended in each way.
#[derive(Default)]
struct Counts {
    passed: u32,
    inconclusive: u32,
    regression: u32,
}

pub fn run_suite(rdmalens: &Path, pairs: u32) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [old, new, planted] = ["old", "new", "planted"].map(|name| folder.path().join(name));
    let ours = |arguments: &str| {
        let mut command = command("env");
        command.arg(rdmalens).args(arguments.split_whitespace());
        command
    };
    let compare = |new: &Path, counts: &mut Counts| {
        let output = ours("compare --max-regression 10% --json").arg(&old).arg(new).output()?;
        let report: Value =
            serde_json::from_slice(&output.stdout).context("compare gave no result")?;
        match (output.status.code(), report["findings"][0]["cause"].as_str()) {
            (Some(0), None) => counts.passed += 1,
            (Some(1), Some("inconclusive")) => counts.inconclusive += 1,
            (Some(1), Some("regression")) => counts.regression += 1,
            _ => bail!("compare ended with {}: {:#}", output.status, report["findings"]),
        }
        Ok(())
    };
    println!(
        "| Run | Like pairs: passed | Inconclusive | Regression | At most 1 in 20 | Planted 30%: regression | Inconclusive | Passed | At least 19 in 20 |"
    );
    println!("|---|--:|--:|--:|---|--:|--:|--:|---|");
    for workload in WORKLOADS {
        let (mut like, mut worse) = (Counts::default(), Counts::default());
        eprintln!("{pairs} pairs of {workload}");
        for _ in 0..pairs {
            let measure =
                || run(ours(&format!("{workload} --via tcp --json"))).map(|[json, _]| json);
            let (first, second) = (measure()?, measure()?);
            let mut edited: Value = serde_json::from_str(&second)?;
            plant(&mut edited);
            for (file, json) in [(&old, first), (&new, second), (&planted, edited.to_string())] {
                std::fs::write(file, json)?;
            }
            compare(&new, &mut like)?;
            compare(&planted, &mut worse)?;
        }
        let status = |wrong: u32| if wrong * 20 <= pairs { "met" } else { "**missed**" };
        println!(
            "| `{workload}` | {} | {} | {} | {} | {} | {} | {} | {} |",
            like.passed,
            like.inconclusive,
            like.regression,
            status(like.regression),
            worse.regression,
            worse.inconclusive,
            worse.passed,
            status(pairs - worse.regression),
        );
    }
    Ok(())
}

/// Makes a real run's times 30% longer and its rates 30% lower. Its own noise stays in it.
fn plant(result: &mut Value) {
    let Some(fields) = result.as_object_mut() else {
        return result.as_array_mut().into_iter().flatten().for_each(plant);
    };
    for (name, value) in fields {
        match name.as_str() {
            "min" | "mean" | "p50" | "p90" | "p99" | "p999" | "max" | "stdev"
            | "slice_medians_ns" => {
                scale(value, 1.0 + PLANTED);
            }
            "bits_per_second"
            | "messages_per_second"
            | "per_second"
            | "rate_limit_bits_per_second" => {
                scale(value, 1.0 - PLANTED);
            }
            // These sections describe the machine, and hold no measurements.
            "doctor" | "hosts" => {}
            _ => plant(value),
        }
    }
}

fn scale(value: &mut Value, factor: f64) {
    match (value.as_u64(), value.as_f64()) {
        (Some(whole), _) => *value = ((whole as f64 * factor).round() as u64).into(),
        (None, Some(number)) => *value = (number * factor).into(),
        _ => value.as_array_mut().into_iter().flatten().for_each(|it| scale(it, factor)),
    }
}
