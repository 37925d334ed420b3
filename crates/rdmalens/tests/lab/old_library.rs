//! Runs in which one end or both have a librdmacm without the functions added after rdma-core 22.

use std::process::Command;

use lab::Lab;
use serde_json::Value;

use crate::harness::*;

const OLD: &str = "LD_PRELOAD=$SHARED/rdma_core_22.so rdmalens";
const NEW: &str = "rdmalens";

fn build_shim(lab: &Lab) {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/rdma_core_22.c");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-o"]);
    assert!(cc.arg(lab.shared_folder().join("rdma_core_22.so")).status().unwrap().success());
}

fn has_step(report: &Value, role: &str, name: &str) -> bool {
    let steps = report["connect"]["steps"].as_array().unwrap();
    steps.iter().any(|step| step["role"] == role && step["name"] == name)
}

#[test]
fn it_connects_and_carries_data() {
    two_guests(|lab| {
        build_shim(lab);
        for (client, server) in [(OLD, OLD), (OLD, NEW), (NEW, OLD)] {
            let serving = serve_as(lab, &format!("{server} serve"));
            let run = |arguments| {
                lab.node(1).run(&format!("{client} {arguments} node2 --json")).success().json()
            };
            let report = run("connect --count 5");
            assert_eq!(
                (&report["via"], &report["connect"]["established"]),
                (&"cm".into(), &5.into())
            );
            assert_eq!(causes(&report), [""; 0]);
            assert_eq!(report["hosts"][0]["mtu_bytes"], 4096);
            // With the old library, librdmacm changes the queue pair's state inside the handshake,
            // so there is no separate step.
            assert_eq!(has_step(&report, "client", "qp-to-rtr"), client == NEW);
            assert_eq!(has_step(&report, "server", "qp-to-rtr"), server == NEW);

            let report = run("bandwidth --op read --qps 2 --count 4 --verify --tclass 32");
            let row = &report["bandwidth"][0];
            assert_eq!((&row["via"], &row["verified"]), (&"cm".into(), &true.into()));
            assert_eq!([&row["mtu_bytes"], &row["tclass"]], [4096, 32]);
            wait_until_clean(lab);
            serving.signal("TERM");
            serving.wait();
        }
    });
}

#[test]
fn what_it_cannot_set_is_refused_and_verbs_can() {
    two_guests(|lab| {
        build_shim(lab);
        let _server = serve_as(lab, &format!("{OLD} serve"));
        for (client, arguments) in
            [(OLD, "latency --type uc"), (NEW, "latency --mtu 1024"), (OLD, "connect --sl 3")]
        {
            let command = format!("{client} {arguments} node2 --count 3 --json");
            let report = failure(lab.node(1).run(&command), "unsupported");
            let finding = report["findings"][0].to_string();
            assert!(
                finding.contains("rdma-core 23") && finding.contains("--via verbs"),
                "{finding}"
            );
            lab.node(1).run(&format!("{command} --via verbs")).success();
        }
        lab.node(1).run(&format!("{OLD} connect node2 --type ud --count 3")).success();
        wait_until_clean(lab);
    });
}
