//! Recording, against the stand-in of `programs/windows/xperf.c`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::wine::*;

/// The id of the process that uses RDMA in the sample trace. The stand-in for xperf replaces it
/// with the job's id.
const TRACED_PID: &str = "4242";
const WHOLE_RUN: [&str; 6] = ["-on", "-setprofint", "-loggers", "-d", "-setprofint", "-i"];

struct Machine {
    folder: WineFolder,
}

impl Machine {
    fn new() -> Self {
        let folder = WineFolder::new();
        let trace = fs::read_to_string(format!("{TESTS}/traces/xperf.txt")).unwrap();
        let export = trace.replace(&format!("{TRACED_PID})"), "@PID@)");
        assert!(export != trace);
        fs::write(folder.path("export.txt"), export).unwrap();
        fs::write(folder.path("calls"), "").unwrap();
        fs::create_dir(folder.path("temp")).unwrap();
        Self { folder }
    }

    fn profile(&self, arguments: &str) -> Command {
        let arguments = format!("profile --save p.json {arguments}");
        let mut command = self.folder.windows("rdmalens.exe", &arguments);
        command.env("WINEPATH", windows_path(&home().join("tools")));
        command.env("TEST_TMP", windows_path(&self.folder.path("temp")));
        command
    }

    fn report(&self) -> Value {
        self.folder.json("p.json")
    }

    fn layers(&self) -> Value {
        self.report()["profile"]["parts"][0]["layers"].take()
    }

    /// Returns the layers that the Linux build imports from the same trace.
    fn imported_layers(&self, process: &str) -> Value {
        let mut import = self.folder.linux(&format!("profile --json --process {process} --import"));
        let imported = run(import.arg(format!("{TESTS}/traces/xperf.txt")));
        let mut report: Value = serde_json::from_str(&imported.stdout).unwrap();
        assert!(report["profile"]["parts"][0]["layers"][0].is_object(), "{imported:#?}");
        report["profile"]["parts"][0]["layers"].take()
    }

    /// Returns the stand-in's log of its runs. It writes paths in its Windows code page, so the log
    /// may not be UTF-8.
    fn calls(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path("calls")).unwrap()).into_owned()
    }

    /// The first word of each of xperf's runs.
    fn actions(&self) -> Vec<String> {
        self.calls().lines().map(|call| call.split(' ').next().unwrap().to_owned()).collect()
    }

    fn wait_for(&self, file: &str) {
        wait_until(|| self.folder.path(file).exists());
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.path(file), text).unwrap();
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert!(!self.folder.path("logger").exists(), "the trace still runs");
        assert_eq!(fs::read_dir(self.folder.path("temp")).unwrap().count(), 0);
    }
}

