//! `cluster` on four Soft-RoCE guests, on 32 network namespaces, and under real launchers.

mod guests;
mod launchers;
mod namespaces;

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_rdmalens");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// Takes the lock that runs these tests one at a time, since each loads the whole machine. Returns
/// `None` if slow tests are skipped.
fn alone() -> Option<MutexGuard<'static, ()>> {
    static MACHINE: Mutex<()> = Mutex::new(());
    lab::available()?;
    Some(MACHINE.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
}

/// Runs a program in namespaces of its own with an empty home folder, and reads the reports that it
/// prints. Whatever it starts ends with it.
fn isolated(program: &[&str]) -> Option<Vec<Value>> {
    let as_user = (!rustix::process::geteuid().is_root()).then_some("--map-root-user");
    let unshare = || {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "400", "unshare"]).args(as_user);
        command.args(["--net", "--uts", "--pid", "--kill-child", "--mount-proc"]);
        command
    };
    if !unshare().arg("true").status().unwrap().success() {
        lab::skip(std::thread::current().name().unwrap(), "this user may not make namespaces");
        return None;
    }
    let home = tempfile::tempdir().unwrap();
    let folder = Path::new(BINARY).parent().unwrap().display();
    let mut command = unshare();
    command.args(program).current_dir(&home).env_clear().env("HOME", home.path());
    let output =
        command.env("PATH", format!("{folder}:/usr/sbin:/usr/bin:/sbin:/bin")).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stderr}\n{stdout}");
    let left = std::fs::read_dir(&home).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(left.filter(|name| name.to_string_lossy().contains("cluster")).count(), 0);
    Some(serde_json::Deserializer::from_str(&stdout).into_iter().map(Result::unwrap).collect())
}

/// Returns each fault that the run found, in the form `follows nodes cause`.
fn faults(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let mut nodes: Vec<_> =
            it["nodes"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        nodes.sort_unstable();
        format!("{} {} {}", it["follows"], nodes.join("+"), it["cause"]).replace('"', "")
    };
    let mut lines: Vec<_> =
        report["cluster"]["accusations"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_healthy(report: &Value, nodes: usize) {
    assert!(report["ok"] == true && faults(report).is_empty(), "{:#}", report["findings"]);
    assert_eq!(report["cluster"]["nodes"].as_array().unwrap().len(), nodes);
    let pairs = report["cluster"]["pairs"].as_array().unwrap();
    assert!(!pairs.is_empty() && pairs.iter().all(|pair| pair["ok"] == true), "{pairs:#?}");
}
