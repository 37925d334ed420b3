//! Latency and bandwidth between two guests, beside perftest.

use anyhow::Result;
use lab::{DEFAULT_LIMIT, Lab};

use super::ratios::{RatioTable, Target};
use super::{alternate, client, figure, perftest_row, serve};

/// The message size, then the message counts for latency and for bandwidth. Each count takes a few
/// tenths of a second.
const SIZES: [(u32, u32, u32); 3] = [(2, 200, 1500), (4096, 200, 1500), (65_536, 40, 200)];

pub fn run_suite(lab: &Lab, rounds: u32, table: &mut RatioTable) -> Result<()> {
    let _server = serve(lab, "")?;
    let host = lab.node(2).rdma_address();
    let ours = |test: String, pointer: &str| {
        figure(
            &client(lab, &format!("rdmalens {test} {host} --via verbs --warmup 0 --json"))?.stdout,
            pointer,
        )
    };
    let perftest = |test: String, column: usize| {
        // One command both starts the server and waits for it, because each command is slow to
        // start in a guest.
        let server = lab.node(2).try_spawn(&format!(
            "{test} -F -x 1 & until grep -q ':4853 .* 0A ' /proc/net/tcp*; do sleep 0.02; done; echo ready; wait"
        ))?;
        server.try_wait_for("ready", DEFAULT_LIMIT)?;
        let row = perftest_row(&client(lab, &format!("{test} -F -x 1 {host}"))?.stdout)?;
        server.try_wait(DEFAULT_LIMIT)?;
        Ok(row[column])
    };
    for op in ["send", "write", "read"] {
        for (size, trips, messages) in SIZES {
            // perftest halves the round trip of a send or write, but not of a read.
            let ns_a_unit = if op == "read" { 1e3 } else { 2e3 };
            let test = |kind, count| format!("{kind} --op {op} --size {size} --count {count}");
            let [latency, typical, bandwidth, average] = alternate(
                rounds,
                [
                    &|| {
                        Ok(ours(test("latency", trips), "/latency/0/round_trip_ns/p50")?
                            / ns_a_unit)
                    },
                    &|| perftest(format!("ib_{op}_lat -s {size} -n {trips}"), 4),
                    &|| ours(test("bandwidth", messages), "/bandwidth/0/messages_per_second"),
                    &|| Ok(perftest(format!("ib_{op}_bw -s {size} -n {messages}"), 4)? * 1e6),
                ],
            )?;
            let title = format!("{op}, {size} B: median latency (us)");
            table.add(&title, [&latency, &typical], |us| *us, Target::AtMost(1.0));
            let title = format!("{op}, {size} B: messages/s");
            table.add(&title, [&bandwidth, &average], |rate| *rate, Target::AtLeast(1.0));
        }
    }
    Ok(())
}
