//! `profile --import` on a synthetic xperf trace of 1 GB.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

const BYTES: usize = 1_000_000_000;
const CPUS: u64 = 16;
const HEADER: &str = "BeginHeader
SampledProfile, TimeStamp, Process Name ( PID), ThreadID, PrgrmCtr, CPU, Image!Function, Count
Stack, TimeStamp, ThreadID, No., Address, Image!Function
EndHeader
";

/// Writes the trace. Each sample has 24 frames chosen from 20,000 functions, so nearly all stacks
/// differ. A quarter of the stacks end in the provider.
fn write_trace(path: &Path) -> Result<()> {
    let (mut file, mut written) = (BufWriter::new(File::create(path)?), 0);
    let mut random = fastrand::Rng::with_seed(1);
    file.write_all(HEADER.as_bytes())?;
    for sample in 0.. {
        let (at, cpu) = (sample / CPUS * 1000, sample % CPUS);
        let mut text = format!(
            "SampledProfile, {at}, solver.exe (42), {cpu}, 0x1, {cpu}, solver.exe!0x1, 1\n"
        );
        for number in 1..=24 {
            let place = match number {
                1 if sample % 4 == 0 => format!("mlx5nd.dll!{:#018x}", random.u64(..1 << 24)),
                _ => format!(
                    "solver.exe!Mesh<int,std::vector<double> >::step{}",
                    random.u32(..20_000)
                ),
            };
            text += &format!(
                "    Stack, {at:>10}, {cpu:>10}, {number:>3}, {:#018x}, {place}\n",
                random.u64(..1 << 44)
            );
        }
        file.write_all(text.as_bytes())?;
        written += text.len();
        if written >= BYTES {
            break;
        }
    }
    Ok(file.flush()?)
}

pub fn run_suite(rdmalens: &Path) -> Result<()> {
    lab::packages::install(&["time"])?;
    let folder = tempfile::tempdir()?;
    let [trace, memory] = ["trace.txt", "memory"].map(|name| folder.path().join(name));
    write_trace(&trace)?;
    let mut import = Command::new("/usr/bin/time");
    import.args(["--format", "%M", "--output"]).arg(&memory).arg(rdmalens);
    import.args(["profile", "--json", "--import"]).arg(trace);
    let start = Instant::now();
    let json = String::from_utf8(import.output().context("cannot run GNU time")?.stdout)?;
    let seconds = start.elapsed().as_secs_f64();
    let [application, provider] =
        [0, 1].map(|layer| super::figure(&json, &format!("/profile/layers/{layer}/cpu_ns")));
    ensure!((application? / provider? - 3.0).abs() < 0.001, "the shares are not the trace's");
    let megabytes = std::fs::read_to_string(memory)?.trim().parse::<f64>()? * 1024.0 / 1e6;
    let outcome = if megabytes < 200.0 { "met" } else { "**missed**" };
    println!("1 GB took {seconds:.1} s, and {megabytes:.0} MB of memory. Under 200 MB: {outcome}");
    Ok(())
}
