//! The lab itself, checked with the stock RDMA tools.

use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lab::{Lab, LabOptions, Node};
use rdmalens_lab as lab;

fn rping(server: &Node, client: &Node, address: impl std::fmt::Display) {
    let listener = server.spawn(&format!("rping -s -C 3 -a {address}"));
    server.wait_for_cm_listener();
    let pings = client.run(&format!("rping -c -v -C 3 -a {address}")).success();
    assert_eq!(pings.stdout.matches("ping data").count(), 3, "{pings}");
    listener.wait();
}

#[test]
fn verbs_work_over_ipv4_and_ipv6() {
    lab::on_shared_guests(&[], |lab| {
        for (gid, peer) in [(1, "::ffff:192.0.2.2"), (2, "2001:db8::2")] {
            let pingpong = format!("ibv_rc_pingpong -g {gid} -n 20 -m 4096");
            let server = lab.node(2).spawn(&pingpong);
            lab.node(2).wait_for_tcp_listener(18515);
            let client = lab.node(1).run(&format!("{pingpong} node2")).success();
            assert!(client.contains(peer) && client.contains("20 iters"), "{client}");
            server.wait().success();
        }
    });
}

#[test]
fn rdma_cm_works_over_ipv4_and_ipv6() {
    lab::on_shared_guests(&[], |lab| {
        rping(lab.node(2), lab.node(1), lab.node(2).rdma_address());
        rping(lab.node(2), lab.node(1), lab.node(2).rdma_address_v6());
    });
}

#[test]
fn both_dapl_providers_connect() {
    lab::on_shared_guests(&[], |lab| {
        assert_eq!(lab.node(1).run("printenv DAT_OVERRIDE").status, 1);
        for provider in ["ofa-v2-cma", "ofa-v2-scm"] {
            let dtestcm = format!("DAT_OVERRIDE={} dtestcm -P {provider} -c 2 -b 1", lab::DAT_CONF);
            let _server = lab.node(2).spawn(&format!("{dtestcm} -s"));
            let listeners = "$(ss -Hltn; rdma resource show cm_id)";
            lab.node(2).wait_until(&format!("[[ {listeners} == *LISTEN* ]]"));
            let client = lab.node(1).run(&format!("{dtestcm} -h {}", lab.node(2).rdma_address()));
            assert!(client.contains("ALL 2 CONNECTED"), "{client}");
        }
    });
}

#[test]
fn names_lead_over_a_management_link_without_rdma() {
    lab::on_shared_guests(&[], |lab| {
        let (node, address) = (lab.node(1), lab.node(2).management_address());
        assert_eq!(node.run("uname -n").stdout, "node1\n");
        let ping = node.run("getent hosts node2 && /run/image/bin/busybox ping -c 1 -I eth1 node2");
        assert!(ping.success().stdout.starts_with(&address.to_string()));
        let devices = node.run("rdma --json link").json();
        assert_eq!(devices.as_array().unwrap().len(), 1, "{devices}");
        assert_eq!(devices[0]["netdev"], "eth0");
        assert_eq!(node.run("ip route show default").success().stdout, "");
    });
}

#[test]
fn a_command_returns_its_streams_and_status() {
    lab::on_shared_guests(&[], |lab| {
        let output = lab.node(1).run("seq 100000; echo oops >/dev/stderr; sleep 0.2; exit 3");
        assert_eq!((output.status, output.stderr.as_str()), (3, "oops\n"));
        assert!(output.stdout.lines().eq((1..=100_000).map(|n| n.to_string())));
        assert!(output.elapsed >= Duration::from_millis(200));

        let late =
            lab.node(1).try_run("echo begun; sleep 600", Duration::from_secs(3)).unwrap_err();
        assert!(late.to_string().contains("--- stdout\nbegun"), "{late}");
        assert_eq!(lab.node(1).run("pgrep -x sleep").status, 1);
    });
}

#[test]
fn signals_reach_the_command_under_its_shell() {
    lab::on_shared_guests(&[], |lab| {
        let inner = "trap 'echo caught; exit 7' INT; echo ready; while :; do sleep 0.1; done";
        let process = lab.node(1).spawn(&format!("sh -c {}; echo status $?", lab::quote(inner)));
        assert!(process.wait_for("ready").is_running());
        assert!(process.try_signal("NONSENSE").is_err());
        process.signal("INT");
        assert_eq!(process.wait().stdout, "ready\ncaught\nstatus 7\n");
        assert!(!process.is_running());
        assert!(process.try_wait_for("never", lab::DEFAULT_LIMIT).is_err());

        let sleeper = lab.node(1).spawn("sleep 600");
        sleeper.signal("KILL");
        assert_eq!(sleeper.wait().status, 137);
    });
}

