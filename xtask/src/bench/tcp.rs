//! TCP on this machine's loopback, beside iperf3 and qperf.

use std::path::Path;

use anyhow::{Context, Result};

use super::native::{command, free_port, run, serve};
use super::ratios::{RatioTable, Target};
use super::{alternate, figure, numbers_after};

pub fn run_suite(rdmalens: &Path, rounds: u32, table: &mut RatioTable) -> Result<()> {
    lab::packages::install(&["iperf3", "qperf"])?;
    let ours = |test: &str, pointer: &str| {
        let port = free_port()?;
        let with = |arguments: String| {
            let mut command = command("env");
            command.arg(rdmalens).args(arguments.split_whitespace());
            command
        };
        let _server = serve(with(format!("serve --bind 127.0.0.1 --port {port}")), port)?;
        let [json, _] = run(with(format!(
            "{test} 127.0.0.1 --port {port} --via tcp --time 1s --warmup 0 --json"
        )))?;
        figure(&json, pointer)
    };
    let peer = |server: &str, client: &str| {
        let port = free_port()?;
        let _server = serve(command(&server.replace("PORT", &port.to_string())), port)?;
        run(command(&client.replace("PORT", &port.to_string()))).map(|[text, _]| text)
    };

    let bandwidth = || ours("bandwidth --size 128KiB", "/bandwidth/0/bits_per_second");
    let iperf3 = || {
        let json = peer("iperf3 -s -B 127.0.0.1 -p PORT", "iperf3 -c 127.0.0.1 -p PORT -t 1 -J")?;
        figure(&json, "/end/sum_received/bits_per_second")
    };
    let [bandwidth, iperf3] = alternate(rounds, [&bandwidth, &iperf3])?;
    table.add(
        "TCP Gb/s in writes of 128 KiB, beside iperf3",
        [&bandwidth, &iperf3],
        |bits| bits / 1e9,
        Target::AtLeast(1.0),
    );

    // qperf reports only the mean of half the round trip. With -uu it is in nanoseconds.
    let latency = |mode: &str| {
        Ok(ours(&format!("latency --size 1 {mode}"), "/latency/0/round_trip_ns/mean")? / 2.0)
    };
    let qperf = || {
        let text = peer("qperf -lp PORT", "qperf 127.0.0.1 -lp PORT -t 1 -uu tcp_lat")?;
        numbers_after(&text, "latency")?.first().copied().context("no latency")
    };
    let [polling, sleeping, qperf] =
        alternate(rounds, [&|| latency(""), &|| latency("--wait"), &qperf])?;
    let title = "TCP mean half round trip (us), polling, beside qperf, which sleeps";
    table.add(title, [&polling, &qperf], |ns| ns / 1e3, Target::AtMost(1.0));
    table.add("The same with `--wait`", [&sleeping, &qperf], |ns| ns / 1e3, Target::None);
    Ok(())
}
