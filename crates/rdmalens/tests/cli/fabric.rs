//! `fabric FILE` and `compare`, on synthetic output of ibnetdiscover.

use std::fmt::Write;

use serde_json::json;

use crate::harness::*;
use crate::results::*;

/// Leaves with `hosts` each, and a link from every leaf to every spine. All links are 4xHDR.
fn tree(leaves: u64, spines: u64, hosts: u64) -> String {
    let (mut text, mut adapters) = (String::new(), String::new());
    let port = |text: &mut String, port: u64, far: char, guid: u64, far_port: u64, name: String| {
        writeln!(
            text,
            "[{port}]\t\"{far}-{guid:016x}\"[{far_port}]\t\t# \"{name}\" lid {guid} 4xHDR"
        )
        .unwrap()
    };
    for leaf in 1..=leaves {
        writeln!(
            text,
            "\nSwitch\t80 \"S-{leaf:016x}\"\t\t# \"leaf{leaf}\" enhanced port 0 lid {leaf} lmc 0"
        )
        .unwrap();
        for slot in 1..=hosts {
            let host = (leaf - 1) * hosts + slot;
            port(&mut text, slot, 'H', 1000 + host, 1, format!("gpu{host} mlx5_0"));
            writeln!(adapters, "\nCa\t1 \"H-{:016x}\"\t\t# \"gpu{host} mlx5_0\"", 1000 + host)
                .unwrap();
            port(&mut adapters, 1, 'S', leaf, slot, format!("leaf{leaf}"));
        }
        (1..=spines).for_each(|spine| {
            port(&mut text, hosts + spine, 'S', 500 + spine, leaf, format!("spine{spine}"))
        });
    }
    for spine in 1..=spines {
        let guid = 500 + spine;
        writeln!(
            text,
            "\nSwitch\t255 \"S-{guid:016x}\"\t\t# \"spine{spine}\" enhanced port 0 lid {guid} lmc 0"
        )
        .unwrap();
        (1..=leaves).for_each(|leaf| {
            port(&mut text, leaf, 'S', leaf, hosts + spine, format!("leaf{leaf}"))
        });
    }
    text + &adapters
}

/// Changes each line of `text` that has all of `pieces`.
fn edited(text: &str, pieces: &[&str], change: impl Fn(&str) -> String) -> String {
    let line = |it: &str| {
        if pieces.iter().all(|piece| it.contains(piece)) { change(it) } else { it.to_owned() }
    };
    text.lines().map(|it| line(it) + "\n").collect()
}

