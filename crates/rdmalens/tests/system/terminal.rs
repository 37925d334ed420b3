//! Runs on a pseudo-terminal, which `programs/terminal.py` provides.

use std::process::Command;

use crate::harness::*;

/// Makes a command that runs rdmalens on a terminal `columns` wide. All that the terminal receives
/// becomes standard output.
pub fn on_terminal(columns: u16, arguments: &str) -> Command {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/terminal.py"));
    command.args([&format!("columns={columns}"), "show", "--", BINARY]);
    command.args(arguments.split_whitespace()).env("TERM", "xterm").env_remove("COLUMNS");
    command
}

#[test]
fn the_result_is_saved_though_the_terminal_has_gone() {
    // The four threads are main, signals, the progress line, and one of the measurement.
    let is_under_way = "test $(ls /proc/$PID/task | wc -l) -ge 4";
    for command in ["latency --time 10m", "bandwidth --time 10m", "check"] {
        let (finished, folder) = shell(&format!(
            "python3 $1/terminal.py '{is_under_way}' hang-up -- $0 {command} --via tcp --save a.json"
        ));
        assert_eq!(finished.status, Some(1), "{command}: {finished:#?}");
        let report = saved(&folder, "a.json");
        assert!(
            report["partial"] == true && causes(&report).contains(&"interrupted"),
            "{report:#}"
        );
    }
}

#[test]
fn no_line_is_added_to_the_progress_line() {
    let shown = run(on_terminal(60, "check -v --via tcp")).stdout;
    assert!(shown.contains('%') && shown.contains("\x1b[2K"), "{shown}");
    for line in shown.lines().filter(|line| line.contains("s session] ")) {
        // What is left of a line on the screen follows the last code that erases it.
        assert!(is_debug_line(line.rsplit("\x1b[2K").next().unwrap()), "{line:?}");
    }
}
