//! `profile` on real MPI programs, which time their own calls: natively over shared memory, and in
//! the lab over Soft-RoCE. Each test needs both CPUs, so they take turns.

#[allow(dead_code, reason = "each test target uses only some of the shared helpers")]
#[path = "../common/harness.rs"]
mod harness;
mod in_lab;
mod native;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

/// Returns `None`, and reports a skip, if the compilers are not installed.
fn take_turn() -> Option<MutexGuard<'static, ()>> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if !lab::packages::missing(lab::packages::MPI).is_ok_and(|missing| missing.is_empty()) {
        lab::skip("a test of MPI programs", "Open MPI, MPICH or their compilers are not installed");
        return None;
    }
    Some(ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Builds a file of `programs/mpi` with a command such as `mpicc.mpich -O2`.
fn build(command: &str, source: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    let program = folder.join(format!("{source}-{}", command.replace(' ', "")));
    let mut words = command.split(' ');
    let mut compiler = Command::new(words.next().unwrap());
    compiler.args(words).arg(format!("{}/tests/programs/mpi/{source}", env!("CARGO_MANIFEST_DIR")));
    let built = compiler.arg("-o").arg(&program).current_dir(folder).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    program
}

fn patterns(mpi: &str) -> PathBuf {
    build(&format!("mpicc.{mpi} -O2 -g -fopenmp -Wall -Wextra -Werror"), "patterns.c")
}

fn list<'a>(report: &'a Value, name: &str) -> &'a [Value] {
    report["profile"][name].as_array().unwrap()
}

/// Checks the first finding, and each call site that the program's own `output` lists.
#[track_caller]
fn assert_right(report: &Value, output: &str, cause: &str, words: &[&str]) {
    let findings = report["findings"].as_array().unwrap();
    let shown = format!("{:#}\n{output}", report["findings"]);
    assert_eq!(findings[0]["cause"], cause, "{shown}");
    assert!(
        words.iter().all(|it| findings[0]["summary"].as_str().unwrap().contains(it)),
        "{shown}"
    );
    assert!(findings.iter().filter_map(|it| it["share"].as_f64()).sum::<f64>() <= 1.0, "{shown}");
    let mut checked = 0;
    for line in output.lines() {
        let [rank, call, caller, line, ns] = line.split(' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        // Sampling cannot time a site that got only a few samples.
        let Some(own_ns) = ns.parse::<f64>().ok().filter(|&ns| ns > 0.5e9) else { continue };
        let is_it = |it: &&Value| {
            it["rank"].as_u64() == rank.parse().ok() && it["line"].as_u64() == line.parse().ok()
        };
        let site = list(report, "sites")
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no line {line}: {shown}"));
        assert_eq!([&site["call"], &site["caller"]], [call, caller]);
        assert!(site["file"].as_str().unwrap().ends_with("mpi/patterns.c"), "{site}");
        let ratio = site["ns"].as_f64().unwrap() / own_ns;
        eprintln!("{cause}: rank {rank} in {call} has {ratio:.3} of its own clock");
        assert!((0.9..1.1).contains(&ratio), "{site} against {own_ns}");
        checked += 1;
    }
    assert!(checked > 0, "{shown}");
}
