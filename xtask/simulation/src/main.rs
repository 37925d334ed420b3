//! Measures the cost of the real coordinator with 1,024 simulated nodes. They speak the control
//! protocol, and answer at once with synthetic figures.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use model::cluster::Reading;
use model::snapshot::Snapshot;
use model::{Machine, Role};
use protocol::cluster::{PairTask, TaskOutcome};
use protocol::handshake::{GREETING_BYTES, Greeting, Handshake, PROOF_BYTES};
use protocol::{Key, Message};

const NODES: usize = 1024;
const SLOW_NODE: &str = "sim0700";
const KEY: &str = "a key for the simulation";

fn main() -> Result<()> {
    let rdmalens = std::env::args_os().nth(1).context("run it with: cargo xtask bench cluster")?;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )?;
    let mut hosts = Vec::new();
    for node in 0..NODES {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        hosts.push(listener.local_addr()?.to_string());
        // If this thread fails, the coordinator loses the node, and the check below fails.
        thread::spawn(move || simulate_node(listener.accept()?.0, format!("sim{node:04}")));
    }
    let folder = tempfile::tempdir()?;
    let [result, page, memory] =
        ["result.json", "page.html", "memory"].map(|name| folder.path().join(name));
    let mut cluster = Command::new("/usr/bin/time");
    cluster.args(["--format", "%M", "--output"]).arg(&memory).arg(rdmalens);
    cluster.args(["cluster", "--via", "tcp", "--hosts", &hosts.join(",")]);
    cluster.arg("--save").arg(&result).arg("--html").arg(&page).env("RDMALENS_KEY", KEY);
    let start = Instant::now();
    let screen = String::from_utf8(
        cluster.stderr(Stdio::inherit()).output().context("cannot run GNU time")?.stdout,
    )?;
    let seconds = start.elapsed().as_secs_f64();

    let report: model::Report = serde_json::from_slice(&std::fs::read(&result)?)?;
    let found = report.cluster.context("there is no result")?;
    let bad_nodes: Vec<_> = found.faults.iter().map(|it| &it.nodes[..]).collect();
    ensure!(
        found.pairs.len() == NODES * (NODES - 1) / 2 && bad_nodes == [&hosts[700..=700]],
        "{screen}"
    );
    let kibibytes: f64 =
        std::fs::read_to_string(memory)?.lines().last().unwrap_or_default().parse()?;
    let megabytes = |bytes: f64| bytes / 1e6;
    println!(
        "{screen}\nSimulation: {NODES} nodes, {} pairs. The slow node was named.",
        found.pairs.len()
    );
    println!("| Figure | rdmalens | Target |\n|---|--:|---|");
    for (name, figure, most) in [
        ("Seconds, the simulated nodes' own work and the files included", seconds, 30.0),
        ("MB of memory at the peak", megabytes(kibibytes * 1024.0), 1000.0),
        ("MB of the page", megabytes(page.metadata()?.len() as f64), 5.0),
    ] {
        println!(
            "| {name} | {figure:.2} | under {most}: {} |",
            if figure < most { "met" } else { "**missed**" }
        );
    }
    Ok(())
}

fn simulate_node(mut stream: TcpStream, name: String) -> Result<()> {
    stream.set_nodelay(true)?;
    let (mut greeting, mut proof) = ([0; GREETING_BYTES], [0; PROOF_BYTES]);
    stream.read_exact(&mut greeting)?;
    let theirs = Greeting::parse(&greeting)?.context("half a greeting")?;
    let ours = theirs.answer(false, [0; 32]);
    stream.write_all(&ours.to_bytes())?;
    stream.read_exact(&mut proof)?;
    let handshake = Handshake::new(Key::new(KEY.as_bytes()), &theirs, &ours);
    stream.write_all(&handshake.proof(Role::Server))?;
    let (mut sealer, mut opener) = handshake.session(Role::Server);

    let machine = Machine { name: name.clone(), ..Machine::default() };
    let mut random = fastrand::Rng::with_seed(stream.local_addr()?.port().into());
    let mut bytes = [0; 4096];
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    while let count @ 1.. = stream.read(&mut bytes)? {
        opener.feed(&bytes[..count]);
        while let Some(message) = opener.open()? {
            let answer = match message {
                Message::Hello { version, .. } => Message::Welcome {
                    version,
                    address: stream.local_addr()?.ip(),
                    machine: Box::new(machine.clone()),
                    started_with: None,
                },
                Message::Examine => Message::Examined {
                    checkup: Box::new(Snapshot { machine: machine.clone(), ..Snapshot::default() }),
                },
                Message::ClusterJob { .. } => Message::Prepared,
                Message::RunTasks(order) => Message::Done {
                    outcomes: order
                        .tasks
                        .iter()
                        .map(|task| outcome(&name, task, &mut random))
                        .collect(),
                },
                _ => Message::Alive,
            };
            stream.write_all(&sealer.seal(&answer))?;
        }
    }
    Ok(())
}

/// Returns synthetic figures: 100 Gb/s and 3 us, less up to 5%. The slow node sends at a quarter of
/// that rate.
fn outcome(name: &str, task: &PairTask, random: &mut fastrand::Rng) -> TaskOutcome {
    let mut about = |figure: f64| (figure * (0.95 + 0.05 * random.f64())).round();
    let rate = |sender: &str| if sender == SLOW_NODE { 25e9 } else { 100e9 };
    let reading = Reading {
        round_trip_ns: Some(about(3000.0) as u64),
        bits_per_second: Some(about(rate(name))),
        reverse_bits_per_second: Some(about(rate(&task.machine))),
        ..Reading::default()
    };
    TaskOutcome { reading, ..TaskOutcome::default() }
}
