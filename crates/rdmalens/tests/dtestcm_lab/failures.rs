//! Runs that fail. Each must end soon and name its cause.

use super::*;

fn with(program: &str, flags: &str) -> String {
    format!("{program} -P ofa-v2-{flags}")
}

#[test]
fn two_of_ours_name_the_flag_that_differs() {
    two_guests(|lab| {
        for (flags, how) in [
            ("cma -c 6", "the client has -c 6, and the server -c 5"),
            ("cma -c 5 -u", "only the client has -u"),
            ("cma -c 5 -m", "the server listens on port 45248"),
        ] {
            let (server, client) = pair(lab, &with(OURS, "cma -c 5"), &with(OURS, flags));
            assert_says(&server, 1, &[how]);
            assert_says(&client, 1, &[how]);
        }
    });
}

#[test]
fn an_unequal_count_at_a_stock_end_hangs_nothing_of_ours() {
    two_guests(|lab| {
        for kind in ["cma", "scm"] {
            for (count, how) in [(5, "stopped after 5 of 10"), (20, "asked for more than 10")] {
                let server = start_server(lab, &with(OURS, &format!("{kind} -c 10")));
                let _client = lab.node(2).spawn(&format!("{STOCK} -c {count} -b 5 -w -h node1"));
                assert_says(&server.wait(), 1, &[how, "the same -c"]);
            }
            let _server = start_server(lab, &with(STOCK, &format!("{kind} -c 10 -w")));
            let client = lab.node(2).run(&format!("{OURS} -c 20 -b 5 -h node1 --timeout 2s"));
            assert_says(&client, 1, &["after 10 of 20", "the same -c"]);
        }
    });
}

#[test]
fn the_server_carries_on_after_junk_on_the_side_channel() {
    two_guests(|lab| {
        let server = start_server(lab, &with(OURS, "cma -c 5"));
        let call = "exec 3<>/dev/tcp/node1/15828";
        lab.node(2)
            .run(&format!("{call}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; head -c 128 <&3"));
        server.wait_for("is no dtestcm client");
        lab.node(2).run(call);
        server.wait_for("left without reading");
        let idler = lab.node(2).spawn(&format!("{call}; head -c 4 <&3; sleep 60"));
        idler.wait_for("0000");
        let client = lab.node(2).run(&format!("{OURS} -c 5 -h node1"));
        assert_complete(&(server.wait(), client), 5);
    });
}

#[test]
fn nobody_comes_and_nobody_answers() {
    two_guests(|lab| {
        let server = lab.node(1).run(&with(OURS, "cma -c 5 --timeout 500ms"));
        assert_says(&server, 1, &["No client came in 500 ms"]);
        let client = lab.node(2).run(&format!("{OURS} -h node1 --timeout 500ms"));
        assert_says(&client, 1, &["[no-listener]"]);
    });
}

#[test]
fn a_client_names_what_is_no_dtestcm_server() {
    two_guests(|lab| {
        for (words, how) in [
            (r#""\e[2J" x 32"#, r#"it sent "\u{1b}[2J"#),
            (r#""hello""#, "sent 5 of the 128 bytes of its address, then nothing"),
        ] {
            let script = format!(
                "$listener = IO::Socket::INET->new(LocalPort => 15828, Listen => 1, ReuseAddr => 1); \
             $caller = $listener->accept; print $caller ({words}); <$caller>"
            );
            let server = lab.node(1).spawn(&format!("perl -MIO::Socket::INET -e '{script}'"));
            lab.node(1).wait_for_tcp_listener(15828);
            let client = lab.node(2).run(&format!("{OURS} -c 1 -h node1 --timeout 1s"));
            assert_says(&client, 1, &["[protocol-error]", how]);
            server.wait();
        }
    });
}

#[test]
fn a_killed_peer_is_noticed() {
    two_guests(|lab| {
        for flags in ["cma", "cma -u", "scm -w"] {
            for victim in 0..2 {
                let both = with(OURS, &format!("{flags} -c 10 -d 60"));
                let ends =
                    [start_server(lab, &both), lab.node(2).spawn(&format!("{both} -h node1"))];
                ends.iter().for_each(|end| _ = end.wait_for("ALL 10 CONNECTED"));
                ends[victim].signal("KILL");
                let survivor = ends[1 - victim].wait();
                assert_says(&survivor, 1, &["[peer-lost]"]);
                assert!(survivor.elapsed.as_secs() < 30, "{survivor}");
            }
        }
    });
}

#[test]
fn ctrl_c_prints_what_was_measured() {
    two_guests(|lab| {
        let both = with(OURS, "cma -c 10 -d 60");
        let server = start_server(lab, &both);
        let client = lab.node(2).spawn(&format!("{both} -h node1"));
        client.wait_for("ALL 10 CONNECTED").signal("INT");
        assert_says(&client.wait(), 1, &["partial, 10 of 10 connected", "Num=10", "[interrupted]"]);
        assert_says(&server.wait(), 1, &["[peer-lost]"]);

        let server = start_server(lab, &both);
        server.signal("INT");
        assert_says(&server.wait(), 1, &["partial, 0 of 10 connected", "EP create:"]);
    });
}

#[test]
fn what_cannot_be_opened_is_named() {
    two_guests(|lab| {
        let node = lab.node(1);
        let no_ud = node.run(&with(OURS, "scm -u"));
        assert_says(&no_ud, 1, &["UD through uDAPL needs InfiniBand", "[unsupported]"]);
        for (change, how) in [
            (
                "s/libdaploscm/libnothing/",
                "line 2: ofa-v2-scm names a library that cannot be loaded",
            ),
            ("s/rxe0 1/rxe0 2/", "line 2: ofa-v2-scm names rxe0 port 2, which this machine lacks"),
        ] {
            node.run(&format!("sed '{change}' {} >/etc/dat.conf", lab::DAT_CONF)).success();
            assert_says(&node.run("rdmalens dtestcm -P ofa-v2-scm"), 1, &[how, "[dat-conf]"]);
        }
        let _first = start_server(lab, &with(OURS, "cma -c 1"));
        assert_says(&node.run(&with(OURS, "cma -c 1")), 1, &["[port-in-use]"]);
    });
}
