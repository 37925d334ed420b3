//! Tests of the debug output of `-v`.

use crate::harness::*;
use crate::results::SAMPLES;

#[test]
fn it_only_adds_lines_to_standard_error_before_or_after_the_command() {
    let file = format!("{SAMPLES}/schema-1-check.json");
    for form in ["", "--json"] {
        let mut quiet = rdmalens(&format!("report {file} {form}"));
        quiet.env("RUST_LOG", "trace");
        let quiet = run(quiet);
        assert_eq!(quiet.stderr, "");
        for start in ["-v report", "report --verbose", "-v report -vv"] {
            let mut verbose = rdmalens(&format!("{start} {file} {form}"));
            verbose.env("RUST_LOG", "off");
            let verbose = run(verbose);
            assert_eq!((verbose.status, &verbose.stdout), (quiet.status, &quiet.stdout));
            assert!(verbose.stderr.lines().all(is_debug_line), "{}", verbose.stderr);
            assert!(verbose.stderr.contains("command report"), "{}", verbose.stderr);
        }
    }
}

#[test]
fn a_files_name_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = rdmalens("explain -v --status 12 --save");
    command.arg(folder.path().join("a\x1b[2J\nb.json"));
    let stderr = run(command).stderr;
    assert!(stderr.contains(r"a\u{1b}[2J\nb.json") && !stderr.contains('\x1b'), "{stderr}");
}

#[test]
fn a_profiled_command_and_the_drop_ins_keep_their_own() {
    let profiled = run(rdmalens("profile --no-calls -- echo -v"));
    assert_eq!(profiled.stdout, "-v\n");
    assert!(!profiled.stderr.lines().any(is_debug_line), "{}", profiled.stderr);
    let shown = run(rdmalens("profile -v --no-calls -- true hunter2")).stderr;
    assert!(shown.lines().any(is_debug_line) && !shown.contains("hunter2"), "{shown}");

    let dtestcm = "dtestcm -v -P no-such-provider -h 127.0.0.1 --timeout 100ms";
    assert!(!run(rdmalens(dtestcm)).stderr.lines().any(is_debug_line));
    assert!(run(rdmalens(&format!("-v {dtestcm}"))).stderr.lines().any(is_debug_line));
    assert_eq!(run(rdmalens("pingpong -v")).status, Some(2));
}

#[test]
fn a_client_shows_what_it_dials_and_starts_but_no_secret() {
    let server = Server::start("");
    let port = server.port;
    let shown = run(rdmalens(&format!("connect -v 127.0.0.1 --port {port} --via tcp"))).stderr;
    let dialled = format!("dialling 127.0.0.1:{port}");
    for wanted in [&dialled, "the key from RDMALENS_KEY", "chose tcp", "starting connect"] {
        assert!(shown.contains(wanted), "{wanted}: {shown}");
    }
    assert!(!shown.contains(KEY), "{shown}");

    let mut over_ssh = rdmalens("latency -v 127.0.0.1 --ssh-command");
    over_ssh.arg("false -p hunter2");
    let shown = run(over_ssh).stderr;
    assert!(shown.contains("running YOUR-SSH-COMMAND") && !shown.contains("hunter2"), "{shown}");
}
