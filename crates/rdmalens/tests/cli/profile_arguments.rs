//! A profiled command's arguments must appear in no output unless `--keep-arguments` is given.

use crate::harness::shell;

const SECRET: &str = "hunter2";
const OUTPUTS: &str = "--save a.json --html a.html --folded a.folded --firefox a.fx";

/// Returns all that a run of `profile` prints and writes to files.
fn output_of(prepare: &str, flags: &str, what: &str) -> String {
    let script = format!("{prepare}\n$0 profile {OUTPUTS} {flags} {what} 2>&1; cat a.*");
    shell(&script).0.stdout
}

#[track_caller]
fn assert_kept_only_if_asked(prepare: &str, what: &str, program: &str) {
    let output = output_of(prepare, "", what);
    assert!(output.contains(program) && !output.contains(SECRET), "{what}: {output}");
    assert!(output_of(prepare, "--keep-arguments", what).contains(SECRET), "{what}");
}

#[test]
fn arguments_are_hidden_for_a_command_that_runs_fails_or_cannot_start() {
    assert_kept_only_if_asked("", "-- true --password hunter2", "Where the time went: true");
    assert_kept_only_if_asked("", "-- false hunter2", "Where the time went: false");
    assert_kept_only_if_asked(
        "",
        "-- './solver --password hunter2'",
        "Cannot run \"./solver ...\"",
    );
    assert_kept_only_if_asked("", "-- TOKEN=hunter2 ./solver", "Cannot run \"TOKEN=...\"");
}

#[test]
fn arguments_are_hidden_for_samplys_process_names() {
    let profile = r#"{"meta": {"interval": 1}, "libs": [{"name": "solver"}], "threads": [{
        "processName": "solver --password hunter2", "pid": 5, "stringArray": ["main"],
        "samples": {"stack": [0, 0], "time": [0, 1]}, "stackTable": {"prefix": [null], "frame": [0]},
        "frameTable": {"func": [0]}, "funcTable": {"name": [0], "resource": [0]},
        "resourceTable": {"lib": [0]}}]}"#;
    let prepare = format!("echo '{profile}' > in");
    assert_kept_only_if_asked(&prepare, "--import in", "solver (5), in in");
    assert_kept_only_if_asked(&prepare, "--import in --process solver", "solver (5), in in");
    assert_kept_only_if_asked(&prepare, "--import in --process absent", "are solver (5)");
}

#[test]
fn arguments_are_hidden_for_py_spys_folded_stacks() {
    let prepare = r#"echo 'process 5:"python train.py --key x;hunter2";main;ibv_poll_cq 9' > in"#;
    assert_kept_only_if_asked(prepare, "--import in", r#"process 5:"python""#);
}

#[test]
fn arguments_are_hidden_for_running_processes_and_the_headers_of_traces() {
    let running = "mkfifo in; sh -c 'read x' hunter2 < in > /dev/null 2>&1 & exec 3> in";
    let script = r"printf '# cmdline : perf record -- p hunter2\np 1 1.0: 1000 cpu-clock:\n\t 401000 main (/bin/p)\n\n' > in";
    let xperf = "sed s/--mesh/hunter2/ $1/../traces/xperf.txt > in; grep -q hunter2 in || exit";
    for (prepare, what) in
        [(running, "--pid $! --time 50ms"), (script, "--import in"), (xperf, "--import in")]
    {
        let output = output_of(prepare, "", what);
        assert!(output.contains("Where the time went") && !output.contains(SECRET), "{output}");
    }
}

#[test]
fn arguments_are_hidden_for_a_process_that_puts_them_in_its_title() {
    let titled = "printf $0 > /proc/$$/comm; echo > ready; read x < in";
    let fifos = "mkfifo in ready; exec 3<> in";
    let start = format!("sh -c '{titled}' hunter2 > /dev/null 2>&1 3>&- &");
    let running = format!("{fifos}; {start} read x < ready");
    let script = format!("{fifos}; cat > start <<'END'\n{start} read x < ready\nEND");
    for (prepare, what, message) in [
        (running, "--pid $! --time 50ms", "sh)"),
        (script, "--no-calls -- sh start", "still running on"),
    ] {
        let output = output_of(&prepare, "", what);
        assert!(output.contains(message) && !output.contains(SECRET), "{output}");
    }
}