#[track_caller]
fn assert_ends(finished: &WineOutput, status: i32, words: &str) {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(finished.status == Some(status) && said.contains(words), "{finished:#?}");
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_command_is_recorded_with_the_documented_flags() {
    let machine = Machine::new();
    let finished =
        run(machine.profile("--rate 500 --keep-arguments -- job 0 *.txt").arg("two words"));
    assert_eq!(
        (finished.status, &*finished.stdout),
        (Some(0), "[*.txt][two words]"),
        "{finished:#?}"
    );
    assert_eq!(machine.layers(), machine.imported_layers(TRACED_PID));
    assert_eq!(machine.report()["profile"]["parts"][0]["subject"], "job 0 *.txt \"two words\"");
    machine.assert_nothing_is_left();

    let calls = machine.calls();
    let folder = calls.split_once("-f ").unwrap().1.split_once(r"\kernel.etl").unwrap().0;
    assert!(folder.contains(r"\temp\rdmalens-"), "{folder}");
    let expected = "\
        -on PROC_THREAD+LOADER+PROFILE+CSWITCH+DPC+INTERRUPT -stackwalk Profile+CSwitch \
        -buffersize 1024 -minbuffers 64 -maxbuffers 512 -f \\kernel.etl\n\
        -setprofint 20000\n\
        -loggers NT Kernel Logger\n\
        -d \\trace.etl\n\
        -setprofint 10000\n\
        -i \\trace.etl -o \\trace.txt -symbols -quiet -tle -tti -a dumper -stacktimeshifting\n";
    assert_eq!(calls.replace(folder, ""), expected);
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_command_that_fails_keeps_its_status_and_its_profile() {
    // A Windows exit code has 32 bits, and Linux shows only the lowest 8.
    for (code, status, words) in [("3", 3, "exit code 3"), ("0xc0000005", 5, "status 0xc0000005")] {
        let machine = Machine::new();
        assert_ends(&run(&mut machine.profile(&format!("-- job {code}"))), status, words);
        assert_eq!(machine.report()["profile"]["parts"][0]["subject"], "job");
        assert_eq!(machine.layers(), machine.imported_layers(TRACED_PID));
        machine.assert_nothing_is_left();
    }
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_command_that_is_not_found_leaves_no_trace_running() {
    let machine = Machine::new();
    assert_ends(&run(&mut machine.profile("-- absent")), 127, "no such command");
    assert_eq!(machine.actions(), ["-on", "-setprofint", "-loggers", "-stop", "-setprofint"]);
    machine.assert_nothing_is_left();
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn ctrl_c_does_not_end_it_ahead_of_the_command() {
    let machine = Machine::new();
    let running = WineProcess::start(&mut machine.profile("-- job wait"));
    machine.wait_for("pid");
    for _ in 0..2 {
        running.interrupt();
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    assert!(machine.folder.path("logger").exists());
    machine.write("go", "");
    assert_eq!(running.finish().status, Some(0));
    assert_eq!(machine.actions(), WHOLE_RUN);
    machine.assert_nothing_is_left();
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn ctrl_c_ends_a_recording_of_the_machine() {
    let machine = Machine::new();
    let running = WineProcess::start(&mut machine.profile("--all --time 600s"));
    machine.wait_for("logger");
    running.interrupt();
    assert_ends(&running.finish(), 0, "the whole machine");
    assert_eq!(machine.layers(), machine.imported_layers("*"));
    machine.assert_nothing_is_left();
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_running_process_is_recorded_until_it_ends() {
    let machine = Machine::new();
    assert_ends(&run(&mut machine.profile("--pid 999996")), 2, "there is no process 999996");
    let _job = WineProcess::start(&mut machine.folder.windows("job.exe", "wait"));
    machine.wait_for("pid");
    let pid = machine.folder.read("pid");
    let running = WineProcess::start(&mut machine.profile(&format!("--pid {pid} --time 600s")));
    machine.wait_for("logger");
    machine.write("go", "");
    assert_ends(&running.finish(), 0, &format!("process {pid}"));
    assert_eq!(machine.layers(), machine.imported_layers(TRACED_PID));
    assert_eq!(machine.actions(), WHOLE_RUN);
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn without_xperf_or_rights_it_says_what_to_do_and_runs_nothing() {
    let machine = Machine::new();
    let finished = run(machine.profile("-- job 0").env_remove("WINEPATH"));
    assert_ends(&finished, 1, "Install the Windows Performance Toolkit");
    let finished = run(machine.profile("-- job 0").env("XPERF_FAILS", "-on=5"));
    assert_ends(&finished, 1, "Run as administrator");
    assert_eq!(machine.actions(), ["-on"]);
    assert!(!machine.folder.path("pid").exists());
    machine.assert_nothing_is_left();
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_trace_that_is_anothers_is_left_alone() {
    let (machine, theirs) = (Machine::new(), r"C:\kernel.etl");
    machine.write("logger", theirs);
    assert_ends(&run(&mut machine.profile("-- job 0")), 1, "Another kernel trace is running");
    assert_eq!(machine.actions(), ["-on"]);

    let machine = Machine::new();
    let running = WineProcess::start(&mut machine.profile("-- job wait"));
    machine.wait_for("pid");
    machine.write("logger", theirs);
    machine.write("go", "");
    assert_ends(&running.finish(), 1, "lost to another tool");
    assert_eq!(machine.actions(), ["-on", "-setprofint", "-loggers"]);
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn the_trace_is_stopped_when_xperf_fails() {
    for (failure, status, words) in
        [("-setprofint=87", 1, "(0x57)"), ("-d=112", 1, "(0x70)"), ("-loggers=5", 0, "mlx5")]
    {
        let machine = Machine::new();
        assert_ends(&run(machine.profile("-- job 0").env("XPERF_FAILS", failure)), status, words);
        machine.assert_nothing_is_left();
    }
    let machine = Machine::new();
    let finished = run(machine.profile("-- job 0").env("XPERF_FAILS", "-d=5 -stop=5"));
    assert_ends(&finished, 1, "End it: xperf -stop");
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn a_trace_that_cannot_be_converted_is_kept() {
    let machine = Machine::new();
    let finished = run(machine.profile("-- job 0").env("XPERF_FAILS", "-i=112"));
    assert_ends(&finished, 1, "rdmalens profile --import trace.txt");
    let kept = fs::read_dir(machine.folder.path("temp")).unwrap().next().unwrap().unwrap().path();
    assert!(kept.join("trace.etl").is_file() && !machine.folder.path("logger").exists());
    let step = machine.report()["findings"][0]["next_steps"][0].take();
    assert!(step.as_str().unwrap().contains(&windows_path(&kept.join("trace.etl"))), "{step}");
}

#[test]
#[ignore = "cargo xtask test runs it"]
fn lost_events_are_told() {
    let machine = Machine::new();
    let finished = run(machine.profile("-- job 0").env("XPERF_LOSES", "1"));
    assert_ends(&finished, 0, "12 Events were lost");
    assert_eq!(machine.layers(), machine.imported_layers(TRACED_PID));
}
