//! Which crate may use which.

use toml::Table;

use crate::{crates_folder, entries};

/// A crate may use only those in later rows.
const ROWS: &[&[&str]] = &[
    &["rdmalens"],
    &["cluster", "dropins", "monitor"],
    &["session"],
    &["measure"],
    &["profile"],
    &["inventory"],
    &["logs"],
    &["diagnose"],
    &["render"],
    &["rdma"],
    &["input"],
    &["knowledge"],
    &["protocol", "interpose"],
    &["model", "abi"],
];

/// What the rows allow and the design does not. Collectors never judge, `diagnose` does no I/O,
/// and only the program renders.
fn is_forbidden(user: &str, used: &str) -> bool {
    match (user, used) {
        ("measure" | "profile" | "inventory" | "logs", "diagnose") => true,
        ("diagnose" | "render", "rdma" | "input" | "interpose" | "abi") => true,
        (_, "render") => user != "rdmalens",
        _ => false,
    }
}

fn row(name: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&name))
}

#[test]
fn each_crate_uses_only_the_rows_beneath_it() {
    let folders = entries(&crates_folder());
    assert_eq!(folders.len(), ROWS.concat().len(), "each crate needs its place in ROWS");
    let mut wrong = Vec::new();
    for folder in folders {
        let user = folder.file_name().unwrap().to_str().unwrap();
        let own_row = row(user).unwrap_or_else(|| panic!("{user} has no place in ROWS"));
        let manifest = std::fs::read_to_string(folder.join("Cargo.toml")).unwrap();
        let manifest: Table = manifest.parse().unwrap();
        let systems = manifest.get("target").into_iter().flat_map(|it| it.as_table().unwrap());
        let lists = systems.map(|(_, system)| system.get("dependencies"));
        for list in lists.chain([manifest.get("dependencies")]).flatten() {
            for used in list.as_table().unwrap().keys() {
                if row(used).is_some_and(|row| row <= own_row) || is_forbidden(user, used) {
                    wrong.push(format!("{user} uses {used}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
