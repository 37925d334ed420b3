//! A package's `copyright` file: the crates in the program, and their licences' texts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lab::text_of;
use serde_json::Value;

use crate::cargo;

const FILE_NAMES: [&str; 4] = ["LICEN", "COPY", "NOTICE", "UNLICENSE"];

pub fn copyright(triple: Option<&str>, runtime: &str) -> Result<String> {
    let tree = "tree --locked --package rdmalens --edges normal,no-proc-macro --prefix none";
    let mut tree = cargo::command(tree);
    tree.args(triple.map(|triple| format!("--target={triple}")));
    let crates = text_of(tree.args(["--no-dedupe", "--format", "{p}: {l}"]))?;
    let crates: BTreeSet<&str> =
        crates.lines().filter(|line| !line.starts_with("rdmalens")).collect();
    Ok(format!(
        "rdmalens is under {}: see the LICENSE files in this folder.\n\n\
         The program holds Rust's standard library, {runtime} and these crates:\n\n{}\n\n\
         The crates' own licence files follow. One that has none is used under LICENSE-APACHE.\n{}",
        env!("CARGO_PKG_LICENSE"),
        Vec::from_iter(crates.clone()).join("\n"),
        texts(&crates)?
    ))
}

/// Returns each distinct licence text once, under the names of the crates that use it. Each of
/// `crates` has the form `NAME vVERSION: LICENCE`.
fn texts(crates: &BTreeSet<&str>) -> Result<String> {
    let metadata = text_of(&mut cargo::command("metadata --locked --format-version=1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut by_text = BTreeMap::<String, BTreeSet<&str>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let [name, version, licence, manifest] = ["name", "version", "license", "manifest_path"]
            .map(|field| package[field].as_str().unwrap_or_default());
        if crates.contains(&*format!("{name} v{version}: {licence}")) {
            let texts = licence_files(&Path::new(manifest).with_file_name(""))?;
            // The Apache text names no copyright holder, so our copy serves for a crate that ships
            // none. The MIT text does name one.
            let is_covered = !texts.is_empty() || licence.contains("Apache-2.0");
            ensure!(is_covered, "{name} is under {licence}, and comes without its text");
            texts.into_iter().for_each(|text| _ = by_text.entry(text).or_default().insert(name));
        }
    }
    let section =
        |(text, names)| format!("\n==== {}\n\n{text}\n", Vec::from_iter(names).join(", "));
    Ok(by_text.into_iter().map(section).collect())
}

fn licence_files(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if path.is_file() && FILE_NAMES.iter().any(|start| name.starts_with(start)) {
            texts.push(String::from_utf8_lossy(&fs::read(path)?).trim_end().replace('\r', ""));
        }
    }
    Ok(texts)
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_text_is_given_once_under_its_crates_names() {
        let copyright = super::copyright(None, "a runtime").unwrap();
        let sections = copyright.split("\n==== ").skip(1).filter_map(|it| it.split_once('\n'));
        let naming = |name| sections.clone().filter(move |(names, _)| names.contains(name));
        assert!(naming("libloading").any(|(_, text)| text.contains("Copyright © 2015, Simonas")));
        assert!(naming("memchr").any(|(names, _)| names.contains("aho-corasick")));
        assert_eq!(naming("proptest").count(), 0, "it is only for tests");
    }
}
