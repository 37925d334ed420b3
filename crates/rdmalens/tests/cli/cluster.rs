//! `cluster` with servers on loopback.

use std::net::TcpListener;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::results::Folder;

const BRIEF: &str = "--via tcp --time 20ms --wait --json";

fn servers(count: usize) -> (Vec<Server>, Vec<String>) {
    let servers: Vec<_> = (0..count).map(|_| Server::start("")).collect();
    let names = servers.iter().map(|it| format!("127.0.0.1:{}", it.port)).collect();
    (servers, names)
}

fn states(report: &Value) -> Vec<&str> {
    report["cluster"]["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["state"].as_str().unwrap())
        .collect()
}

#[test]
fn each_pattern_runs_its_pairs() {
    let (_servers, names) = servers(4);
    let cluster = |flags: &str| {
        run(rdmalens(&format!("cluster --hosts {} {BRIEF} {flags}", names.join(","))))
    };
    let all = cluster("--verify");
    assert!(
        all.stderr.starts_with(
            "4 of 4 nodes are up. Pattern all-pairs: 3 rounds, about 1 s\nRound 1 of 3"
        ),
        "{all:#?}"
    );
    let all = all.report();
    assert_eq!(measured_pairs(&all).len(), 6);
    for figure in ["round_trip_ns", "bits_per_second", "reverse_bits_per_second"] {
        assert!(all["cluster"]["pairs"][5][figure].as_f64() > Some(0.0), "{figure}");
    }
    assert_eq!(
        measured_pairs(&cluster("--pattern ring").report()),
        [[0, 1], [1, 2], [2, 3], [3, 0]]
    );
    assert_eq!(
        measured_pairs(&cluster("--pattern many-to-one").report()),
        [[1, 0], [2, 0], [3, 0]]
    );
    let groups =
        format!("--from {} --to {} --distribute 1:2", names[..2].join(","), names[2..].join(","));
    assert_eq!(measured_pairs(&cluster(&groups).report()), [[0, 2], [0, 3], [1, 2], [1, 3]]);
    let wired = cluster("--pattern all-to-all --test connect,bandwidth").report();
    assert!(measured_pairs(&wired).len() == 6 && wired["cluster"]["wire_up_ns"].as_u64() > Some(0));
    assert_eq!(
        cluster("--expect-rate 100Tb/s").failure("slow-cluster")["cluster"]["nodes"][0]["ok"],
        false
    );

    let rows = Folder::with(&[("a", &all)]).run("report a --csv").stdout;
    assert_eq!(rows.lines().filter(|row| row.starts_with("cluster.pairs,127.0.0.1:")).count(), 6);
}

#[test]
fn nodes_that_cannot_take_part_are_named_and_the_rest_are_measured() {
    let (_servers, mut names) = servers(3);
    let mut other_key = rdmalens("serve --bind 127.0.0.1 --port 0");
    other_key.env("RDMALENS_KEY", "another");
    let (other_key, open, silent) = (
        Server::from(other_key),
        Server::start("--open"),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let ports = [free_port(), other_key.port, open.port, silent.local_addr().unwrap().port()];
    names.extend(ports.map(|port| format!("127.0.0.1:{port}")));
    let folder = Folder::with(&[]);
    folder.write(
        "hosts",
        &format!(
            "\u{feff}# ours\r\n\r\n{} slots=2\r\n{}\r\n",
            names.join(" slots=4\r\n"),
            names[0]
        ),
    );
    let report = folder
        .run(&format!("cluster --hostfile hosts --timeout 3s {BRIEF}"))
        .failure("no-listener");
    assert_eq!(causes(&report)[..4], ["no-listener", "wrong-key", "unsupported", "protocol-error"]);
    assert_eq!(states(&report), ["up", "up", "up", "absent", "absent", "absent", "absent"]);
    assert_eq!(measured_pairs(&report).len(), 3);
}

/// Starts a run of five rounds, and returns during the second round.
fn under_way(names: &[String]) -> Running {
    let flags = "--via tcp --test latency --time 700ms --wait --timeout 3s --json";
    let mut cluster =
        Running::start(rdmalens(&format!("cluster --hosts {} {flags}", names.join(","))));
    cluster.wait_for_stderr("Round 1 of");
    std::thread::sleep(Duration::from_millis(100));
    cluster
}

#[test]
fn the_run_goes_on_without_a_node_that_hangs() {
    let (servers, names) = servers(5);
    let cluster = under_way(&names);
    servers[2].process.signal(Signal::STOP);
    let report = cluster.finish().failure("peer-lost");
    assert_eq!(states(&report), ["up", "up", "lost", "up", "up"]);
    assert_eq!(report["cluster"]["accusations"].as_array().unwrap().len(), 1);
    assert_eq!(measured_pairs(&report).iter().filter(|ends| !ends.contains(&2)).count(), 6);
}

#[test]
fn ctrl_c_keeps_the_finished_rounds_and_finds_no_bad_node() {
    let (servers, names) = servers(6);
    let cluster = under_way(&names);
    cluster.signal(Signal::INT);
    let report = cluster.finish().failure("interrupted");
    let done = report["cluster"]["rounds_done"].as_u64().unwrap() as usize;
    assert!(
        report["partial"] == true
            && (1..5).contains(&done)
            && measured_pairs(&report).len() == 3 * done,
        "{report:#}"
    );
    assert_eq!(report["cluster"]["accusations"], json!([]));
    servers.iter().for_each(Server::assert_serves);
}

#[test]
fn ranks_with_no_folder_in_common_meet_at_the_coordinator_and_a_missing_one_is_named() {
    let rank = |number: u32| {
        let mut command = rdmalens(&format!(
            "cluster --coordinator 127.0.0.1 --shared /nonexistent --timeout 1s {BRIEF}"
        ));
        command.env("PMI_RANK", number.to_string()).env("PMI_SIZE", "4");
        command.env("RDMALENS_JOB", std::process::id().to_string());
        Running::start(command)
    };
    let [third, second, first] = [2, 1, 0].map(rank);
    let report = first.finish().failure("node-absent");
    assert_eq!(states(&report), ["up", "up", "up", "absent"]);
    assert_eq!(measured_pairs(&report).len(), 3);
    assert!(
        [second, third]
            .map(Running::finish)
            .iter()
            .all(|it| it.status == Some(0) && it.stdout.is_empty())
    );
}

/// The environment is synthetic. It has the variables that srun gives a heterogeneous job with
/// Cray's PMI.
#[test]
fn ranks_that_are_not_in_the_order_of_slurms_list_keep_their_own_names() {
    let job = std::process::id().to_string();
    let rank = |(number, host): (u32, &str)| {
        let mut command = rdmalens(&format!(
            "cluster --coordinator 127.0.0.1 --shared /nonexistent --timeout 1s {BRIEF}"
        ));
        command.envs(["SLURM_PROCID", "PMI_RANK"].map(|name| (name, number.to_string())));
        command.envs([("SLURM_STEP_NUM_TASKS", "4"), ("PMI_SIZE", "4"), ("SLURM_STEP_ID", "0")]);
        command.envs([("SLURM_JOB_ID", &job), ("PMI_JOBID", &job)]);
        command.envs([("SLURM_STEP_NODELIST", "cpu[1-2],gpu[1-2]"), ("SLURMD_NODENAME", host)]);
        Running::start(command)
    };
    let [_third, _second, first] = [(2, "cpu1"), (1, "gpu2"), (0, "gpu1")].map(rank);
    let report = first.finish().failure("node-absent");
    let nodes = report["cluster"]["nodes"].as_array().unwrap();
    let names: Vec<_> = nodes.iter().map(|node| &node["name"]).collect();
    assert_eq!(names, ["gpu1", "gpu2", "cpu1", "rank#3"]);
}

#[test]
fn a_run_that_cannot_work_is_refused() {
    for (flags, message) in [
        ("", "name the nodes"),
        ("--hosts a,a", "at least two"),
        ("--hostfile /dev/null", "/dev/null names no host"),
        ("--hosts n[1-", "brackets"),
        ("--hosts n[1-3000]", "--pattern quick"),
        ("--hosts n[1-300] --pattern all-to-all", "up to 256"),
        ("--hosts a,b --to c", "not one of the nodes"),
        ("--from a --to b --distribute 1:2", "there are 1"),
        ("--hosts a,b --size 1,2", "one --size"),
        ("--hosts a,b --test latency --expect-rate 1G", "needs --test bandwidth"),
        ("--hostfile /dev/zero", "over 16 MiB"),
    ] {
        let finished = run(rdmalens(&format!("cluster {flags}")));
        assert!(
            finished.status == Some(2) && finished.stderr.contains(message),
            "{flags}: {finished:#?}"
        );
    }
}

#[test]
fn each_node_with_no_server_gets_a_command_of_its_own() {
    let unused = free_port();
    let command = format!("cluster --hosts 127.0.0.2,127.0.0.3 --port {unused} --via tcp --json");
    let steps =
        run(rdmalens(&command)).failure("no-listener")["findings"][0]["next_steps"].to_string();
    assert!(steps.contains("--bind 127.0.0.2") && steps.contains("--bind 127.0.0.3"), "{steps}");
}

#[test]
fn a_soak_keeps_one_pass_and_a_topology_orders_the_rounds() {
    let (_servers, names) = servers(4);
    let folder = Folder::with(&[]);
    folder.write(
        "leaves",
        &format!(
            "SwitchName=a Nodes={},{}\nSwitchName=b Nodes={},{}\n",
            names[0], names[2], names[1], names[3]
        ),
    );
    let cluster =
        format!("cluster --hosts {} {BRIEF} --test bandwidth --rate 500M --quick", names.join(","));
    let report = folder.run(&format!("{cluster} --repeat 3 --topology leaves")).report();
    let result = &report["cluster"];
    assert_eq!((&result["soak"]["passes"], &result["rounds_done"]), (&3.into(), &9.into()));
    let pairs = measured_pairs(&report);
    assert!(pairs.len() == 6 && pairs[..2] == [[0, 2], [1, 3]], "{pairs:?}");
    assert!(pairs[2..].iter().all(|[a, b]| a % 2 != b % 2), "{pairs:?}");
    assert_eq!(
        result["switches"][1],
        json!({"name": "b", "rail": null, "nodes": [names[1], names[3]]})
    );

    folder.write("others", "SwitchName=a Nodes=gpu[1-4]\n");
    let refused = folder.run(&format!("{cluster} --topology others")).failure("unsupported");
    assert!(refused["findings"][0]["summary"].as_str().unwrap().contains("none of the nodes"));
}
