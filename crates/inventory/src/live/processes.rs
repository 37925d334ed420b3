//! The processes that use RDMA, each with its name and job.

use std::path::Path;

use model::monitor::top::ProcessActivity;

use crate::files::{link_name, read_bytes};
use crate::jobs::job_of;
use crate::netlink::{CounterSet, Holdings, Owner, devices, read_holdings};

/// How many of a process's peers are named.
const MOST_PEERS: usize = 8;

/// One process on one device.
#[derive(Debug, Clone, PartialEq)]
pub struct ProcessHoldings {
    /// Everything but its traffic, which takes two readings.
    pub activity: ProcessActivity,
    /// The sets that together count all its queue pairs' bytes. It is empty unless there are such.
    pub counter_sets: Vec<CounterSet>,
}

/// Lists them, with the reason why some may be missing. It may take seconds.
pub fn read_processes() -> (Vec<ProcessHoldings>, Option<String>) {
    /// The kernel gives its first PID namespace this fixed number.
    const HOSTS_NAMESPACE: &str = "pid:[4026531836]";
    let devices = match devices() {
        Ok(devices) => devices,
        Err(error) => return (Vec::new(), Some(format!("the kernel does not list them: {error}"))),
    };
    let is_contained = link_name("/proc/self/ns/pid").is_some_and(|it| it != HOSTS_NAMESPACE);
    let mut why = is_contained.then(|| "those outside this container are unknown".to_owned());
    let mut processes = Vec::new();
    for (index, device) in devices {
        match read_holdings(index) {
            Ok(owners) => processes
                .extend(owners.into_iter().filter_map(|(owner, it)| describe(&device, owner, it))),
            Err(error) => {
                why = Some(format!("the kernel does not list those of {device}: {error}"))
            }
        }
    }
    (processes, why)
}

/// Returns `None` for a process that has ended meanwhile.
fn describe(device: &str, owner: Owner, holdings: Holdings) -> Option<ProcessHoldings> {
    let (pid, command) = match owner {
        Owner::Kernel(module) => (None, format!("[{module}]")),
        Owner::Unknown => (None, "(unknown)".to_owned()),
        Owner::Process(pid) => (Some(pid), name_of(pid)?),
    };
    let (job_kind, job) = pid.and_then(|pid| job_of("/".as_ref(), pid)).unzip();
    let is_all_counted = holdings.counted_queue_pairs == holdings.queue_pairs;
    let activity = ProcessActivity {
        pid,
        command,
        device: device.to_owned(),
        queue_pairs: holdings.queue_pairs,
        queue_pairs_in_error: holdings.queue_pairs_in_error,
        registered_bytes: holdings.registered_bytes,
        peer_count: holdings.peers.len() as u64,
        peers: holdings.peers.into_iter().take(MOST_PEERS).collect(),
        job,
        job_kind,
        ..ProcessActivity::default()
    };
    let counter_sets = if is_all_counted { holdings.counter_sets } else { Vec::new() };
    Some(ProcessHoldings { activity, counter_sets })
}

/// A process that /proc hides from this user, with `hidepid`, is still listed.
fn name_of(pid: u32) -> Option<String> {
    let Some(name) = read_bytes(Path::new(&format!("/proc/{pid}/comm"))) else {
        let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
        let has_ended = rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        return (!has_ended).then(|| "?".to_owned());
    };
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
}