#[test]
fn guests_read_the_checkout_and_share_one_folder() {
    lab::on_shared_guests(&[], |lab| {
        let manifest = lab::quote(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
        lab.node(1).run(&format!("test -r {manifest} && ! test -w {manifest}")).success();

        fs::write(lab.shared_folder().join("note"), "host ").unwrap();
        lab.node(1).run("printf 'one ' >>$SHARED/note; touch /tmp/own ~/own").success();
        lab.node(2).run(&format!("printf two >>{}/note", lab::SHARED_FOLDER)).success();
        assert_eq!(fs::read_to_string(lab.shared_folder().join("note")).unwrap(), "host one two");
        lab.node(2).run("! test -e /tmp/own && ! test -e ~/own").success();
    });
}

#[test]
fn an_ordinary_user_runs_our_programs_and_opens_the_device() {
    let program = std::env::current_exe().unwrap();
    lab::on_shared_guests(&[Path::new(&program)], |lab| {
        let as_nobody = |command: &str| {
            let user = "setpriv --reuid=65534 --regid=65534 --clear-groups";
            lab.node(1).run(&format!("{user} {command}")).success()
        };
        let name = program.file_name().unwrap().display();
        assert!(as_nobody(&format!("{name} --list")).contains("an_ordinary_user"));
        assert!(as_nobody("ibv_devinfo").contains("PORT_ACTIVE"));
        assert_eq!(as_nobody("bash -c 'ulimit -n; ulimit -l'").stdout, "65536\nunlimited\n");
    });
}

#[test]
fn a_turn_leaves_nothing_behind() {
    let state = "tc qdisc | cut -d' ' -f2,5; ip -brief address; cat /sys/class/net/*/mtu
                 ls -A /tmp ~ $SHARED /etc/dat.conf; pgrep -x sleep";
    lab::on_shared_guests(&[], |lab| {
        let before = lab.node(2).run(state).stdout;
        let mischief = "set -e; touch /tmp/left ~/.left $SHARED/left; rm -f /etc/dat.conf
                    tc qdisc add dev eth0 root netem loss 100%
                    tc qdisc add dev eth1 root tbf rate 1mbit burst 9k latency 1s
                    ip link set eth0 mtu 1500; ip link add type veth; ip link add type bridge
                    setsid sleep 600 &";
        lab.node(2).run(mischief).success();
        lab.node(2).wait_until("pgrep -x sleep");
        lab.node(1).run("ip link set eth0 down; ip link set eth0 up").success();
        lab.reset().unwrap();

        assert_eq!(lab.node(2).run(state).stdout, before);
        rping(lab.node(2), lab.node(1), lab.node(2).rdma_address());
        rping(lab.node(1), lab.node(2), lab.node(1).rdma_address_v6());
    });
}

/// Runs a test whose first `crashes` tries crash a guest. Returns the number of tries, and whether
/// it passed.
fn tries_and_success(crashes: u32, fails_by_itself: bool) -> (u32, bool) {
    let tries = AtomicU32::new(0);
    let outcome = std::panic::catch_unwind(|| {
        lab::on_shared_guests(&[], |lab| {
            if tries.fetch_add(1, Relaxed) < crashes {
                lab.node(2).run("echo c >/proc/sysrq-trigger");
            }
            lab.node(2).run(if fails_by_itself { "false" } else { "true" }).success();
        })
    });
    (tries.into_inner(), outcome.is_ok())
}

#[test]
fn a_test_runs_again_once_after_a_crash_and_never_after_its_own_failure() {
    let Some(_) = lab::available() else { return };
    assert_eq!(tries_and_success(0, true), (1, false));
    assert_eq!(tries_and_success(1, false), (2, true));
    assert_eq!(tries_and_success(2, false), (2, false));
}

#[test]
fn three_hosts_reach_each_other_and_leave_no_files() {
    // Taking a turn on the shared guests keeps the other tests off the CPUs.
    lab::on_shared_guests(&[], |_turn| {
        let lab = Lab::boot(LabOptions { hosts: 3, ..LabOptions::default() }).unwrap();
        for (server, client) in [(1, 2), (2, 3), (3, 1)] {
            rping(lab.node(server), lab.node(client), lab.node(server).rdma_address());
            lab.node(client)
                .run(&format!("/run/image/bin/busybox ping -c 1 node{server}"))
                .success();
        }

        let early = [1, 2].map(|node| lab.node(node).spawn("meet all"));
        assert!(early[0].try_wait(Duration::from_secs(1)).is_err());
        lab.node(3).run("meet all").success();
        for process in early {
            process.wait().success();
        }

        let folder = lab.shared_folder().parent().unwrap().to_owned();
        drop(lab);
        assert!(!folder.exists());
    });
}
