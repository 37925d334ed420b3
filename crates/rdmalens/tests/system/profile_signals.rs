//! `profile -- COMMAND` does not change the program: its signals, what it inherits, its children.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::harness::*;

const BUILD: &str = "cc $1/signal_log.c -o signal_log";

/// `signal_log` under the profiler, in a process group of their own.
struct Job {
    profiler: Running,
    folder: TempDir,
}

fn logged(folder: &TempDir) -> Vec<String> {
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap_or_default();
    log.lines().map(str::to_owned).collect()
}

/// Returns the process's state: `T` if it is stopped, and `Z` or `None` once it has ended.
fn state(pid: impl std::fmt::Display) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

impl Job {
    fn start(mode: &str) -> Self {
        let (_, folder) = shell(BUILD);
        let mut command = rdmalens(&format!("profile --save a.json -- ./signal_log {mode}"));
        command.current_dir(folder.path()).process_group(0);
        let profiler = Running::start(command);
        eventually(|| !logged(&folder).is_empty());
        Self { profiler, folder }
    }

    fn program(&self) -> String {
        logged(&self.folder).remove(0)
    }

    /// Runs `script` with the profiler's process id in `$0`, and waits until the program has logged
    /// another signal.
    #[track_caller]
    fn send(&self, script: &str) {
        let before = logged(&self.folder).len();
        let mut shell = Command::new("bash");
        shell.args(["-c", script, &self.profiler.id().to_string()]);
        assert_eq!(run(shell).status, Some(0));
        eventually(|| logged(&self.folder).len() > before);
    }

    /// Ends the program with a last signal, and returns those that it logged. Signals are forwarded
    /// in order, so any duplicate is logged before the end.
    fn finish(self) -> Vec<String> {
        self.profiler.signal(Signal::POWER);
        assert_eq!(self.profiler.finish().status, Some(7));
        assert_eq!(saved(&self.folder, "a.json")["partial"], false);
        logged(&self.folder).split_off(1)
    }
}

#[test]
fn each_signal_reaches_the_program_once_whether_sent_to_us_or_to_the_group() {
    // HUP, INT, QUIT, USR1, USR2, PIPE, ALRM, TERM, CHLD, TSTP, CONT, XCPU, WINCH and two real-time ones.
    let signals =
        ["1", "2", "3", "10", "12", "13", "14", "15", "17", "20", "18", "24", "28", "35", "64"];
    for (mode, target) in [("", "$0"), ("", "-$0"), ("leaves", "-$0")] {
        let job = Job::start(mode);
        signals.iter().for_each(|signal| job.send(&format!("kill -{signal} -- {target}")));
        assert_eq!(job.finish(), signals, "{mode} {target}");
    }
}

#[test]
fn a_queued_signal_keeps_its_value() {
    let job = Job::start("");
    job.send("env kill -s 40 -q 1234 $0");
    assert_eq!(job.finish(), ["40=1234"]);
}

#[test]
fn a_signal_to_every_process_of_our_name_is_not_taken_for_one_to_the_group() {
    let job = Job::start("");
    job.send("kill -USR1 $(pgrep -g $0 rdmalens)");
    job.send("kill -USR2 $(pgrep -g $0 -f rdmalens.profile)");
    let is_our_file = "test /proc/$pid/exe -ef /proc/$0/exe";
    job.send(&format!("for pid in $(pgrep -g $0); do ! {is_our_file} || kill -TERM $pid; done"));
    assert_eq!(job.finish(), ["10", "12", "15"]);
}

#[test]
fn ctrl_c_is_seen_once_and_a_hangup_that_only_we_get_is_passed_on() {
    let (finished, folder) = shell(&format!(
        "{BUILD}; python3 $1/terminal.py 'test -s log' ctrl-c 'sed 1d log | grep -qx 2' hang-up \
         'sed 1d log | grep -qx 18' 'kill -PWR $PID' -- $0 profile --save a.json -- ./signal_log"
    ));
    assert_eq!(finished.status, Some(7), "{finished:#?}");
    assert_eq!(logged(&folder)[1..], ["2", "1", "18"]);
    assert!(saved(&folder, "a.json")["profile"].is_object());
}

