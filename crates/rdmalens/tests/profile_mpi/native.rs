//! Ranks on this machine, which talk through shared memory.

use serde_json::Value;

use crate::harness::*;
use crate::{assert_right, build, list, patterns, take_turn};

const LAUNCHERS: [(&str, &str); 2] =
    [("openmpi", "mpirun.openmpi --allow-run-as-root --oversubscribe"), ("mpich", "mpirun.mpich")];
const SLOW_RANK: [&str; 3] = ["MPI_Waitall", "rank 1", "refine_mesh"];

/// Runs a script that saves `job.json`, and returns that with what the script printed.
fn job(script: &str) -> (Value, Finished, tempfile::TempDir) {
    let (finished, folder) = shell(&format!("set -e; export HELPER_SLEEP_US=1000; {script}"));
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    (saved(&folder, "job.json"), finished, folder)
}

#[test]
fn each_pattern_gets_its_finding_and_its_call_sites_times() {
    let Some(_turn) = take_turn() else { return };
    let cases: [(&str, &str, &[&str]); 4] = [
        ("halo", "load-imbalance", &SLOW_RANK),
        ("hybrid", "load-imbalance", &["MPI_Waitall", "rank 1"]),
        ("collective", "middleware-bound", &["copying"]),
        ("datatype", "middleware-bound", &["packing datatypes"]),
    ];
    for (mpi, mpirun) in LAUNCHERS {
        let program = patterns(mpi);
        for (pattern, cause, words) in cases {
            let (report, finished, _folder) = job(&format!(
                "{mpirun} -np 2 $0 profile --save r%r.json -- {} {pattern} 1; $0 report r?.json --save job.json >&2",
                program.display()
            ));
            assert_right(&report, &finished.stdout, cause, words);
            let advice = report["findings"][0]["next_steps"].to_string();
            assert!(!advice.contains("other ranks"), "{advice}");
        }
    }
}

#[test]
fn a_profiled_launcher_gives_ranks_phases_and_real_times() {
    let Some(_turn) = take_turn() else { return };
    let (report, _, folder) = job(&format!(
        "$0 profile --save job.json -- mpirun.mpich -np 2 {} balanced 1 datatype 1
         $0 report job.json --firefox firefox.json --html page.html",
        patterns("mpich").display()
    ));
    assert!(!causes(&report).contains(&"load-imbalance"), "{:#}", report["findings"]);
    assert_eq!(Vec::from_iter(list(&report, "ranks").iter().map(|it| &it["rank"])), [0, 1]);
    for time in
        list(&report, "ranks").iter().flat_map(|it| [&it["compute_ns"], &it["communication_ns"]])
    {
        assert!(
            (0.8e9..1.8e9).contains(&time.as_f64().unwrap()),
            "{:#}",
            report["profile"]["ranks"]
        );
    }
    let busiest = |phase: &Value| {
        phase["layers"].as_array().unwrap().iter().max_by_key(|it| it["ns"].as_u64()).unwrap()["name"].clone()
    };
    let phases = list(&report, "phases");
    let [computing, packing] = phases.last_chunk().unwrap();
    assert_eq!(
        [busiest(computing), busiest(packing)],
        ["application", "middleware"],
        "{phases:#?}"
    );

    // In the export, the middleware's samples must lie in the phase in which it ran.
    let firefox = saved(&folder, "firefox.json");
    let (thread, change_ms) = (&firefox["threads"][0], packing["start_ns"].as_f64().unwrap() / 1e6);
    let column = |name: &str| {
        thread["samples"][name].as_array().unwrap().iter().map(|it| it.as_f64().unwrap())
    };
    let (mut ms, mut early_and_late) = (0.0, [0.0; 2]);
    for ((delta, weight), stack) in column("timeDeltas").zip(column("weight")).zip(column("stack"))
    {
        ms += delta;
        let frame = thread["stackTable"]["frame"][stack as usize].as_u64().unwrap() as usize;
        let category = thread["frameTable"]["category"][frame].as_u64().unwrap() as usize;
        if firefox["meta"]["categories"][category]["name"] == "middleware" {
            early_and_late[usize::from(ms > change_ms)] += weight;
        }
    }
    assert!(early_and_late[0] < early_and_late[1] / 4.0, "{early_and_late:?}");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains(">rank 0</text>") && page.contains(">rank 1</text>"));
}

/// Each site of rank 1 that took a while, as `call caller line`.
fn sites_of(command: &str, source: &str) -> (Vec<String>, String) {
    let (mpi, mpirun) = LAUNCHERS.into_iter().find(|(mpi, _)| command.contains(mpi)).unwrap();
    let program = build(command, source);
    let (report, finished, _folder) =
        job(&format!("$0 profile --save job.json -- {mpirun} -np 2 {}", program.display()));
    let is_long = |it: &&Value| {
        it["rank"] == 1 && it["ns"].as_f64() > Some(0.12e9) && it["call"] != "MPI_Finalize"
    };
    let describe = |it: &Value| {
        format!(
            "{} {} {}",
            it["call"].as_str().unwrap(),
            it["caller"].as_str().unwrap(),
            it["line"]
        )
    };
    let mut sites = Vec::from_iter(list(&report, "sites").iter().filter(is_long).map(describe));
    sites.sort();
    (sites, format!("{mpi}: {}", finished.stderr))
}

#[test]
fn fortran_and_cpp_names_read_as_in_the_source() {
    let Some(_turn) = take_turn() else { return };
    let of_fortran =
        ["MPI_Allreduce weather 43", "MPI_Barrier edges::swap_edges 9", "MPI_Bcast share_step 31"];
    for command in ["mpif90.openmpi -O2 -g", "mpif90.mpich -O2 -g"] {
        let (sites, shown) = sites_of(command, "names.f90");
        assert_eq!(sites, of_fortran, "{shown}");
    }
    let (sites, shown) = sites_of("mpicxx.mpich -O2 -g -gz", "names.cc");
    assert_eq!(
        sites,
        ["MPI_Barrier mesh::Halo::exchange 21", "MPI_Bcast mesh::share<double> 27"],
        "{shown}"
    );
}

#[test]
fn without_debug_information_or_symbols_the_rest_is_still_given() {
    let Some(_turn) = take_turn() else { return };
    let (sites, shown) = sites_of("mpicxx.mpich -O0", "names.cc");
    assert_eq!(
        sites,
        ["MPI_Barrier mesh::Halo::exchange null", "MPI_Bcast mesh::share<double> null"]
    );
    assert!(shown.contains("Source lines are missing"), "{shown}");
    let (sites, shown) = sites_of("mpicxx.mpich -O0 -s", "names.cc");
    assert!(
        sites[0].starts_with("MPI_Barrier 0x") && sites[1].starts_with("MPI_Bcast 0x"),
        "{shown}"
    );
}

#[test]
fn a_separate_debug_file_gives_the_lines() {
    let Some(_turn) = take_turn() else { return };
    let (report, finished, _folder) = job(&format!(
        "objcopy --only-keep-debug {0} solver.debug; objcopy --strip-all --add-gnu-debuglink solver.debug {0} solver
         $0 profile --save job.json -- mpirun.mpich -np 2 ./solver halo 1",
        patterns("mpich").display()
    ));
    assert_right(&report, &finished.stdout, "load-imbalance", &SLOW_RANK);
}
