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
    table.add(title, [&watched, &alone], |turns| 1e6 / turns, Target::AtMost(1.02));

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