#[test]
fn the_json_has_the_documented_names_and_a_map_renames_nodes() {
    let folder = Folder::with(&[]);
    folder.write("tree", &tree(2, 1, 2));
    folder.write("map", "# racks\n0x0000000000000001 \"rack A\" # top\n");
    let fabric = &folder.run("fabric tree --node-name-map map --json").report()["fabric"];
    let renamed = json!({"guid": "0x0000000000000001", "name": "rack A", "description": "leaf1", "ports": 80});
    assert!(fabric["switches"].as_array().unwrap().contains(&renamed), "{fabric:#}");
    let link = json!({
        "from": {"name": "gpu1 mlx5_0", "guid": "0x00000000000003e9", "port": 1, "lid": 1001},
        "to": {"name": "rack A", "guid": "0x0000000000000001", "port": 1, "lid": 1},
        "width": 4, "speed": "HDR", "bits_per_second": 200_000_000_000u64,
    });
    assert_eq!(fabric["links"][0], link);
    let piped = folder.shell(r#"gzip -c tree | "$0" fabric - --csv"#).stdout;
    assert_eq!(piped.lines().filter(|it| it.starts_with("fabric.links,")).count(), 6);
}

#[test]
fn a_file_that_is_cut_gives_what_it_holds_and_says_so() {
    let (folder, text) = (Folder::with(&[]), tree(4, 4, 4));
    folder.write(
        "cut",
        &text[..text.find("\"spine2\" lid 502 4xHDR\n[7]\t\"S-00000000000001f7\"[3]").unwrap()],
    );
    let report = folder.run("fabric cut --json").report();
    assert_eq!((causes(&report), &report["partial"]), (vec!["log-cut-short"], &true.into()));
    assert_eq!(report["fabric"]["links"].as_array().unwrap().len(), 22);
    assert!(folder.run("fabric cut").stdout.starts_with("No fault was found in part of a fabric"));
}

#[test]
fn what_is_no_fabric_is_refused_with_the_reason() {
    let folder = Folder::with(&[("other", &sample("check"))]);
    for (name, text) in [("empty", ""), ("words", "Switch it off\n"), ("tree", &tree(2, 1, 2))] {
        folder.write(name, text);
    }
    for (arguments, reason) in [
        ("fabric empty", "it is empty"),
        ("fabric words", "it is not the output of ibnetdiscover"),
        ("fabric other", "holds no fabric"),
        ("fabric absent", "No such file"),
        ("fabric /dev/zero", "over 256 MiB"),
        ("fabric tree --node-name-map words", "line 1 does not begin with a GUID"),
        ("fabric tree --save tree", "tree"),
        ("cluster --hosts a,b --topology words", "Slurm's topology.conf"),
        ("cluster --hosts a,b --repeat 0", "a count from 1"),
    ] {
        let finished = folder.run(arguments);
        assert!(
            finished.status == Some(2) && finished.stderr.contains(reason),
            "{arguments}: {finished:#?}"
        );
    }
}

#[test]
fn a_description_stays_text() {
    let folder = Folder::with(&[]);
    let text = edited(&tree(2, 2, 4), &["lid 1001 "], |it| it.replace("4xHDR", "1xHDR"));
    folder.write("tree", &text.replace("gpu1 ", "=1+\u{1b}[2J<img src=\"x\">$(id) "));
    let shown = folder.run("fabric tree --html page").stdout;
    assert!(shown.contains(r#"\u{1b}[2J<img src="x">"#) && !shown.contains('\u{1b}'), "{shown}");
    assert!(!std::fs::read_to_string(folder.path("page")).unwrap().contains("<img"));
    assert!(!folder.run("fabric tree --csv").stdout.contains("\"=1+"));
}

#[test]
fn compare_gives_the_links_that_were_lost_added_and_slowed() {
    let folder = Folder::with(&[]);
    let without = |text: &str, host: &str, port: &str| {
        let text = edited(text, &[&format!("\"{host} mlx5_0\" lid")], |_| String::new());
        edited(&text, &[port], |_| String::new())
    };
    let whole = tree(2, 2, 4);
    folder.write("old", &without(&whole, "gpu2", "\"S-0000000000000001\"[2]"));
    let new = without(&whole, "gpu7", "\"S-0000000000000002\"[3]");
    folder.write("new", &edited(&new, &["lid 1001 "], |it| it.replace("4xHDR", "2xHDR")));
    assert_eq!(
        folder.shell(r#"for it in old new; do "$0" fabric $it --save $it.json; done"#).status,
        Some(0)
    );
    let report = folder.run("compare old.json new.json --json").report();
    let changes = report["compare"]["fabric"]["links"].as_array().unwrap().iter();
    let changes: Vec<_> = changes
        .map(|it| json!([it["change"], it["old"]["from"]["name"], it["new"]["from"]["name"]]))
        .collect();
    let expected = json!([
        ["lost", "gpu7 mlx5_0", null],
        ["slowed", "gpu1 mlx5_0", "gpu1 mlx5_0"],
        ["added", null, "gpu2 mlx5_0"]
    ]);
    assert_eq!(json!(changes), expected);
    let gated =
        folder.run("compare old.json new.json --max-regression 60% --json").failure("regression");
    assert_eq!(
        gated["findings"][0]["evidence"],
        json!(["gpu7 mlx5_0 port 1 and leaf2 port 3: lost"])
    );
    assert_eq!(folder.run("compare old.json old.json --max-regression 0%").status, Some(0));
}

#[test]
fn the_page_of_a_large_fabric_with_hundreds_of_faults_stays_small() {
    let folder = Folder::with(&[]);
    folder.write(
        "tree",
        &edited(&tree(250, 20, 30), &["mlx5_0\" lid", "7 4xHDR"], |it| {
            it.replace("4xHDR", "1xHDR")
        }),
    );
    let report = folder.run("fabric tree --html page --json").report();
    let marked = report["fabric"]["faults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["links"].as_array().unwrap().len());
    assert_eq!((findings(&report).len(), marked.sum::<usize>()), (201, 750));
    assert!(std::fs::metadata(folder.path("page")).unwrap().len() < 500_000);
}
