//! What a live reading sees, beside the stock tools.

use std::collections::BTreeSet;

use super::*;

const ODD_LINKS: [&str; 8] = [
    "--link",
    "leaf1:10=1xHDR",
    "--link",
    "host5:1=4xEDR",
    "--link",
    "host9:1=2xHDR",
    "--link",
    "host20:1=4xDDR",
];

/// Each link as `GUID PORT GUID PORT 4x HDR`, from both of its ends.
fn links(result: &Value) -> BTreeSet<String> {
    let line = |link: &Value, ends: [&str; 2]| {
        let [a, b] = ends.map(|end| {
            let end = &link[end];
            format!("{} {}", end.get("port_guid").unwrap_or(&end["guid"]), end["port"])
        });
        format!("{a} {b} {}x {}", link["width"], link["speed"]).replace('"', "")
    };
    let all = result["fabric"]["links"].as_array().unwrap().iter();
    all.flat_map(|it| [line(it, ["from", "to"]), line(it, ["to", "from"])]).collect()
}

#[test]
fn every_link_is_as_ibnetdiscover_gives_it_and_every_form_of_file_agrees() {
    let script = "fabric live; ibnetdiscover -p >ports; ibnetdiscover >topology; ibnetdiscover -g -f >grouped
        iblinkinfo >info; iblinkinfo -l >lines; iblinkinfo --switches-only >switches";
    let Some(folder) = on_fabric(&ODD_LINKS, script) else { return };
    let live = read(&folder.path("live"));
    // This is read here by its columns, and not by the program's own reader.
    let stock = std::fs::read_to_string(folder.path("ports")).unwrap();
    let columns =
        stock.lines().map(|it| it.split_whitespace().collect::<Vec<_>>()).filter(|it| it[6] == "-");
    let stock: BTreeSet<_> =
        columns.map(|it| [3, 2, 10, 9, 4, 5].map(|column| it[column]).join(" ")).collect();
    assert_eq!((stock.len(), links(&live)), (256, stock));

    let expected: [(&str, &[&str]); 4] = [
        ("link-degraded", &["leaf1 port 10 and spine2 port 1", "1x HDR", "host[1-8]"]),
        ("link-degraded", &["host5 mlx5_0 port 1 and leaf1 port 5", "4x EDR"]),
        ("link-degraded", &["host9 mlx5_0 port 1 and leaf2 port 1", "2x HDR"]),
        ("link-degraded", &["host20 mlx5_0 port 1 and leaf3 port 4", "4x DDR"]),
    ];
    assert_faults(&live, &expected);
    for file in ["ports", "topology", "grouped", "info", "lines", "switches", "live"] {
        let result = folder.run(&format!("fabric {file} --json")).report();
        assert_faults(&result, &expected);
        let counts = ["switches", "adapters", "links"]
            .map(|it| result["fabric"][it].as_array().unwrap().len());
        assert_eq!(counts, [12, 64, 128], "{file}");
        assert!(file == "switches" || links(&result) == links(&live), "{file}");
    }
}

#[test]
fn it_only_reads_and_keeps_few_queries_in_flight() {
    let script = format!(
        r#"cc -shared -fPIC -Wall -Werror -o count.so {PROGRAMS}/count_datagrams.c
        LD_PRELOAD="$PWD/count.so $LD_PRELOAD" fabric live --interval 0s
        perfquery -G 0x200001 11 >after"#
    );
    let plant = [
        "--do",
        r#"PerformanceSet "leaf2"[11] PortCounters.SymbolErrorCounter=7"#,
        "--do",
        r#"Error "leaf3" 100"#,
    ];
    let Some(folder) = on_fabric(&plant, &script) else { return };
    let text = |name| std::fs::read_to_string(folder.path(name)).unwrap();
    let counts: Vec<u32> =
        text("datagrams").split_whitespace().map(|it| it.parse().unwrap()).collect();
    assert!(counts[0] > 500 && counts[1..] == [0, 4], "{counts:?}");
    assert!(
        text("after").lines().any(|it| it.starts_with("SymbolErrorCounter") && it.ends_with(".7"))
    );
}

#[test]
fn fdr10_is_told_from_qdr() {
    let Some(folder) = on_fabric(
        &["--hosts", "16", "--rate", "4xFDR10", "--link", "host3:1=4xQDR"],
        "fabric live",
    ) else {
        return;
    };
    assert_faults(
        &read(&folder.path("live")),
        &[("link-degraded", &["host3", "4x QDR", "not 4x FDR10"])],
    );
}

#[test]
fn compare_gives_the_links_that_were_moved_and_those_with_new_errors() {
    // ibsim's free ports have only QDR, so a link that is moved to one is slowed too.
    let script = r#"fabric old
        simctl 'Unlink "leaf1"[9]' 'Unlink "host3"[1]' 'Link "host3"[1] "leaf2"[7]' 'Link "leaf2"[8] "spine1"[1]'
        simctl 'PerformanceSet "host2"[1] PortCounters.PortRcvErrors=40'
        simsweep; fabric new --interval 0s"#;
    let Some(folder) = on_fabric(&["--hosts", "14"], script) else { return };
    let shown = folder.run("compare old new").stdout;
    for line in [
        "host3 mlx5_0 port 1 and leaf1 port 3 → host3 mlx5_0 port 1 and leaf2 port 7",
        "leaf1 port 9 and spine1 port 1 → leaf2 port 8 and spine1 port 1",
        "port_rcv_errors +40 at host2",
        "Links: 2 slowed, 2 moved, 1 with new errors; 27 unchanged.",
    ] {
        assert!(shown.contains(line), "no {line} in:\n{shown}");
    }
}
