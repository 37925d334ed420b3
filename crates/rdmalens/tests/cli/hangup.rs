//! A lost terminal ends a run as Ctrl-C does, and a signal that was ignored stays so.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;
use crate::profile::{saved, shell};

#[test]
fn the_result_is_saved_though_the_terminal_has_gone() {
    // Its own thread, the signals', the progress line's and one of the test's.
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
fn a_second_hangup_does_not_lose_the_result() {
    // The result waits for a reader, which comes only after many hangups.
    let (finished, _folder) = shell(
        "mkfifo out; $0 profile --pid $$ --time 10m --save out > /dev/null 2> log &
         until grep -q Recording log; do sleep 0.01; done
         for time in 1 2 3 4 5 6; do kill -HUP $! || exit; sleep 0.2; done; cat out; wait $!",
    );
    assert!(finished.report()["profile"].is_object());
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let mut command = Command::new("env");
    command.args(["--ignore-signal=HUP,INT,TERM", BINARY]).env("RDMALENS_KEY", KEY);
    command.args(["serve", "--bind", "127.0.0.1", "--port", "0"]);
    let server = Server::from(command);
    [Signal::HUP, Signal::INT, Signal::TERM].into_iter().for_each(|it| server.process.signal(it));
    server.assert_serves();
}
