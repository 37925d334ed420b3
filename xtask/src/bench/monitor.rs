//! `watch` and `top`: the cost beside node_exporter, many queue pairs, and a long healthy run.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::Lab;
use serde_json::Value;

use super::native::{ServerProcess, command, compile, free_port, run, serve};
use super::ratios::{RatioTable, Target};
use super::{alternate, client, numbers_after};

/// Two of the snapshots that `watch` takes each minute fall within this.
const IDLE_TIME: Duration = Duration::from_secs(121);
const SCRAPES: u32 = 100;
const NODES: &str = "crates/rdmalens/tests/programs/gpu_nodes";

/// The CPU time of all its threads so far, in seconds.
fn cpu_seconds(server: &ServerProcess) -> Result<f64> {
    let mut ns = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{}/task", server.id()))? {
        ns += numbers_after(&std::fs::read_to_string(thread?.path().join("schedstat"))?, "")?[0];
    }
    Ok(ns / 1e9)
}

/// The CPU time and the client's wait for one scrape, both in milliseconds.
fn scrape(server: &ServerProcess, port: u16, last_port: &str) -> Result<[f64; 2]> {
    let (before, start) = (cpu_seconds(server)?, Instant::now());
    for _ in 0..SCRAPES {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.contains(last_port), "no {last_port} in:\n{answer}");
    }
    let waited = start.elapsed().as_secs_f64();
    Ok([cpu_seconds(server)? - before, waited].map(|it| it * 1e3 / f64::from(SCRAPES)))
}

/// Both read one synthetic GPU node with eight rails.
pub fn watch(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    use lab::packages::{GPU_NODES, HEADERS, install};
    install(&[HEADERS, GPU_NODES, &["prometheus-node-exporter"]].concat())?;
    let folder = tempfile::tempdir()?;
    let (library, node) = (folder.path().join("connectx.so"), folder.path().join("node1"));
    compile(&format!("{NODES}/connectx/connectx.c"), &library, "-shared -fPIC -pthread")?;
    let mut copy = command(&format!("python3 -B {NODES} healthy --nodes 1 --library"));
    copy.arg(&library).args(["--", "sh", "-c", r#"cp -a "$FAKE_CONNECTX" "$0""#]).arg(&node);
    copy.current_dir(crate::cargo::workspace_root());
    run(copy)?;

    let our_port = free_port()?;
    let mut ours = std::process::Command::new(rdmalens);
    ours.args(["watch", "--metrics", &format!("127.0.0.1:{our_port}")]);
    ours.env("LD_PRELOAD", &library).env("FAKE_CONNECTX", &node);
    let ours = serve(ours, our_port)?;
    let before = cpu_seconds(&ours)?;
    std::thread::sleep(IDLE_TIME);
    let percent = 100.0 * (cpu_seconds(&ours)? - before) / IDLE_TIME.as_secs_f64();

    let peers_port = free_port()?;
    let mut peer = command(&format!(
        "prometheus-node-exporter --web.listen-address 127.0.0.1:{peers_port} --web.disable-exporter-metrics \
         --collector.disable-defaults --collector.infiniband --path.sysfs"
    ));
    peer.arg(node.join("sys"));
    let peer = serve(peer, peers_port)?;
    let [our_costs, peers_costs] = alternate(
        rounds,
        [&|| scrape(&ours, our_port, "rdmalens_port_sent_bytes_total{device=\"mlx5_7\""), &|| {
            scrape(
                &peer,
                peers_port,
                "node_infiniband_port_data_transmitted_bytes_total{device=\"mlx5_7\"",
            )
        }],
    )?;
    for (at, title) in ["CPU for a scrape, ms", "Time for a scrape, ms"].into_iter().enumerate() {
        table.add(title, [&our_costs, &peers_costs], |it| it[at], Target::Under(1.0));
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", ours.id()))?;
    let megabytes = numbers_after(&status, "VmHWM:")?[0] * 1024.0 / 1e6;
    println!(
        "watch: {percent:.2}% of a CPU (the target is 0.5), at most {megabytes:.1} MB (the target is 20)"
    );
    Ok(())
}

pub fn top(lab: &Lab) -> Result<()> {
    const QUEUE_PAIRS: u64 = 100_000;
    lab::packages::install(lab::packages::HEADERS)?;
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("many_queue_pairs");
    compile("xtask/src/bench/many_queue_pairs.c", &program, "-libverbs")?;
    lab.add_program(&program)?;
    // Each queue pair is a mapping, and has a socket in the kernel.
    let holder = format!("sysctl -q vm.max_map_count=1000000; many_queue_pairs {QUEUE_PAIRS}");
    let holder = lab.node(1).try_spawn(&holder)?;
    holder.try_wait_for("ready", 20 * lab::DEFAULT_LIMIT)?;
    let output = client(lab, "rdmalens top --json --count 90")?.stdout;
    let results = output.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let longest = results.iter().filter_map(|it| it["top"]["interval_ns"].as_u64()).max();
    let listed =
        results.iter().position(|it| it["top"]["processes"][0]["queue_pairs"] == QUEUE_PAIRS);
    println!(
        "top with 100,000 queue pairs: the longest interval was {:.2} s, and result {} was the first to list them",
        longest.context("no result")? as f64 / 1e9,
        listed.context("no result lists them")? + 1
    );
    Ok(())
}

/// Each guest watches itself and probes the other, while stock perftest runs between them.
pub fn healthy_hour(lab: &Lab) -> Result<()> {
    let (mut servers, mut watchers) = (Vec::new(), Vec::new());
    for node in lab.nodes() {
        servers.push(node.try_spawn("rdmalens serve")?);
        servers[servers.len() - 1].try_wait_for("rdmalens check", lab::DEFAULT_LIMIT)?;
    }
    for node in lab.nodes() {
        watchers
            .push(node.try_spawn("rdmalens watch --peers node[1-2] --metrics 127.0.0.1:18521")?);
    }
    let (start, mut runs) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(3600) {
        let program = ["ib_write_bw", "ib_send_bw", "ib_read_bw"][runs % 3];
        let load = format!("{program} -R -F -D 20");
        let server = lab.node(2).try_spawn(&load)?;
        lab.node(2).wait_for_cm_listener();
        lab.node(1).try_run(&format!("{load} 192.0.2.2"), lab::DEFAULT_LIMIT)?;
        // perftest also fails if it is preempted while it calibrates its clock, after the traffic.
        server.try_wait(lab::DEFAULT_LIMIT)?;
        runs += 1;
        for (node, watcher) in lab.nodes().iter().zip(&watchers) {
            let output = watcher.output_so_far();
            let is_quiet = watcher.is_running() && output.stdout.is_empty();
            ensure!(
                is_quiet,
                "watch on {} ended or found something in run {runs}: {output}",
                node.name()
            );
        }
        eprintln!("{} s, and no finding", start.elapsed().as_secs());
    }
    let wanted = "healthy|port_sent_bytes|probes_";
    let metrics = client(
        lab,
        &format!("curl -s --noproxy '*' 127.0.0.1:18521/metrics | grep -E '^rdmalens_({wanted})'"),
    )?;
    println!("No finding in an hour, with {runs} runs of perftest. node1 has:\n{}", metrics.stdout);
    Ok(())
}
