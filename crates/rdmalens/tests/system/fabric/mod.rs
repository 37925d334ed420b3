//! `fabric` on ibsim, with the real opensm and libibumad. The topologies are synthetic.

mod access;
mod faults;
mod reading;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;
use crate::results::{Folder, read};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// Runs `script` in `folder`, on a fabric that ibsim.sh builds from `flags`. In the script,
/// `fabric NAME` saves a live reading as NAME, and `$RDMALENS` is the binary.
fn on_fabric_in(folder: Folder, flags: &[&str], script: &str) -> Option<Folder> {
    if !["/usr/bin/ibsim", "/usr/sbin/opensm", "/usr/sbin/ibnetdiscover"]
        .iter()
        .all(|it| Path::new(it).exists())
    {
        lab::skip(
            std::thread::current().name().unwrap(),
            "ibsim, opensm or infiniband-diags is not installed",
        );
        return None;
    }
    let start = r#"set -e; fabric() { "$RDMALENS" fabric --json "${@:2}" >"$1" || [ $? = 1 ]; }"#;
    let mut command = Command::new(format!("{PROGRAMS}/ibsim.sh"));
    command.args(flags).args(["--", "bash", "-c", &format!("{start}\n{script}")]);
    command.env("RDMALENS", BINARY).current_dir(folder.path(""));
    let finished = run(command);
    assert_eq!(finished.status, Some(0), "{finished:#?}");
    Some(folder)
}

fn on_fabric(flags: &[&str], script: &str) -> Option<Folder> {
    on_fabric_in(Folder::with(&[]), flags, script)
}

/// Asserts that the result has these faults and no other. Each is a cause, and pieces of text that
/// its finding must have.
#[track_caller]
fn assert_faults(result: &Value, expected: &[(&str, &[&str])]) {
    let all = &result["findings"];
    let faults: Vec<_> =
        all.as_array().unwrap().iter().filter(|it| it["severity"] != "info").collect();
    assert_eq!(faults.len(), expected.len(), "{all:#}");
    for (cause, pieces) in expected {
        let has_all = |it: &&Value| {
            it["cause"] == *cause && pieces.iter().all(|piece| it.to_string().contains(piece))
        };
        assert!(faults.iter().any(has_all), "no {cause} with {pieces:?} in {all:#}");
    }
}
