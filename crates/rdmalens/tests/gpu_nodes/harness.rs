//! Running a shell script on node 1 of a scenario.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/gpu_nodes");

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("connectx.so");
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-shared", "-fPIC", "-pthread", "-o"]).arg(&library);
    let built = cc.arg(format!("{SOURCE}/connectx/connectx.c")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    library
});

/// Each end and each adapter spins on a CPU, so scenarios that ran together would starve each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct ScenarioRun {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `script` on node 1. `scenario` is a name from `cargo xtask gpu-nodes --list`, with any
/// options. The script finds node N's files in `$FAKE_CONNECTX/../nodeN`, and may change them
/// before it runs rdmalens.
pub fn on(scenario: &str, script: &str) -> ScenarioRun {
    let mut command = Command::new("timeout");
    command.args(["120", "python3", "-B", SOURCE]).args(scenario.split_whitespace());
    command.args(["--rdmalens", env!("CARGO_BIN_EXE_rdmalens"), "--library"]).arg(&*LIBRARY);
    command.args(["--", "sh", "-ec", script]).stdin(Stdio::null());
    let output = {
        let _turn = ONE_AT_A_TIME.lock();
        command.output().unwrap()
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let status = output.status.code().unwrap_or(-1);
    let run = ScenarioRun { status, stdout: text(&output.stdout), stderr: text(&output.stderr) };
    assert!(![124, 125].contains(&status), "{scenario} hung, or could not be set up: {run}");
    run
}

impl ScenarioRun {
    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// Returns the findings that are more severe than `info`.
    #[track_caller]
    pub fn alarms(&self) -> Vec<Value> {
        let mut findings = self.report()["findings"].as_array().unwrap().clone();
        findings.retain(|it| it["severity"] != "info");
        findings
    }
}

impl fmt::Display for ScenarioRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A whole result is thousands of lines, and its findings are what a failed test needs.
        let shown = match serde_json::from_str::<Value>(&self.stdout) {
            Ok(report) => format!("{:#}", report["findings"]),
            Err(_) => self.stdout.clone(),
        };
        write!(f, "exit status {}\n{shown}\n{}", self.status, self.stderr)
    }
}
