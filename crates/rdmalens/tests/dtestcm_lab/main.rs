//! dtestcm and `connect --via dapl` on Soft-RoCE. Node 1 is the server, and node 2 the client.

mod connect;
mod failures;
mod pairs;

use std::path::Path;

use lab::{Lab, Output, Process};

/// Each with the lab's dat.conf.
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

/// The server's output and the client's.
fn pair(lab: &Lab, server: &str, client: &str) -> (Output, Output) {
    let server = start_server(lab, server);
    let client = lab.node(2).run(&format!("{client} -h {}", lab.node(1).rdma_address()));
    (server.wait(), client)
}

/// Findings are wrapped, so any run of blanks counts as one.
#[track_caller]
fn assert_says(output: &Output, status: i32, texts: &[&str]) {
    let all = format!("{} {}", output.stdout, output.stderr);
    let all = all.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(output.status, status, "{output}");
    for text in texts {
        assert!(all.contains(text), "expected \"{text}\"\n{output}");
    }
}

/// The stock program exits 0 whatever happens, so its lines must tell.
#[track_caller]
fn assert_complete((server, client): &(Output, Output), count: u32) {
    let complete = "DAPL Connection Test Complete.";
    assert_says(client, 0, &[&format!("ALL {count} CONNECTED on Client!"), complete]);
    assert_says(client, 0, &[&format!("Num={count}")]);
    assert_says(server, 0, &[&format!("ALL {count} CONNECTED on Server!"), complete]);
}
