//! Running a client and its server on this machine, over loopback.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A server process, which is killed when this is dropped.
pub struct ServerProcess(Child);

impl ServerProcess {
    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Makes a command from `line`, which is split at spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).env("RDMALENS_KEY", lab::KEY).stdin(Stdio::null());
    command
}

/// Starts a server and returns when it listens. It does not connect to find that out, because some
/// servers accept only one client.
pub fn serve(mut command: Command, port: u16) -> Result<ServerProcess> {
    let started = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let server = ServerProcess(started.with_context(|| format!("cannot start {command:?}"))?);
    let is_listener = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        fields.get(3) == Some(&"0A") && fields[1].ends_with(&format!(":{port:04X}"))
    };
    let listens =
        |table| std::fs::read_to_string(table).unwrap_or_default().lines().any(is_listener);
    let start = Instant::now();
    while !["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(listens) {
        ensure!(start.elapsed() < Duration::from_secs(20), "{command:?} does not listen");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(server)
}

/// Returns the standard output and standard error of `command`. A failing status is an error.
pub fn run(mut command: Command) -> Result<[String; 2]> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    let texts =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} failed:\n{}", texts.concat());
    Ok(texts)
}

/// Compiles the C file `source`, which is named from the workspace's root.
pub fn compile(source: &str, output: &Path, flags: &str) -> Result<()> {
    let mut cc = command(&format!("cc -O2 -Wall -Werror {source} {flags} -o"));
    cc.arg(output).current_dir(crate::cargo::workspace_root());
    run(cc).map(drop)
}
