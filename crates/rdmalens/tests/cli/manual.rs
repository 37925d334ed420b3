//! The examples in the README, the manual and the help.

use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;
use crate::results::SAMPLES;

/// Returns the fenced code blocks of one language, from the README and all pages of the manual.
fn blocks(language: &str) -> Vec<String> {
    let root = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let manual = std::fs::read_dir(root.join("docs")).unwrap().map(|file| file.unwrap().path());
    let pages = manual
        .chain([root.join("README.md")])
        .filter(|it| it.extension().is_some_and(|it| it == "md"));
    let of_page = |path| {
        let text = std::fs::read_to_string(path).unwrap();
        let fenced = text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|it| Some(it.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect::<Vec<_>>()
    };
    pages.flat_map(of_page).collect()
}

/// A `console` block shows a command that runs in the samples' folder, and its output. A line `...`
/// matches any lines.
#[test]
fn transcripts_are_what_the_commands_print() {
    let blocks = blocks("console");
    assert!(blocks.len() >= 3);
    for block in blocks {
        let (command, expected) =
            block.strip_prefix("$ rdmalens").unwrap().split_once('\n').unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\"{command}"), BINARY]).current_dir(SAMPLES);
        let printed = run(shell).stdout;
        let mut pieces = expected.split("...\n");
        let mut rest = printed.strip_prefix(pieces.next().unwrap());
        rest = pieces.fold(rest, |rest, piece| match piece {
            "" => rest.map(|_| ""),
            _ => rest?.split_once(piece).map(|(_, after)| after),
        });
        assert_eq!(rest, Some(""), "rdmalens{command} prints:\n{printed}");
    }
}

fn help(command: &str) -> String {
    run(rdmalens(&format!("{command} --help"))).stdout
}

fn commands() -> Vec<String> {
    let listing = help("");
    let lines =
        listing.split_once("Commands:\n").unwrap().1.lines().take_while(|it| !it.is_empty());
    let names =
        lines.filter(|it| !it.starts_with("   ")).filter_map(|it| it.split_whitespace().next());
    names.filter(|name| *name != "help").map(String::from).collect()
}

#[test]
fn each_help_opens_with_examples() {
    assert!(commands().len() > 10);
    for command in commands().iter().map(String::as_str).chain([""]) {
        assert!(help(command).starts_with("Examples:\n"), "{command}");
    }
}

/// These examples need other hosts, so they are only parsed. An added `--help` ends each run after
/// parsing.
#[test]
fn other_examples_use_flags_and_values_that_exist() {
    let commands = commands();
    let peers = include_str!("../../../../docs/peers.md").split('`').skip(1).step_by(2);
    let texts = blocks("sh")
        .into_iter()
        .chain(commands.iter().map(|it| help(it)))
        .chain(peers.map(String::from));
    let mut parsed = 0;
    for text in texts {
        for line in text.split(['\n', ';', '|']).filter(|line| !line.starts_with("Usage:")) {
            let Some((_, line)) = line.split_once("rdmalens ").filter(|it| !it.0.ends_with('`'))
            else {
                continue;
            };
            let line = line.split("  ").next().unwrap().split(" #").next().unwrap();
            let words: Vec<_> =
                line.split_whitespace().take_while(|it| !["--", ">", "&"].contains(it)).collect();
            if words.first().is_some_and(|first| commands.iter().any(|it| it == first))
                && !line.contains(['\'', '"', '$'])
            {
                let finished = run(rdmalens(&format!("{} --help", words.join(" "))));
                assert_eq!(finished.status, Some(0), "rdmalens {line}: {}", finished.stderr);
                parsed += 1;
            }
        }
    }
    assert!(parsed > 60, "{parsed}");
}
