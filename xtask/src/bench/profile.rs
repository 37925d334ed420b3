//! Measures how much profiling slows a program, and what the profiler itself uses.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use lab::Lab;

use super::native::{command, run};
use super::ratios::{RatioTable, Target};
use super::{alternate, client, perftest_row};

pub fn natively(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    lab::packages::install(&[lab::packages::HEADERS, &["time"]].concat())?;
    let folder = tempfile::tempdir()?;
    let within = |line: &str| {
        let mut command = command(line);
        command.current_dir(&folder).env("LD_LIBRARY_PATH", folder.path());
        run(command)
    };
    std::os::unix::fs::symlink(rdmalens, folder.path().join("rdmalens"))?;
    for (name, source, output) in [
        (
            "device.c",
            include_str!("zero_cost.c"),
            "libibverbs.so.1 -shared -fPIC -Wl,-soname,libibverbs.so.1",
        ),
        ("post_loop.c", include_str!("post_loop.c"), "post_loop libibverbs.so.1"),
        ("busy_loop.c", include_str!("busy_loop.c"), "busy_loop"),
        ("blocking_loop.c", include_str!("blocking_loop.c"), "blocking_loop -pthread"),
    ] {
        std::fs::write(folder.path().join(name), source)?;
        within(&format!("cc -O2 -Wall -Wextra -Werror {name} -o {output}"))?;
    }
    let figure = |line: &str| Ok(within(&format!("env {line}"))?[0].trim().parse::<f64>()?);

    let [watched, alone] = alternate(
        rounds,
        [&|| figure("./rdmalens profile -- ./busy_loop"), &|| figure("./busy_loop")],
    )?;
    let title = "A CPU-bound loop (us a turn), sampled at the default rate, beside itself alone";
    table.add(title, [&watched, &alone], |turns| 1e6 / turns, Target::AtMost(1.01));

    // The work between two waits is chosen so that the loop alone blocks 100,000 times a second.
    let steps = figure("./blocking_loop")?;
    let blocking = |start: &str| figure(&format!("{start} ./blocking_loop {steps}"));
    let [watched, alone] =
        alternate(rounds, [&|| blocking("./rdmalens profile --"), &|| blocking("")])?;
    let title = "A loop that blocks 100,000 times a second (us a wait), beside itself alone";
    table.add(title, [&watched, &alone], |waits| 1e6 / waits, Target::AtMost(1.3));

    let profiled = |flags: &str| figure(&format!("./rdmalens profile {flags} -- ./post_loop"));
    let [counted, uncounted] = alternate(rounds, [&|| profiled(""), &|| profiled("--no-calls")])?;
    let added: Vec<f64> =
        counted.iter().zip(&uncounted).map(|(with, without)| with - without).collect();
    let title = "Nanoseconds that counting adds to a post or poll, beside the 10 allowed";
    table.add(title, [&added, &vec![10.0; added.len()]], |ns| *ns, Target::AtMost(1.0));

    // Record as many samples as ten minutes would give at the default rate.
    let start = Instant::now();
    let [_, errors] =
        within("/usr/bin/time -f %M ./rdmalens profile --rate 2490 -- ./busy_loop 60")?;
    let kibibytes: f64 =
        errors.lines().last().and_then(|line| line.parse().ok()).context("time gave no figure")?;
    println!(
        "A minute at ten times the default rate: {:.0} MB (the target is 200), and {:.2} s more than the program (the target is 2)",
        kibibytes * 1024.0 / 1e6,
        start.elapsed().as_secs_f64() - 60.0
    );
    Ok(())
}

/// Merges 2,000 ranks. Each file is a copy of one real recording of a program with many distinct
/// stacks, with its own rank, and with one function renamed so that the ranks' stacks differ.
pub fn merging(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    const RANKS: u32 = 2000;
    lab::packages::install(&[lab::packages::MPI, &["time"]].concat())?;
    let folder = tempfile::tempdir()?;
    let within = |line: &str| {
        let mut command = command(line);
        command.current_dir(&folder);
        run(command)
    };
    std::os::unix::fs::symlink(rdmalens, folder.path().join("rdmalens"))?;
    std::fs::write(folder.path().join("many_stacks.c"), include_str!("many_stacks.c"))?;
    within("mpicc.mpich -O1 -g -Wall -Wextra -Werror many_stacks.c -o many_stacks")?;
    within(
        "mpirun.mpich -np 2 ./rdmalens profile --rate 999 --save real-%r.json -- ./many_stacks",
    )?;
    let real = std::fs::read_to_string(folder.path().join("real-0.json"))?;
    let mut names = String::new();
    for rank in 0..RANKS {
        let copy = real
            .replace("\"rank\": 0", &format!("\"rank\": {rank}"))
            .replace("\"job_size\": 2", &format!("\"job_size\": {RANKS}"))
            .replace("\"step_0\"", &format!("\"step_0_{}\"", rank % 200));
        std::fs::write(folder.path().join(format!("{rank}.json")), copy)?;
        names += &format!(" {rank}.json");
    }
    let merge = || {
        let [_, errors] = within(&format!(
            "/usr/bin/time -f %e,%M ./rdmalens report --save job.json --html job.html{names}"
        ))?;
        let (seconds, kibibytes) = errors.trim().rsplit_once(',').context("time gave no figure")?;
        Ok([seconds.parse::<f64>()?, kibibytes.parse::<f64>()? * 1024.0 / 1e6])
    };
    let [runs] = alternate(rounds, [&merge])?;
    let allowed = vec![[10.0, 500.0]; runs.len()];
    let what = format!("Merging 2,000 ranks of {} kB each into JSON and a page", real.len() / 1000);
    table.add(
        &format!("{what}: seconds, beside the 10 allowed"),
        [&runs, &allowed],
        |it| it[0],
        Target::AtMost(1.0),
    );
    table.add(
        "The same: MB of memory, beside the 500 allowed",
        [&runs, &allowed],
        |it| it[1],
        Target::AtMost(1.0),
    );
    Ok(())
}

pub fn beside_perf(lab: &Lab, rounds: u32, table: &mut RatioTable) -> Result<()> {
    const WRITE_BW: &str = "ib_write_bw -d rxe0 -x 1 -n 1500";
    let under = |profiler: &str| {
        let _server = lab.node(2).try_spawn(WRITE_BW)?;
        lab.node(2).wait_for_tcp_listener(18515);
        Ok(perftest_row(&client(lab, &format!("{profiler} -- {WRITE_BW} node2"))?.stdout)?[3])
    };
    let perf =
        "perf record -a --call-graph dwarf -e cpu-clock -F 249 --no-buildid -o /tmp/perf.data";
    let [ours, perfs] =
        alternate(rounds, [&|| under("rdmalens profile --rate 249"), &|| under(perf)])?;
    let title = "ib_write_bw's MB/s on Soft-RoCE while profiled, beside perf";
    table.add(title, [&ours, &perfs], |rate| *rate, Target::AtLeast(1.0));
    Ok(())
}
