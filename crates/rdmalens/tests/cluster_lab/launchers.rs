//! `cluster` under Debian's Open MPI and Slurm. Each test starts with an empty home folder.

use crate::*;

const CLUSTER: &str = "rdmalens cluster --via tcp --time 30ms --json";

#[test]
fn under_mpirun_two_jobs_share_a_node_and_a_rank_with_another_key_is_named() {
    let Some(_machine) = alone() else { return };
    let mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none";
    let script = format!(
        "ip link set lo up; hostname login1; export TMPDIR=$HOME
         mkdir a b; TMPDIR=$HOME/a {mpirun} -n 3 {CLUSTER} >first & TMPDIR=$HOME/b {mpirun} -n 3 {CLUSTER} >second
         wait $!; cat first second
         ! {mpirun} -n 3 {CLUSTER} --timeout 2s : -n 1 env RDMALENS_KEY=other {CLUSTER} --timeout 2s"
    );
    let Some(reports) = isolated(&["bash", "-ec", &script]) else { return };
    reports[..2].iter().for_each(|report| assert_healthy(report, 3));
    assert_eq!(reports[0]["cluster"]["nodes"][2]["name"], "login1#2");
    assert_eq!(faults(&reports[2]), ["node rank#3 wrong-key"]);
    assert_eq!(reports[2]["cluster"]["pairs"].as_array().unwrap().len(), 3);
}

#[test]
fn under_srun_ranks_meet_with_or_without_a_shared_folder() {
    let Some(_machine) = alone() else { return };
    if !rustix::process::geteuid().is_root() {
        return lab::skip("cluster under Slurm", "slurmd needs root");
    }
    let script = format!(
        "srun -n 4 --mpi=pmi2 {CLUSTER}
         srun -n 3 {CLUSTER} --shared /nonexistent --pattern all-to-all --test connect,latency
         ! srun -n 2 {CLUSTER} --expect-rate 100Tb/s"
    );
    let Some(reports) = isolated(&[&format!("{PROGRAMS}/slurm.sh"), &script]) else { return };
    assert_healthy(&reports[0], 4);
    assert_eq!(reports[0]["cluster"]["nodes"][3]["name"], "batch1#3");
    assert_healthy(&reports[1], 3);
    assert!(reports[1]["cluster"]["wire_up_ns"].as_u64() > Some(0));
    assert_eq!(faults(&reports[2]), ["all  slow-cluster"]);
}

/// The script holds the assertions.
#[test]
fn slurms_health_check_and_prolog_drain_a_node_that_watch_condemns() {
    let Some(_machine) = alone() else { return };
    if !rustix::process::geteuid().is_root() {
        return lab::skip("the health check under Slurm", "slurmd needs root");
    }
    isolated(&[&format!("{PROGRAMS}/slurm_health.sh")]);
}
