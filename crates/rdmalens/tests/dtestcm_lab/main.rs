//! dtestcm and `connect --via dapl` on Soft-RoCE. Node 1 is the server, and node 2 the client.

mod connect;
mod failures;
mod pairs;

use std::path::Path;

use lab::{GuestOutput, Lab, Process};

/// These commands use the lab's dat.conf.
const OURS: &str = "DAT_OVERRIDE=/run/lab/dat.conf rdmalens dtestcm";
const STOCK: &str = "DAT_OVERRIDE=/run/lab/dat.conf /usr/bin/dtestcm";

fn two_guests(test: impl Fn(&Lab)) {
    lab::on_shared_guests(&[Path::new(env!("CARGO_BIN_EXE_rdmalens"))], test);
}

fn start_server(lab: &Lab, command: &str) -> Process {
    let server = lab.node(1).spawn(command);
    server.wait_for("waiting for client");
    server
}

/// Runs a server and a client, and returns their outputs in that order.
fn pair(lab: &Lab, server: &str, client: &str) -> (GuestOutput, GuestOutput) {
    let server = start_server(lab, server);
    let client = lab.node(2).run(&format!("{client} -h {}", lab.node(1).rdma_address()));
    (server.wait(), client)
}

/// Asserts the status, and that the output has each text. Any run of white space matches one space,
/// because findings are wrapped.
#[track_caller]
fn assert_says(output: &GuestOutput, status: i32, texts: &[&str]) {
    let all = format!("{} {}", output.stdout, output.stderr);
    let all = all.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(output.status, status, "{output}");
    for text in texts {
        assert!(all.contains(text), "expected \"{text}\"\n{output}");
    }
}

/// Asserts from the output that all connections were made. The stock program exits 0 even after a
/// failure.
#[track_caller]
fn assert_complete((server, client): &(GuestOutput, GuestOutput), count: u32) {
    let complete = "DAPL Connection Test Complete.";
    assert_says(client, 0, &[&format!("ALL {count} CONNECTED on Client!"), complete]);
    assert_says(client, 0, &[&format!("Num={count}")]);
    assert_says(server, 0, &[&format!("ALL {count} CONNECTED on Server!"), complete]);
}
