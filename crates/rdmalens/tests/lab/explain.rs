//! These tests make the stock tools really fail, and give their output to `explain`.

use lab::Lab;

use crate::harness::*;

/// Runs both ends, and returns the first cause that `explain` finds in their output.
fn explained(lab: &Lab, server: &str, port: u16, client: &str) -> String {
    let server = lab.node(2).spawn(&format!("timeout 20 {server} 2>&1"));
    lab.node(2).run(&format!("until ss -tln | grep -q :{port}; do sleep 0.2; done")).success();
    let client = lab.node(1).run(&format!("timeout 20 {client} 2>&1"));
    cause_in(lab, &(client.stdout + &server.wait().stdout))
}

fn cause_in(lab: &Lab, log: &str) -> String {
    let report =
        lab.node(1).run(&format!("rdmalens explain --json <<'END'\n{log}\nEND")).success().json();
    report["findings"][0]["cause"].as_str().unwrap_or(log).to_owned()
}

#[test]
fn unequal_sizes_in_the_programs_words_and_the_kernels() {
    two_guests(|lab| {
        let clear = |node| lab.node(node).run("dmesg -c").success().stdout;
        let _ = [1, 2].map(clear);
        let cause = explained(
            lab,
            "ibv_rc_pingpong -d rxe0 -g 1 -s 100",
            18515,
            "ibv_rc_pingpong -d rxe0 -g 1 node2",
        );
        assert_eq!(cause, "receive-too-small");
        let kernels = [1, 2].map(clear).concat();
        if kernels.contains("non-flush") {
            assert_eq!(cause_in(lab, &kernels), "receive-too-small");
        }
    });
}

#[test]
fn a_write_past_the_servers_buffer() {
    two_guests(|lab| {
        let cause = explained(
            lab,
            "ib_write_bw -d rxe0 -x 1 -s 4096 -n 5",
            18515,
            "ib_write_bw -d rxe0 -x 1 -s 65536 -n 5 node2",
        );
        assert_eq!(cause, "remote-access");
    });
}

#[test]
fn gids_of_two_families() {
    two_guests(|lab| {
        assert_eq!(
            explained(
                lab,
                "ibv_rc_pingpong -d rxe0 -g 0",
                18515,
                "ibv_rc_pingpong -d rxe0 -g 1 node2"
            ),
            "gid-unusable"
        );
    });
}

#[test]
fn no_listener_no_such_address_and_no_locked_memory() {
    two_guests(|lab| {
        let alone =
            |command: &str| cause_in(lab, &lab.node(1).run(&format!("{command} 2>&1")).stdout);
        assert_eq!(alone("timeout 20 rping -c -a 192.0.2.2 -C 1"), "no-listener");
        assert_eq!(alone("timeout 20 rping -c -a 192.0.2.99 -C 1"), "peer-unreachable");
        assert_eq!(
            alone(&format!(
                "ulimit -l 64; {AS_NOBODY} timeout 20 ibv_rc_pingpong -d rxe0 -g 1 -s 1000000"
            )),
            "memlock-limit"
        );
    });
}
