use lab::{GuestOutput, Lab};

use crate::harness::*;

/// Starts the server and the client, and returns them in that order.
fn pair(lab: &Lab, server: &str, client: &str) -> (lab::Process, lab::Process) {
    let server = lab.node(2).spawn(server);
    lab.node(2).wait_for_tcp_listener(18515);
    (server, lab.node(1).spawn(&format!("{client} node2")))
}

/// Returns the lines of output, with every number and address replaced by `#`.
fn layout(output: &GuestOutput) -> Vec<String> {
    let word = |word: &str| match word.contains(|c: char| c.is_ascii_digit()) {
        true => format!("#{}", word.chars().last().filter(|c| ",:".contains(*c)).unwrap_or(' ')),
        false => word.to_owned(),
    };
    output
        .stdout
        .lines()
        .map(|line| line.split(' ').map(word).collect::<Vec<_>>().join(" "))
        .collect()
}

fn words(output: &GuestOutput) -> String {
    output.stderr.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn either_end_may_be_the_stock_program_and_prints_the_same() {
    two_guests(|lab| {
        for (qp_type, flags) in
            [("rc", "-c"), ("rc", "-e -s 9000 -m 2048 -r 20"), ("ud", "-c"), ("uc", "--size=1")]
        {
            let ours = format!("rdmalens pingpong --type {qp_type} -n 40 {flags}");
            let stock = format!("ibv_{qp_type}_pingpong -g 1 -n 40 {flags}");
            for (server, client) in [(&ours, &stock), (&stock, &ours)] {
                let (server, client) = pair(lab, server, client);
                let (server, client) = (server.wait().success(), client.wait().success());
                assert_eq!(layout(&server), layout(&client), "{server}\n{client}");
                let bytes = |output: &GuestOutput| {
                    output.stdout.lines().nth(2).unwrap().split(' ').next().unwrap().to_owned()
                };
                assert_eq!(bytes(&server), bytes(&client));
                assert!(client.contains("40 iters in") && !server.contains("invalid data"));
            }
        }
    });
}

#[test]
fn a_server_with_no_gid_given_follows_the_client() {
    two_guests(|lab| {
        let (server, client) = pair(lab, "rdmalens pingpong -n 3", "rdmalens pingpong -n 3 -g 2");
        client.wait().success();
        assert!(
            server.wait().success().stdout.lines().next().unwrap().ends_with("GID 2001:db8::2")
        );
    });
}

#[test]
fn unequal_sizes_are_named_with_what_to_type() {
    two_guests(|lab| {
        for (qp_type, size) in [("rc", 4095), ("ud", 1000), ("rc", 5000)] {
            let ours = format!("rdmalens pingpong --type {qp_type} --size={size} --timeout 5s");
            let stock = format!("ibv_{qp_type}_pingpong -g 1");
            let as_client = {
                let (_stock, client) = pair(lab, &stock, &ours);
                client.wait()
            };
            lab.node(2).wait_until("! pgrep -x ibv_.._pingpong");
            let (server, _stock) = pair(lab, &ours, &stock);
            for output in [as_client, server.wait()] {
                assert_eq!(output.status, 1, "{output}");
                assert!(
                    words(&output).contains(&format!("sizes differ: ours is --size={size}")),
                    "{output}"
                );
                assert!(
                    words(&output).contains(&format!("Give the other end the same: --size={size}"))
                );
                assert!(!output.contains("Mbit/sec"));
            }
        }
    });
}

#[test]
fn junk_a_dead_peer_and_a_wrong_gid_end_in_words() {
    two_guests(|lab| {
        let server = lab.node(2).spawn("rdmalens pingpong -n 1000000 --timeout 5s");
        lab.node(2).wait_for_tcp_listener(18515);
        lab.node(1).run("echo 'GET /' > /dev/tcp/node2/18515");
        let client = lab.node(1).spawn("ibv_rc_pingpong -g 1 -n 1000000 node2");
        server.wait_for("remote address");
        drop(client);
        let output = server.wait();
        assert!(
            output.status == 1 && output.contains("Ignored") && output.contains("peer-unreachable"),
            "{output}"
        );

        let (server, _client) = pair(lab, "rdmalens pingpong -g 1", "ibv_rc_pingpong -g 0");
        assert!(server.wait().contains("gid-unusable"));
        assert!(lab.node(1).run("rdmalens pingpong -p 9 node2").contains("no-listener"));
    });
}
