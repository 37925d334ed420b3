//! Holds the source to the rules of `docs/architecture.md`.

mod crates;
mod findings;
mod modules;

use std::fs;
use std::path::{Path, PathBuf};

/// One Rust file of the product, without its comments and its tests.
struct Source {
    /// From the `crates` folder, such as `model/src/transfer/plan.rs`.
    path: String,
    code: String,
}

fn crates_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn sources() -> Vec<Source> {
    let root = crates_folder();
    let mut waiting: Vec<_> = entries(&root).iter().map(|folder| folder.join("src")).collect();
    let mut sources = Vec::new();
    while let Some(path) = waiting.pop() {
        if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") {
            continue;
        } else if path.is_dir() {
            waiting.extend(entries(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = product.lines().filter(|line| !line.trim_start().starts_with("//"));
            sources.push(Source {
                path: path.strip_prefix(&root).unwrap().display().to_string(),
                code: lines.collect::<Vec<_>>().join("\n"),
            });
        }
    }
    assert!(sources.len() > 100, "the product's source was not found");
    sources
}