#[test]
fn the_job_stops_and_continues_as_one() {
    let job = Job::start("stops");
    let (us, program) = (job.profiler.id(), job.program());
    let group = Pid::from_raw(us as i32).unwrap();
    for is_to_group in [true, false] {
        match is_to_group {
            true => kill_process_group(group, Signal::TSTP).unwrap(),
            false => job.profiler.signal(Signal::TSTP),
        }
        eventually(|| state(us) == Some('T') && state(&program) == Some('T'));
        job.send(if is_to_group { "kill -CONT -- -$0" } else { "kill -CONT $0" });
    }
    // The profiler must keep running when only the program is stopped, because nobody would
    // continue it.
    job.send(&format!("kill -STOP {program}; sleep 0.2; kill -CONT {program}"));
    assert_eq!(job.finish(), ["18"; 3]);
}

#[test]
fn sigkill_leaves_no_program_behind() {
    let (finished, folder) = shell(&format!(
        "{BUILD}; $0 profile --no-calls -- ./signal_log > /dev/null 2>&1 &
         until test -s log; do sleep 0.01; done; kill -KILL $!"
    ));
    assert_eq!(finished.status, Some(0));
    eventually(|| matches!(state(&logged(&folder)[0]), None | Some('Z')));
}

#[test]
fn the_program_inherits_what_it_would_have_without_us() {
    let starts = [
        "env --default-signal",
        "env --ignore-signal=PIPE,CHLD,HUP,INT,TERM --block-signal=USR1,RTMIN",
        "exec 7< /dev/null <&-; ulimit -S -n 99; ulimit -S -l 64; exec",
    ];
    let looks =
        ["grep -E '^Sig(Ign|Blk)' /proc/self/status", "ls /proc/self/fd", "cat /proc/self/limits"];
    for (start, look) in starts.iter().flat_map(|start| looks.map(|look| (start, look))) {
        let (finished, _folder) = shell(&format!(
            "set -e; ({start} {look}) > alone; ({start} $0 profile -- {look}) > watched; test -s alone; diff alone watched"
        ));
        assert_eq!(finished.status, Some(0), "{start} {look}: {finished:#?}");
    }
}

#[test]
fn the_status_is_known_though_sigchld_is_ignored() {
    let (finished, folder) =
        shell("env --ignore-signal=CHLD $0 profile --save a.json -- sh -c 'exit 5'");
    assert_eq!(finished.status, Some(5), "{finished:#?}");
    assert!(saved(&folder, "a.json")["profile"].is_object());
}

#[test]
fn children_that_outlive_the_command_make_it_partial_and_go_on_unharmed() {
    let (finished, folder) = shell(
        "set -e; mkfifo go done
         $0 profile --save a.json -- sh -c \"setsid sh -c 'read x < go; /bin/echo \\$LD_PRELOAD > done 2>&1' &\"
         echo > go; cat done",
    );
    assert_eq!((finished.status, finished.stdout.lines().count()), (Some(0), 1), "{finished:#?}");
    let library = std::path::Path::new(finished.stdout.trim());
    std::fs::remove_file(library).unwrap();
    std::fs::remove_dir(library.parent().unwrap()).unwrap();
    let report = saved(&folder, "a.json");
    assert_eq!((&report["ok"], &report["partial"]), (&true.into(), &true.into()));
    assert!(causes(&report).contains(&"children-running"), "{finished:#?}");
}

#[test]
fn a_child_that_the_command_did_not_start_is_not_counted() {
    let (finished, folder) = shell(
        "mkfifo go; sh -c 'read x < go & exec $0 profile --save a.json -- sh -c \"true & wait\"' $0; echo > go",
    );
    assert_eq!(saved(&folder, "a.json")["partial"], false, "{finished:#?}");
}
