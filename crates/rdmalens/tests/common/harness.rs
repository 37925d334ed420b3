//! Running the binary, and reading what it says.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_rdmalens");
pub const KEY: &str = "a key for tests";
/// The limit on every wait. It is far longer than any timeout that the tests set, so only a hang
/// reaches it.
const HANG_LIMIT: Duration = Duration::from_secs(60);

pub fn rdmalens(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace()).env("RDMALENS_KEY", KEY).env_remove("COLUMNS");
    command
}

/// Makes a command that runs rdmalens after `ulimit` with these options.
pub fn limited(ulimit: &str, arguments: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit {ulimit}; exec \"$0\" {arguments}"), BINARY]);
    command.env("RDMALENS_KEY", KEY);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn report(&self) -> Value {
        assert_eq!(self.status, Some(0), "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Asserts that the run failed and named `cause` first, and returns its report.
    #[track_caller]
    pub fn failure(&self, cause: &str) -> Value {
        assert_eq!(self.status, Some(1), "{self:#?}");
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(report["ok"], false);
        assert_eq!(report["findings"][0]["cause"], cause, "{:#}", report["findings"]);
        assert!(self.stderr.contains(cause), "{self:#?}");
        report
    }
}

/// Returns the findings, except the note on TCP retransmissions, which any program on this machine
/// can cause.
pub fn findings(report: &Value) -> Vec<&Value> {
    let all = report["findings"].as_array().unwrap().iter();
    all.filter(|it| it["cause"] != "packet-loss" || it["severity"] != "info").collect()
}

pub fn causes(report: &Value) -> Vec<&str> {
    findings(report).iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
}

/// Installs a handler for each signal that this process ignores, as it does under nohup or as a
/// background job. Children would inherit an ignored signal, but they do not inherit a handler.
fn stop_ignoring_signals() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        for signal in [Signal::HUP, Signal::INT, Signal::QUIT].map(Signal::as_raw) {
            if ::profile::linux::was_ignored(signal) {
                signal_hook::flag::register(signal, model::Interrupt::default()).unwrap();
            }
        }
    });
}

/// A child process, which is killed when this is dropped.
pub struct Running(Child);

impl Running {
    pub fn start(mut command: Command) -> Self {
        stop_ignoring_signals();
        let piped = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(piped.spawn().unwrap())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.0.id())).map_or(0, Iterator::count)
    }

    /// A field of `/proc/PID/status`, such as `Threads` or `VmHWM`.
    pub fn status(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Counts glibc's heaps other than the main one. Each reserves 64 MiB at an aligned address,
    /// and its unused end shows as a mapping with no access rights.
    pub fn thread_heaps(&self) -> usize {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", self.0.id())).unwrap();
        let closed = maps.lines().filter_map(|line| line.split_once(" ---p 00000000 00:00"));
        let address = |hex| u64::from_str_radix(hex, 16).unwrap();
        let ranges = closed.filter_map(|(range, _)| range.split_once('-'));
        let ranges = ranges.map(|(start, end)| (address(start), address(end)));
        ranges.filter(|(start, end)| end - start > 32 << 20 && end % (64 << 20) == 0).count()
    }

    /// Reads standard error up to a line that holds `text`.
    pub fn wait_for_stderr(&mut self, text: &str) {
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(text)), "it never said: {text}");
    }

    /// Waits for a test of `count` TCP connections to be under way.
    pub fn wait_for_connections(&self, count: usize) {
        eventually(|| self.open_files() > count);
    }

    pub fn finish(mut self) -> Finished {
        fn drain(pipe: Option<impl Read + Send + 'static>) -> std::thread::JoinHandle<String> {
            std::thread::spawn(|| {
                pipe.map(|p| std::io::read_to_string(p).unwrap()).unwrap_or_default()
            })
        }
        let (stdout, stderr) = (drain(self.0.stdout.take()), drain(self.0.stderr.take()));
        eventually(|| self.0.try_wait().unwrap().is_some());
        let status = self.0.wait().unwrap().code();
        Finished { status, stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < HANG_LIMIT, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn run(command: Command) -> Finished {
    Running::start(command).finish()
}

pub struct Server {
    pub process: Running,
    pub banner: String,
    pub host: String,
    pub port: u16,
}

impl Server {
    pub fn start(flags: &str) -> Self {
        Self::from(rdmalens(&format!("serve --bind 127.0.0.1 --port 0 {flags}")))
    }

    /// Starts a server, and reads its address from the client command that it prints.
    pub fn from(command: Command) -> Self {
        let mut process = Running::start(command);
        let mut banner = String::new();
        for line in BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap) {
            banner += &format!("{line}\n");
            if let ["rdmalens", "check", host, "--port", port] =
                line.split_whitespace().collect::<Vec<_>>()[..]
            {
                return Self { process, banner, host: host.into(), port: port.parse().unwrap() };
            }
        }
        panic!("the server did not start: {:#?}", process.finish());
    }

    /// Makes a command for a client of this server. It uses TCP even if this machine has RDMA
    /// devices.
    pub fn client(&self, arguments: &str) -> Command {
        let Self { host, port, .. } = self;
        rdmalens(&format!("{arguments} {host} --port {port} --via tcp --json"))
    }

    #[track_caller]
    pub fn assert_serves(&self) {
        let report = run(self.client("connect --count 5")).report();
        assert_eq!(report["connect"]["established"], 5);
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn is_debug_line(line: &str) -> bool {
    line.starts_with('[')
        && line.split_once("s ").is_some_and(|it| it.0[1..].parse::<f64>().is_ok())
}

/// Runs `script` in a new folder, and returns that folder too. `$0` is the binary, and `$1` is
/// `tests/programs`.
pub fn shell(script: &str) -> (Finished, tempfile::TempDir) {
    let (folder, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    shell.args(["-c", script, BINARY, sources]).current_dir(folder.path());
    (run(shell), folder)
}

pub fn saved(folder: &tempfile::TempDir, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(folder.path().join(name)).unwrap()).unwrap()
}

/// Returns the next steps of the first finding, as JSON text.
pub fn first_steps(report: &Value) -> String {
    report["findings"][0]["next_steps"].to_string()
}

/// Returns each pair of a cluster run that succeeded, as the indexes of its two nodes.
pub fn measured_pairs(report: &Value) -> Vec<[usize; 2]> {
    let nodes = report["cluster"]["nodes"].as_array().unwrap();
    let place = |name: &Value| nodes.iter().position(|node| node["name"] == *name).unwrap();
    let pairs = report["cluster"]["pairs"].as_array().unwrap().iter();
    pairs.filter(|it| it["ok"] == true).map(|it| [place(&it["from"]), place(&it["to"])]).collect()
}
