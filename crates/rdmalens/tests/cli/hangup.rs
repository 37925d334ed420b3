//! A second hangup does not lose the result, and a signal that was ignored at the start stays ignored.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_second_hangup_does_not_lose_the_result() {
    // The result goes to a FIFO, so saving blocks until the reader comes, after many hangups.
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
