//! `cluster` and `profile` with the variables of torchrun and of Kubernetes. torchrun's are those
//! that PyTorch 2.14 sets.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;
use crate::listeners::assert_loopback_only;

const CLUSTER: &str = "cluster --via tcp --test latency --time 10ms --wait --json";

/// Runs rdmalens with only these variables, so that those of a job around the tests do not count.
fn with(variables: &str, arguments: &str) -> Command {
    let mut command = rdmalens(arguments);
    command.env_clear().env("RDMALENS_KEY", KEY);
    command
        .env("RDMALENS_JOB", format!("{} {:?}", std::process::id(), std::thread::current().id()));
    command.envs(variables.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
    command
}

fn worker(rank: u32, nodes: u32, per_node: u32) -> String {
    format!(
        "RANK={rank} WORLD_SIZE={} LOCAL_RANK={} LOCAL_WORLD_SIZE={per_node} GROUP_RANK={} \
         GROUP_WORLD_SIZE={nodes} MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 \
         TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0",
        nodes * per_node,
        rank % per_node,
        rank / per_node
    )
}

fn pod(index: u32, pods: u32) -> String {
    format!(
        "JOB_COMPLETION_INDEX={index} RDMALENS_PODS={pods} MASTER_ADDR=127.0.0.1 \
         RDMALENS_NODE_NAME=node{index}"
    )
}

fn start(variables: &str, flags: &str) -> Running {
    Running::start(with(variables, &format!("{CLUSTER} {flags}")))
}

fn names(report: &Value) -> Vec<&str> {
    let nodes = report["cluster"]["nodes"].as_array().unwrap();
    nodes.iter().map(|node| node["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_quiet_exit(rank: Running, status: i32) {
    let finished = rank.finish();
    assert!(finished.status == Some(status) && finished.stdout.is_empty(), "{finished:#?}");
}

#[test]
fn one_worker_of_torchrun_stands_for_each_node_also_inside_srun() {
    let [first, others @ ..] = [0, 1, 2, 3, 4, 5].map(|rank| {
        // srun's task count is not that of the nodes here, so its ranks could not pass for torchrun's.
        let node = rank / 3;
        let srun = format!("SLURM_PROCID={node} SLURM_STEP_NUM_TASKS=9 SLURMD_NODENAME=gpu{node}");
        start(&format!("{srun} {}", worker(rank, 2, 3)), "--coordinator 127.0.0.1")
    });
    let report = first.finish().report();
    assert_eq!((names(&report), measured_pairs(&report).len()), (vec!["gpu0", "gpu1"], 1));
    others.into_iter().for_each(|rank| assert_quiet_exit(rank, 0));
}

#[test]
fn two_jobs_of_torchrun_on_one_host_stay_apart_and_on_loopback() {
    let rank = |rank, job: u32| {
        let own = format!("MASTER_PORT={} RDMALENS_NODE_NAME=job{job}", 29500 + job);
        start(&format!("{} {own}", worker(rank, 1, 2)), "")
    };
    let firsts = [rank(0, 0), rank(0, 1)];
    assert_loopback_only(|| firsts.iter().map(Running::id).collect(), 4);
    for (job, first) in (0..2).zip(firsts).rev() {
        let second = rank(1, job);
        assert_eq!(names(&first.finish().report()), [0, 1].map(|it| format!("job{job}#{it}")));
        assert_quiet_exit(second, 0);
    }
}

#[test]
fn every_pod_fails_with_the_run_but_only_after_the_report_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("--max-latency 1ns --save {}/report.json", folder.path().display());
    let [second, first] = [1, 0].map(|index| start(&pod(index, 2), &flags));
    assert_quiet_exit(second, 1);
    let report = saved(&folder, "report.json");
    assert_eq!((names(&report), &report["ok"]), (vec!["node0", "node1"], &false.into()));
    assert_eq!(first.finish().status, Some(1));
}

#[test]
fn a_pod_with_another_key_is_named_and_fails_only_after_the_report_is_saved() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("--timeout 3s --save {}/report.json", folder.path().display());
    let first = start(&pod(0, 2), &flags);
    assert_quiet_exit(start(&format!("{} RDMALENS_KEY=another", pod(1, 2)), &flags), 1);
    assert!(first_steps(&saved(&folder, "report.json")).contains("Secret"));
    first.finish().failure("wrong-key");
}

#[test]
fn a_pod_that_is_replaced_while_the_others_start_takes_part() {
    let (mut first, replaced) = (start(&pod(0, 3), "-v"), start(&pod(1, 3), ""));
    first.wait_for_stderr("rank 1 has come");
    drop(replaced);
    first.wait_for_stderr("has ended");
    let second = start(&pod(1, 3), "");
    first.wait_for_stderr("rank 1 has come");
    let third = start(&pod(2, 3), "");
    assert_eq!(measured_pairs(&first.finish().report()).len(), 3);
    [second, third].into_iter().for_each(|rank| assert_quiet_exit(rank, 0));
}

#[test]
fn the_pods_of_a_pytorchjob_are_counted_and_not_its_gpus() {
    let [first, second] = [0, 1].map(|rank| {
        let variables = format!(
            "KUBERNETES_SERVICE_HOST=127.0.0.1 MASTER_ADDR=127.0.0.1 MASTER_PORT=23456 \
             RANK={rank} WORLD_SIZE=16 PET_NODE_RANK={rank} PET_NNODES=2 PET_NPROC_PER_NODE=8"
        );
        start(&variables, "")
    });
    assert_eq!(names(&first.finish().report()).len(), 2);
    assert_quiet_exit(second, 0);
}

#[test]
fn a_pod_says_what_its_manifest_lacks() {
    let home = tempfile::tempdir().unwrap();
    for (variables, message) in [
        ("JOB_COMPLETION_INDEX=0", "set RDMALENS_PODS to the Job's completions"),
        ("JOB_COMPLETION_INDEX=2 WORLD_SIZE=2", "index 2, but WORLD_SIZE is 2"),
        ("JOB_COMPLETION_INDEX=0 PET_NNODES=2:4", "PET_NNODES is 2:4"),
        ("JOB_COMPLETION_INDEX=0 RDMALENS_PODS=1", "two or more"),
        ("JOB_COMPLETION_INDEX=9876 RDMALENS_PODS=9877", "subdomain with a headless Service"),
        (&pod(1, 2), "RDMALENS_KEY, from a Secret"),
        ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1", "name the nodes"),
    ] {
        let mut command = with(variables, CLUSTER);
        command.env_remove("RDMALENS_KEY").env("HOME", home.path());
        let finished = run(command);
        assert!(finished.status == Some(2) && finished.stderr.contains(message), "{finished:#?}");
    }
}

#[test]
fn a_list_of_hosts_counts_before_torchrun_and_kubernetes() {
    let servers = [Server::start(""), Server::start("")];
    let [a, b] = servers.each_ref().map(|it| format!("127.0.0.1:{}", it.port));
    let (hosts, groups) = (format!("--hosts {a},{b}"), format!("--from {a} --to {b}"));
    for (variables, flags) in [
        ("RANK=1 WORLD_SIZE=4", &hosts),
        (&worker(1, 2, 2), &hosts),
        (&pod(1, 2), &hosts),
        ("JOB_COMPLETION_INDEX=1", &groups),
    ] {
        assert_eq!(names(&start(variables, flags).finish().report()), [&a, &b], "{variables}");
    }
}

#[test]
fn profile_names_its_file_after_the_rank() {
    for (variables, name, file, rank) in [
        (&*worker(3, 2, 2), "%r.json", "3.json", Some(3)),
        (&pod(2, 4), "%r.json", "2.json", Some(2)),
        (&pod(2, 4), "own.json", "own.json", Some(2)),
        ("JOB_COMPLETION_INDEX=2", "%r.json", "2.json", None),
        ("RANK=1 WORLD_SIZE=4", "own.json", "own.json", None),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = with(variables, &format!("profile --save {name} -- /bin/sh -c :"));
        command.current_dir(folder.path());
        let finished = run(command);
        assert_eq!(finished.status, Some(0), "{finished:#?}");
        assert_eq!(saved(&folder, file)["profile"]["parts"][0]["rank"].as_u64(), rank);
        let lacks_count = variables == "JOB_COMPLETION_INDEX=2";
        assert_eq!(finished.stderr.contains("set RDMALENS_PODS"), lacks_count);
    }
}

/// A shell under the name `mpirun` stands in for Open MPI's launcher.
#[test]
fn the_nearer_of_torchrun_and_mpirun_gives_the_rank() {
    let (torchrun, mpi) = (worker(3, 2, 2), "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2");
    let (finished, folder) = shell(&format!(
        r#"set -e; ln -s /bin/sh mpirun
           {torchrun} ./mpirun -c '{mpi} $0 profile --save mpi-%r -- true; exit' $0
           ./mpirun -c "{mpi} sh -c '{torchrun} $0 profile --save torchrun-%r -- true; exit'; exit""#
    ));
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    assert!(["mpi-1", "torchrun-3"].iter().all(|name| folder.path().join(name).exists()));
}
