//! Tests of `top` and `watch`.

use lab::{Lab, LabOptions, Process};
use serde_json::Value;

use crate::harness::*;

fn watch(lab: &Lab, flags: &str) -> Process {
    let command = format!("{AS_NOBODY} rdmalens watch --metrics 127.0.0.1:18521 --json {flags}");
    let watch = lab.node(1).spawn(&command);
    watch.wait_for("serving");
    watch
}

/// The body and then the status.
const HEALTH: &str =
    "curl --silent --noproxy '*' --write-out '%{http_code}' 127.0.0.1:18521/healthz";

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn top_names_stock_ib_write_bw_and_agrees_with_its_rate() {
    two_guests(|lab| {
        let top = lab.node(1).spawn(&format!("{AS_NOBODY} rdmalens top --json --interval 500ms"));
        top.wait_for("schema");
        // A fixed count makes the comparison one of bytes, which the emulation's pace cannot upset.
        let perftest = "ib_write_bw -R -F -s 65536 -n 2000";
        let server = lab.node(2).spawn(perftest);
        lab.node(2).wait_for_cm_listener();
        let client =
            lab.node(1).spawn(&format!("SLURM_JOB_ID=42 {AS_NOBODY} {perftest} 192.0.2.2"));
        client.wait();
        server.wait();
        let seen = top.output_so_far().stdout.lines().count();
        while top.output_so_far().stdout.lines().count() < seen + 2 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        top.signal("INT");
        let results = json_lines(&top.wait().success().stdout);
        let bytes = |it: &Value| {
            let seconds = it["top"]["interval_ns"].as_f64().unwrap() / 1e9;
            it["top"]["ports"][0]["sent_bits_per_second"].as_f64().unwrap_or(0.0) / 8.0 * seconds
        };
        let share = results.iter().map(bytes).sum::<f64>() / (2000.0 * 65_536.0);
        assert!((0.9..1.15).contains(&share), "top saw {share} of perftest's bytes");

        let processes = results.iter().flat_map(|it| it["top"]["processes"].as_array().unwrap());
        let fullest = processes
            .max_by_key(|it| (it["queue_pairs"].as_u64(), it["registered_bytes"].as_u64()))
            .unwrap();
        let expected = serde_json::json!({
            "command": "ib_write_bw", "device": "rxe0", "queue_pairs": 2, "registered_bytes": 2 * 65_536 + 4096,
            "peers": ["192.0.2.2"], "job": "42", "sent_bits_per_second": null,
        });
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&fullest[field], value, "{fullest:#}");
        }
    });
}

#[test]
fn four_short_flaps_give_503_until_the_hold_has_passed_and_the_device_is_made_again() {
    two_guests(|lab| {
        let (node, watch) = (lab.node(1), watch(lab, "--hold 3s"));
        assert_eq!(node.run(HEALTH).stdout, "ok: 1 rail up\n200");
        node.run("for _ in 1 2 3 4; do ip link set eth0 down; sleep 0.3; ip link set eth0 up; sleep 0.3; done").success();
        watch.wait_for("management-queue-dead");
        node.wait_until(&format!("! {HEALTH} | grep -q -e link-down -e link-flapping"));
        let health = node.run(HEALTH).stdout;
        assert!(health.ends_with("[management-queue-dead]\n503"), "{health}");
        node.run("rdma link delete rxe0; rdma link add rxe0 type rxe netdev eth0").success();
        node.wait_until(&format!("{HEALTH} | grep -q ^200"));
        let metrics = node.run("curl --silent --noproxy '*' 127.0.0.1:18521/metrics").stdout;
        assert!(
            metrics.contains("rdmalens_port_link_downs_total{device=\"rxe0\",port=\"1\"} 4\n"),
            "{metrics}"
        );
        watch.signal("TERM");
        let mut events = json_lines(&watch.wait().success().stdout);
        events.retain(|it| it["cause"] == "link-flapping");
        assert_eq!(
            (&events[0]["event"], &events[0]["unhealthy"]),
            (&"started".into(), &true.into())
        );
        assert_eq!(events.last().unwrap()["event"], "cleared");
    });
}

#[test]
fn loss_on_one_peers_link_is_laid_to_that_peer() {
    let path = vec![env!("CARGO_BIN_EXE_rdmalens").into()];
    lab::on_own_guests(LabOptions { hosts: 3, path, ..LabOptions::default() }, |lab| {
        let _servers = [2, 3].map(|node| {
            let server = lab.node(node).spawn("rdmalens serve");
            server.wait_for("rdmalens check");
            server
        });
        lab.node(3).run("tc qdisc add dev eth0 root netem loss 30%").success();
        let watch = watch(lab, "--peers node[2-3] --interval 200ms");
        watch.wait_for("node3 loses packets");
        assert_eq!(lab.node(1).run(HEALTH).stdout, "ok: 1 rail up\n200");
        for event in json_lines(&watch.output_so_far().stdout) {
            assert_eq!(
                [&event["peer"], &event["cause"], &event["device"]],
                ["node3", "packet-loss", "rxe0"]
            );
        }
    });
}
