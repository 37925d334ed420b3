use crate::harness::*;

/// A run whose first size ends at once, and whose second size would take minutes.
const LONG: &str = "rdmalens bandwidth node2 --size 1,65536 --count 100 --rate 400k --warmup 0 --timeout 4s --wait --json";

fn under_way(lab: &lab::Lab) -> lab::Process {
    let received = "$(cat /sys/class/net/eth0/statistics/rx_bytes)";
    let before = lab.node(2).run(&format!("echo {received}")).stdout;
    let client = lab.node(1).spawn(LONG);
    lab.node(2).wait_until(&format!("(( {received} > {} + 65536 ))", before.trim()));
    client
}

#[test]
fn a_read_that_is_silently_corrupt_is_caught() {
    two_guests(|lab| {
        let _server = serve_as(lab, "RDMALENS_TEST_PATH_MTU=1024 rdmalens serve");
        // The corruption needs both reads to be under way before the first answer comes.
        lab.node(2).run("tc qdisc add dev eth0 root netem delay 50ms").success();
        let read = "rdmalens bandwidth node2 --via verbs --op read --size 8192 --count 2 --warmup 0 --json";
        let report = failure(lab.node(1).run(&format!("{read} --verify")), "data-corrupt");
        assert!(
            report["findings"][0]["summary"].as_str().unwrap().contains("offset 2048"),
            "{:#}",
            report["findings"]
        );
        assert_eq!(report.get("bandwidth"), None);
    });
}

#[test]
fn sizes_beyond_the_mtu_or_the_device() {
    two_guests(|lab| {
        let _server = serve(lab);
        let ud =
            lab.node(1).run("rdmalens latency node2 --type ud --size 4096,4097 --count 2 --json");
        assert_eq!(failure(ud, "message-too-large")["latency"][0]["bytes"], 4096);
        failure(lab.node(1).run("rdmalens bandwidth node2 --size 3G --json"), "message-too-large");
        failure(
            lab.node(1).run("rdmalens bandwidth node2 --qps 1000 --depth 128 --json"),
            "unsupported",
        );
        failure(lab.node(1).run("rdmalens latency node2 --inline 60000 --json"), "unsupported");
        let limited =
            format!("prlimit --memlock=65536 {AS_NOBODY} rdmalens bandwidth node2 --json");
        failure(lab.node(1).run(&limited), "memlock-limit");
    });
}

#[test]
fn a_server_killed_mid_run() {
    two_guests(|lab| {
        let server = serve(lab);
        let client = under_way(lab);
        server.signal("KILL");
        let report = failure(client.wait(), "peer-lost");
        assert_eq!(
            (report["bandwidth"].as_array().unwrap().len(), &report["partial"]),
            (1, &true.into())
        );
    });
}

#[test]
fn a_link_that_goes_down_at_either_end() {
    for node in [1, 2] {
        two_guests(|lab| {
            let _server = serve(lab);
            let client = under_way(lab);
            lab.node(node).run("ip link set eth0 down").success();
            client.wait_for("[link-down]");
            // Soft-RoCE lets no process end while its packets are stuck in the link's queue.
            lab.node(node).run("ip link set eth0 up").success();
            let report = failure(client.wait(), "link-down");
            assert!(
                report["findings"][0]["summary"].as_str().unwrap().contains(&format!("node{node}"))
            );
            assert_eq!(report["bandwidth"][0]["bytes"], 1);
        });
    }
}

#[test]
fn loss_shows_in_the_counters_or_the_count() {
    two_guests(|lab| {
        let _server = serve(lab);
        lab.node(1).run("tc qdisc add dev eth0 root netem loss 5%").success();
        let flags = "--via verbs --size 4096 --count 300 --warmup 0";
        let reliable = report(lab, &format!("bandwidth node2 {flags} --verify --op send"));
        assert!(causes(&reliable).contains(&"packet-loss"));
        assert_eq!(reliable["bandwidth"][0]["messages"], 300);

        // With verification on, a lost message or credit stalls the stream only until its next
        // probe.
        for flags in ["--type uc --op write", "--type ud"] {
            let flags = format!("--via verbs --size 4096 --count 100 --depth 2 --verify {flags}");
            let row = &report(lab, &format!("bandwidth node2 {flags}"))["bandwidth"][0];
            assert_eq!(row["messages"].as_u64().unwrap() + row["lost"].as_u64().unwrap(), 100);
        }

        let unreliable = report(lab, &format!("bandwidth node2 {flags} --type ud --rate 30M"));
        let [arrived, lost] =
            ["messages", "lost"].map(|field| unreliable["bandwidth"][0][field].as_u64().unwrap());
        assert!(arrived + lost == 300 && lost > 0, "{arrived} and {lost}");
        assert_eq!(unreliable["findings"][0]["severity"], "warning");
    });
}

#[test]
fn unequal_port_mtus_work_and_warn() {
    two_guests(|lab| {
        lab.node(2).run("ip link set eth0 mtu 1500").success();
        let _server = serve(lab);
        for via in ["cm", "verbs"] {
            let report = report(
                lab,
                &format!("bandwidth node2 --via {via} --op read --size 8192 --count 5 --verify"),
            );
            assert_eq!(
                (causes(&report), &report["bandwidth"][0]["mtu_bytes"]),
                (vec!["mtu-mismatch"], &1024.into())
            );
        }
    });
}
