//! `connect --via dapl`.

use super::*;

fn serve(lab: &Lab) -> Process {
    for node in lab.nodes() {
        node.run(&format!("cp {} /etc/dat.conf", lab::DAT_CONF)).success();
    }
    let server = lab.node(1).spawn("rdmalens serve");
    lab.node(1).wait_for_tcp_listener(18520);
    server
}

fn command(flags: &str) -> String {
    format!("rdmalens connect node1 --via dapl --count 20 --burst 8 {flags}")
}

#[track_caller]
fn assert_measured(output: GuestOutput) {
    let result = &output.clone().success().json()["connect"];
    assert_eq!((&result["established"], &result["failed"]), (&20.into(), &0.into()), "{output}");
    let count = |role: &str, name: &str| {
        let mut steps = result["steps"].as_array().unwrap().iter();
        let step = steps.find(|step| step["role"] == role && step["name"] == name);
        step.and_then(|step| step["ns"]["count"].as_u64()).unwrap_or(0)
    };
    for role in ["client", "server"] {
        for name in ["open-device", "alloc-pd", "create-cq", "register-memory", "close-device"] {
            assert!(count(role, name) > 0, "{role} {name}\n{output}");
        }
        for name in ["create-qp", "handshake", "first-message", "destroy-qp"] {
            assert_eq!(count(role, name), 20, "{role} {name}\n{output}");
        }
    }
    assert_eq!(count("client", "disconnect"), 20, "{output}");
}

#[test]
fn one_server_runs_both_providers_side_by_side() {
    two_guests(|lab| {
        let _server = serve(lab);
        assert_measured(lab.node(2).run(&command("--json")));
        assert_measured(lab.node(2).run(&command("--json --provider ofa-v2-scm")));
        let together = ["cma", "scm", "cma", "scm"].map(|kind| {
            let flags = format!("--json --wait --threads 2 --listeners 4 --provider ofa-v2-{kind}");
            lab.node(2).spawn(&command(&flags))
        });
        together.iter().for_each(|client| assert_measured(client.wait()));
    });
}

#[test]
fn the_entry_must_be_for_the_chosen_port() {
    two_guests(|lab| {
        let (_server, client) = (serve(lab), lab.node(2));
        let no_ud = client.run(&command("--type ud"));
        assert_says(&no_ud, 1, &["UD through uDAPL needs InfiniBand"]);

        client.run("sed -i 's/eth0/eth1/; /scm/d' /etc/dat.conf").success();
        let elsewhere = client.run(&command("--provider ofa-v2-cma"));
        assert_says(&elsewhere, 1, &["is for \"eth1 0\", but this test runs on rxe0 port 1"]);

        let finding = &client.run(&command("--json")).json()["findings"][0];
        assert_eq!(finding["cause"], "dat-conf");
        let fix = finding["next_steps"][0].as_str().unwrap();
        let line = fix.strip_prefix("Add this line to /etc/dat.conf: ").unwrap();
        client.run(&format!("echo {} >>/etc/dat.conf", lab::quote(line))).success();
        assert_measured(client.run(&command("--json")));
    });
}

#[test]
fn the_server_outlives_clients_that_die_or_vanish() {
    two_guests(|lab| {
        let (_server, node) = (serve(lab), lab.node(2));
        let is_holding = "(($(rdma resource show qp | grep -c 'type RC state RTS') == 60))";
        let hold = |kind| {
            let flags =
                format!("--count 60 --wait --hold 60s --timeout 3s --provider ofa-v2-{kind}");
            let client = node.spawn(&format!("rdmalens connect node1 --via dapl {flags}"));
            node.wait_until(is_holding);
            client
        };
        for kind in ["cma", "scm"] {
            hold(kind).signal("KILL");
            lab.node(1).wait_until("! rdma resource show qp | grep 'type RC'");
        }

        // If its disconnects get no answer, the cma provider needs 14 s to free these connections.
        let client = hold("cma");
        node.run("tc qdisc add dev eth0 root netem loss 100%").success();
        client.signal("INT");
        assert_says(&client.wait_within(std::time::Duration::from_secs(9)), 1, &["[interrupted]"]);
        node.run("tc qdisc delete dev eth0 root").success();
        assert_measured(node.run(&command("--json")));
    });
}
