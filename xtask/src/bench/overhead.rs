//! Measures each tool's own cost for a message, on this machine, with a device that does no work.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::native::{command, free_port, run, serve};
use super::ratios::{RatioTable, Target};
use super::{alternate, figure, numbers_after, perftest_row};

/// The number of messages in the short run. Subtracting its instructions from those of a long run
/// removes the cost of start-up. That cost varies by millions of instructions, because both tools
/// calibrate a clock, so the long run must be much longer.
const SHORT: u64 = 320_000;
const TIMED_COUNT: u64 = 32_000_000;

struct Bench<'a> {
    rdmalens: &'a Path,
    folder: tempfile::TempDir,
}

pub fn run_suite(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    lab::packages::install(&[lab::packages::HEADERS, &["perftest", "valgrind"]].concat())?;
    let bench = Bench { rdmalens, folder: tempfile::tempdir()? };
    bench.build_device()?;
    for (title, ours, theirs, long, most) in [
        ("Instructions a message, posting singly", "--batch 1", "", 6_400_000, 0.5),
        (
            "Instructions a message, posting 32 at a time",
            "--batch 32 --signal-every 32",
            "-l 32 -Q 32",
            96_000_000,
            1.0,
        ),
    ] {
        let ours = instructions(long, |wrapper, count| bench.ours(wrapper, count, ours))?;
        let theirs = instructions(long, |wrapper, count| bench.perftest(wrapper, count, theirs))?;
        table.add(title, [&[ours], &[theirs]], |count| *count, Target::AtMost(most));
    }
    let ours = || {
        Ok(figure(&bench.ours("", TIMED_COUNT, "")?[0], "/bandwidth/0/messages_per_second")? / 1e6)
    };
    let theirs = || Ok(perftest_row(&bench.perftest("", TIMED_COUNT, "")?[0])?[4]);
    let [ours, theirs] = alternate(rounds, [&ours, &theirs])?;
    table.add(
        "Million messages/s, each tool's defaults",
        [&ours, &theirs],
        |rate| *rate,
        Target::AtLeast(4.0),
    );
    Ok(())
}

fn instructions(long: u64, run: impl Fn(&str, u64) -> Result<[String; 2]>) -> Result<f64> {
    let counted = |count| {
        let [_, log] = run("valgrind --tool=callgrind --callgrind-out-file=/dev/null", count)?;
        numbers_after(&log, "Collected")?.first().copied().context("callgrind counted nothing")
    };
    Ok((counted(long)? - counted(SHORT)?) / (long - SHORT) as f64)
}

impl Bench<'_> {
    /// Builds the device twice. rdmalens opens it by the soname of libibverbs. perftest needs other
    /// functions of the real library, so it preloads a copy without that soname.
    fn build_device(&self) -> Result<()> {
        std::fs::write(self.folder.path().join("device.c"), include_str!("zero_cost.c"))?;
        for output in ["preload.so", "libibverbs.so.1 -Wl,-soname,libibverbs.so.1"] {
            let mut cc = command(&format!(
                "cc -O2 -Wall -Wextra -Werror -shared -fPIC device.c -o {output}"
            ));
            cc.current_dir(&self.folder);
            run(cc)?;
        }
        Ok(())
    }

    fn ours(&self, wrapper: &str, count: u64, flags: &str) -> Result<[String; 2]> {
        let on_device = |wrapper: &str, arguments: String| {
            let mut command = command(&format!("env {wrapper}"));
            command.arg(self.rdmalens).args(arguments.split_whitespace());
            command.env("LD_LIBRARY_PATH", self.folder.path());
            command
        };
        let port = free_port()?;
        let _server = serve(on_device("", format!("serve --bind 127.0.0.1 --port {port}")), port)?;
        let test = format!(
            "bandwidth 127.0.0.1 --port {port} --via verbs --size 8 --count {count} --warmup 0"
        );
        run(on_device(wrapper, format!("{test} --timeout 60s --json {flags}")))
    }

    fn perftest(&self, wrapper: &str, count: u64, flags: &str) -> Result<[String; 2]> {
        let port = free_port()?;
        let on_device = |wrapper: &str, host: &str| -> Command {
            // -N turns off perftest's search for the peak rate, which reads the clock for every
            // message.
            let test = format!("ib_write_bw -s 8 -N -F --use_old_post_send -n {count} -p {port}");
            let mut command = command(&format!("{wrapper} {test} {flags} {host}"));
            command.env("LD_PRELOAD", self.folder.path().join("preload.so"));
            command
        };
        let _server = serve(on_device("", ""), port)?;
        run(on_device(wrapper, "127.0.0.1"))
    }
}

#[cfg(test)]
mod tests {
    /// rdmalens refuses a library that lacks one of its functions. CI runs no benchmark, so only
    /// this test would notice.
    #[test]
    fn the_device_has_every_function_that_is_loaded() {
        let bindings = include_str!("../../../crates/abi/src/generated/libibverbs.rs");
        let loaded = bindings.split("get(b\"").skip(1).filter_map(|rest| rest.split_once('\\'));
        let loaded: Vec<&str> = loaded.map(|(name, _)| name).collect();
        assert!(loaded.contains(&"ibv_open_device"), "{loaded:?}");
        let defined: Vec<&str> = include_str!("zero_cost.c").split([' ', '*', '(', ')']).collect();
        for name in loaded {
            assert!(defined.contains(&name), "zero_cost.c lacks {name}");
        }
    }
}
