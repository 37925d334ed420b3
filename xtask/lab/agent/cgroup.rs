//! A cgroup for each job. Unlike a process group, it also holds children that detach themselves.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::wire::EVERY_JOB;

const ROOT: &str = "/sys/fs/cgroup";

/// How long to wait for a killed process. Under emulation, one with thousands of connections can
/// take this long.
const DEATH_LIMIT: Duration = Duration::from_secs(45);

pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn of(job: u32) -> Cgroup {
        let jobs = Path::new(ROOT).join("jobs");
        Cgroup(if job == EVERY_JOB { jobs } else { jobs.join(job.to_string()) })
    }

    /// Starts `command` in the cgroup. The agent joins the cgroup while it forks, so the child is a
    /// member from the start.
    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join("cgroup.procs"), "0")?;
        let child = command.spawn();
        fs::write(Path::new(ROOT).join("cgroup.procs"), "0")?;
        child
    }

    pub fn is_populated(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events")).is_ok_and(|s| s.contains("populated 1"))
    }

    pub fn signal(&self, name: &str) -> io::Result<()> {
        let members = fs::read_to_string(self.0.join("cgroup.procs"))?;
        if members.is_empty() {
            return Ok(());
        }
        let kill = Command::new("kill").args(["-s", name]).args(members.lines()).output()?;
        // `kill` may fail harmlessly, because a member can end by itself before the signal arrives.
        let complaints = String::from_utf8_lossy(&kill.stderr);
        match complaints.lines().find(|line| !line.contains("No such process")) {
            Some(complaint) => Err(io::Error::other(complaint)),
            None => Ok(()),
        }
    }

    pub fn kill(&self) -> io::Result<()> {
        let deadline = Instant::now() + DEATH_LIMIT;
        while self.is_populated() {
            if Instant::now() > deadline {
                return Err(io::Error::other(format!("alive {DEATH_LIMIT:?} after SIGKILL")));
            }
            fs::write(self.0.join("cgroup.kill"), "1")?;
            sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}
