//! Checks that a server leaks nothing after many clients, of which a third are killed during their
//! test.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::DEFAULT_LIMIT;

use super::catalogue::{End, RunPhase, Signal};
use super::guests::{FaultGuests, signal_injector};

pub struct Load {
    at_once: usize,
    in_a_row: usize,
}

pub const FULL: Load = Load { at_once: 50, in_a_row: 2000 };
pub const LIGHT: Load = Load { at_once: 9, in_a_row: 9 };

/// The arguments of each short test, and the further arguments that make it long.
const TESTS: [(&str, &str); 4] = [
    ("connect --count 3", "--hold 50s"),
    ("latency --warmup 0", "--time 50s"),
    ("bandwidth --warmup 0 --size 4096 --depth 4", "--time 50s"),
    ("bandwidth --warmup 0 --size 4096 --depth 4 --via verbs --op send", "--time 50s"),
];

/// Prints a line of `NAME=NUMBER` for each thing that the server holds.
const COUNT_RESOURCES: &str = r#"pid=$(pgrep -x rdmalens); status=/proc/$pid/status
awk '/^Threads/ { print "Threads=" $2 } /^VmPin/ { print "Pinned KiB=" $2 }' $status
echo "Files=$(ls /proc/$pid/fd | wc -l)"
awk '/^RssAnon/ { print "Memory KiB=" $2 }' $status"#;
const OBJECTS: [(&str, &str); 4] = [
    ("qp", "Queue pairs"),
    ("cq", "Completion queues"),
    ("mr", "Memory regions"),
    ("cm_id", "rdma_cm ids"),
];

/// How far the memory may rise above the first count, since the allocator keeps some for later.
const SLACK_KIB: u64 = 2048;

type ResourceCounts = Vec<(String, u64)>;

pub fn run(guests: &FaultGuests, load: Load) -> Result<()> {
    let server = guests.node(End::Server).try_spawn("rdmalens serve")?;
    server.try_wait_for("rdmalens check", DEFAULT_LIMIT)?;
    let cold = count_resources(guests)?;
    // The libraries are loaded at first use, and librdmacm then keeps the device open.
    clients(guests, (0..TESTS.len()).map(|test| client(test, None)), ";")?;
    std::thread::sleep(Duration::from_secs(1));
    let before = count_resources(guests)?;

    let busy = during_a_test(guests, &before)?;
    let nth = |n: usize| client(n % TESTS.len(), (n % 3 == 2).then(|| RunPhase::ALL[n / 3 % 3]));
    clients(guests, (0..load.at_once).map(nth), "&")?;
    let after_crowd = settled(guests, &before)?;
    for first in (0..load.in_a_row).step_by(100) {
        clients(guests, (first..load.in_a_row.min(first + 100)).map(nth), ";")?;
        eprintln!("{} of {} clients", load.in_a_row.min(first + 100), load.in_a_row);
    }
    let after = settled(guests, &before)?;

    let Load { at_once, in_a_row } = load;
    println!(
        "| The server's | At its start | After one test of each kind | During a test | After {at_once} at once | After {in_a_row} in a row |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (index, (name, _)) in cold.iter().enumerate() {
        let counts =
            [&cold, &before, &busy, &after_crowd, &after].map(|it| it[index].1.to_string());
        println!("| {name} | {} |", counts.join(" | "));
    }
    ensure!(is_back(&after_crowd, &before) && is_back(&after, &before), "the server leaks");
    Ok(())
}

/// Returns a command that runs one client, and prints nothing if the client ends as expected.
fn client(test: usize, killed_in: Option<RunPhase>) -> String {
    let (test, longer) = TESTS[test];
    let length = match killed_in {
        Some(RunPhase::Run) => longer,
        _ if test.starts_with("connect") => "",
        _ => "--count 5",
    };
    let (before, status) = match killed_in {
        Some(phase) => (signal_injector(Signal::Kill, phase), 137),
        None => (String::new(), 0),
    };
    // The timeout is long, because all the clients share one emulated CPU.
    let command = format!("{before} rdmalens {test} {length} node2 --wait --timeout 100s");
    format!(r#"{{ said=$({command} 2>&1); (( $? == {status} )) || echo "{test}: $said"; }}"#)
}

fn clients(
    guests: &FaultGuests,
    each: impl Iterator<Item = String>,
    separator: &str,
) -> Result<()> {
    let script: String = each.map(|client| format!("{client} {separator} ")).collect();
    let output = guests.node(End::Client).try_run(&(script + "wait"), 10 * DEFAULT_LIMIT)?;
    ensure!(output.status == 0 && output.stdout.is_empty(), "clients failed:\n{}", output.stdout);
    Ok(())
}

fn count_resources(guests: &FaultGuests) -> Result<ResourceCounts> {
    let count = |(kind, name)| format!("\necho {name}=$({} | wc -l)", lab::held_by_programs(kind));
    let script = COUNT_RESOURCES.to_owned() + &OBJECTS.map(count).concat();
    let output = guests.node(End::Server).try_run(&script, DEFAULT_LIMIT)?;
    let entry = |line: &str| {
        let (name, count) = line.split_once('=')?;
        Some((name.to_owned(), count.parse().ok()?))
    };
    let counts: Option<ResourceCounts> = output.stdout.lines().map(entry).collect();
    counts.filter(|it| it.len() == 8).with_context(|| format!("the server is gone\n{output}"))
}

/// Counts the resources during a test, to show that the count really sees each kind.
fn during_a_test(guests: &FaultGuests, before: &ResourceCounts) -> Result<ResourceCounts> {
    let _client =
        guests.node(End::Client).try_spawn("rdmalens bandwidth node2 --wait --time 50s")?;
    let start = Instant::now();
    loop {
        let now = count_resources(guests)?;
        if now.iter().zip(before).all(|(now, before)| now.1 > before.1) {
            return Ok(now);
        }
        ensure!(start.elapsed() < Duration::from_secs(40), "no test was counted: {now:?}");
    }
}

/// Counts the resources after waiting for them to be freed, since the last tests take a moment to
/// end.
fn settled(guests: &FaultGuests, before: &ResourceCounts) -> Result<ResourceCounts> {
    let start = Instant::now();
    loop {
        let now = count_resources(guests)?;
        if is_back(&now, before) || start.elapsed() > Duration::from_secs(20) {
            return Ok(now);
        }
    }
}

fn is_back(now: &ResourceCounts, before: &ResourceCounts) -> bool {
    now.iter().zip(before).all(|((name, now), (_, before))| {
        *now <= before + if name == "Memory KiB" { SLACK_KIB } else { 0 }
    })
}
