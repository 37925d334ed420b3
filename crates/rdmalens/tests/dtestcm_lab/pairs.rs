//! Runs that succeed.

use super::*;

#[test]
fn the_manual_pages_examples_work_with_no_dat_conf() {
    two_guests(|lab| {
        for node in lab.nodes() {
            node.run("rm -f /etc/dat.conf /etc/rdma/dat.conf").success();
            node.run("ln -s \"$(command -v rdmalens)\" /tmp/dtestcm").success();
        }
        let server = lab.node(1);
        // The host name resolves to the management link, which has no RDMA device.
        for (host, flags, count) in
            [(server.name(), "", 1000), (server.rdma_address().to_string(), " -c 20", 20)]
        {
            let serving = server.spawn(&format!("/tmp/dtestcm -P ofa-v2-ib0 -v -s{flags}"));
            let client = lab.node(2).run(&format!("/tmp/dtestcm -P ofa-v2-ib0 -h {host}{flags}"));
            let ends = (serving.wait(), client);
            assert_complete(&ends, count);
            assert_says(
                &ends.0,
                0,
                &["Chose rxe0 port 1 (192.0.2.1)", "there is no /etc/dat.conf"],
            );
            assert_says(&ends.1, 0, &["Chose rxe0 port 1 (192.0.2.2)", "Address: 192.0.2.1 port"]);
        }
    });
}

#[test]
fn either_end_can_be_the_stock_program() {
    two_guests(|lab| {
        for flags in ["cma", "cma -m -p 5000", "cma -w -p 70000", "scm", "scm -m -w"] {
            let [ours, stock] =
                [OURS, STOCK].map(|it| format!("{it} -c 20 -b 5 -P ofa-v2-{flags}"));
            assert_complete(&pair(lab, &ours, &stock), 20);
            assert_complete(&pair(lab, &stock, &ours), 20);
        }
    });
}

#[test]
fn the_lines_are_the_stock_programs() {
    two_guests(|lab| {
        let [ours, stock] = [OURS, STOCK].map(|it| format!("{it} -c 10 -w -P ofa-v2-cma"));
        let (ours, stock) = (pair(lab, &ours, &ours), pair(lab, &stock, &stock));
        // Numbers are right-aligned, so the spaces before a number count as part of it.
        let shape = |output: &GuestOutput| {
            let words = output.stdout.split(|c: char| c.is_ascii_digit() || c == '.');
            words
                .map(|word| word.trim_end_matches(' '))
                .filter(|it| !it.is_empty())
                .collect::<String>()
        };
        let widths = |output: &GuestOutput| {
            let times = output.stdout.lines().filter(|line| line.contains(" usec")).take(10);
            times.map(str::len).collect::<Vec<_>>()
        };
        for (ours, stock) in [(&ours.0, &stock.0), (&ours.1, &stock.1)] {
            assert!(shape(ours).starts_with(&shape(stock)), "{ours}\n{stock}");
            assert_eq!(widths(ours), widths(stock), "{ours}\n{stock}");
        }
    });
}

#[test]
fn two_of_ours_do_what_the_stock_program_cannot() {
    two_guests(|lab| {
        for (flags, count) in [
            ("cma -c 150", 150),
            ("cma -c=30 -u", 30),
            ("cma -c7 -b3 -mwvu", 7),
            ("scm -c 150 -w", 150),
        ] {
            let both = format!("{OURS} -P ofa-v2-{flags}");
            assert_complete(&pair(lab, &both, &both), count);
        }
    });
}

#[test]
fn the_delay_comes_before_closing_and_is_no_silence() {
    two_guests(|lab| {
        let both = format!("{OURS} -P ofa-v2-cma -c 5");
        let server = start_server(lab, &format!("{both} --timeout 2s"));
        let client = lab.node(2).spawn(&format!("{both} -d 3 -h node1"));
        client.wait_for("ALL 5 CONNECTED");
        let open = lab.node(2).run("rdma resource show cm_id | grep -c 'state CONNECT'").success();
        assert_eq!(open.stdout.trim(), "5");
        let ends = (server.wait(), client.wait());
        assert_complete(&ends, 5);
        assert!(ends.1.elapsed.as_secs() >= 3, "{}", ends.1);
    });
}

#[test]
fn a_server_that_chooses_announces_a_name_that_a_stock_client_has() {
    two_guests(|lab| {
        let ends = pair(lab, &format!("{OURS} -c 5"), &format!("{STOCK} -c 5"));
        assert_complete(&ends, 5);
        assert_says(&ends.0, 0, &["Running server on ofa-v2-cma", "no entry named ofa-v2-ib0"]);
    });
}

#[test]
fn a_server_that_chooses_moves_to_the_port_that_the_client_reached() {
    two_guests(|lab| {
        for node in lab.nodes() {
            node.run("rdma link add rxe1 type rxe netdev eth1").success();
        }
        for (host, port) in [("192.0.2.1", "rxe0 port 1"), ("198.51.100.1", "rxe1 port 1")] {
            let server = start_server(lab, "rdmalens dtestcm -c 5");
            let client = lab.node(2).run(&format!("rdmalens dtestcm -c 5 -h {host}"));
            assert_says(&client, 0, &[&format!("Chose {port}"), &format!("Address: {host} port")]);
            assert_complete(&(server.wait(), client), 5);
        }
    });
}

#[test]
fn libdat2_runs_an_entry_of_a_file_saved_on_windows_in_silence() {
    two_guests(|lab| {
        for node in lab.nodes() {
            node.run(&format!(
                "(echo bad line; cat {}) | sed 's/$/\\r/' >/etc/dat.conf",
                lab::DAT_CONF
            ))
            .success();
        }
        let both = "rdmalens dtestcm -c 5 -P ofa-v2-scm";
        let ends = pair(lab, both, both);
        assert_complete(&ends, 5);
        for end in [ends.0, ends.1] {
            assert!(end.stdout.starts_with(" Running") && end.stderr.is_empty(), "{end}");
        }
    });
}
