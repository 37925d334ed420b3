//! One case: bringing a fault about under one command, and watching both ends.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::{Output, Process};

use super::catalogue::{Damage, End, Fault, Phase, Resource, Signal};
use super::rig::{Rig, tripwire};
use super::tool::{Length, Run, Tool, causes};
use super::verdict::{Duty, Flaw, Verdict};

/// Shorter than the default, only so that the campaign is.
const TIMEOUT: &str = "--timeout 5s";
/// An end that is still running this long after the fault has hung.
const PATIENCE: Duration = Duration::from_secs(60);
/// The kernel waits seconds for each lost handshake packet.
const PATIENCE_UNDER_LOSS: Duration = Duration::from_secs(300);
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
const PACKETS: &str = "$(</sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts)";

pub fn run(rig: &Rig, fault: Fault, tool: Tool) -> Verdict {
    let length = match fault {
        Fault::Signalled(.., Phase::Run) | Fault::LinkDown(_) | Fault::Flap => Length::Long,
        Fault::Loss(1) => Length::Medium,
        _ => Length::Brief,
    };
    let mut trial = Trial { rig, fault, run: Run { tool, length }, verdict: Verdict::default() };
    if let Err(error) = trial.conduct() {
        trial.verdict.flaws.insert(Flaw::NotRun);
        trial.verdict.transcript += &format!("{error:#}\n");
    }
    trial.verdict
}

struct Trial<'a> {
    rig: &'a Rig,
    fault: Fault,
    run: Run,
    verdict: Verdict,
}

impl Trial<'_> {
    fn conduct(&mut self) -> Result<()> {
        self.spoil_machines()?;
        let server = (self.fault != Fault::NoServer).then(|| self.start_server()).transpose()?;
        let third_party = self.start_third_party()?;
        let packets = self.shell(End::Client, &format!("echo {PACKETS}"))?.stdout;
        let client = self.start(End::Client)?;
        if self.run.length == Length::Long {
            // More than connecting takes, or for the two that only connect, all that it does.
            let least = match self.run.tool {
                Tool::Dtestcm => 10,
                Tool::Connect => 55,
                _ => 20,
            };
            let begun = format!("(( {PACKETS} >= {} + {least} ))", packets.trim());
            self.shell(End::Client, &format!("until {begun}; do sleep 0.1; done"))?;
        }
        let ends = [Some(&client), server.as_ref()];
        let end = |end| ends[usize::from(end == End::Server)].expect("only no server has none");
        self.strike(&end)?;

        let patience = if let Fault::Loss(_) = self.fault { PATIENCE_UNDER_LOSS } else { PATIENCE };
        for (side, process) in [End::Client, End::Server].into_iter().zip(ends) {
            let Some(process) = process else { continue };
            match self.fault.duty(self.run.tool, side) {
                Some(duty) if side == End::Server && !self.run.tool.is_drop_in() => {
                    self.judge_serve(duty, process)?;
                }
                Some(duty) => {
                    let output = process.try_wait(patience);
                    let output = output.unwrap_or_else(|_| process.output_so_far());
                    self.verdict.judge(self.run, duty, &output);
                }
                None => {}
            }
            self.verdict.transcript += &abridged(process.output_so_far());
        }
        self.confirm_fault(third_party.as_ref())
    }

    fn shell(&self, end: End, command: &str) -> Result<Output> {
        let output = self.rig.node(end).try_run(command, PATIENCE)?;
        ensure!(output.status == 0, "{output}");
        Ok(output)
    }

    /// The faults that are there before the run.
    fn spoil_machines(&self) -> Result<()> {
        let (ends, command): (&[End], String) = match self.fault {
            Fault::AfterFlap => (&[End::Client], format!("{DOWN}; sleep 1; {UP}; {ACTIVE}")),
            Fault::Loss(percent) => {
                (&End::BOTH, format!("tc qdisc add dev eth0 root netem loss {percent}%"))
            }
            Fault::UnequalMtus => (&[End::Server], "ip link set eth0 mtu 1500".into()),
            // dtestcm has no flag for the GID: dat.conf names the interface.
            Fault::WrongGid if self.run.tool == Tool::Dtestcm => {
                (&[End::Client], format!("sed s/eth0/eth1/ {} >/etc/dat.conf", lab::DAT_CONF))
            }
            _ => return Ok(()),
        };
        ends.iter().try_for_each(|&end| self.shell(end, &command).map(drop))
    }

    fn start_server(&self) -> Result<Process> {
        let server = self.start(End::Server)?;
        let ready = server.try_wait_for(self.run.tool.ready(), PATIENCE);
        // A limit may end a drop-in's server before any client comes.
        ready.or_else(|error| if server.is_running() { Err(error) } else { Ok(()) })?;
        Ok(server)
    }

    fn start(&self, end: End) -> Result<Process> {
        let tool = self.run.tool;
        // The fault proxy listens on the client's own machine, so the server sees no difference.
        let host = if self.alteration().is_some() { "node1" } else { "node2" };
        let command = if end == End::Client { self.run.client(host) } else { self.run.server() };
        let before = match self.fault {
            Fault::Signalled(at, signal, phase) if at == end && phase != Phase::Run => {
                tripwire(signal, phase)
            }
            Fault::Limit(at, Resource::LockedMemory) if at == end => {
                format!("prlimit --memlock=0 {AS_NOBODY}")
            }
            Fault::Limit(at, Resource::OpenFiles) if at == end => {
                // Enough for `serve` to start and take a client, but not to run its test.
                let files = match end {
                    _ if tool.is_drop_in() => 6,
                    End::Client => 8,
                    End::Server => 10,
                };
                format!("prlimit --nofile={files} {AS_NOBODY}")
            }
            Fault::FullDisk if end == End::Client => format!("{FULL_DISK} &&"),
            _ => String::new(),
        };
        let after = match (self.fault, tool, end) {
            (Fault::WrongGid, Tool::Pingpong, End::Server) => "-g 1",
            (Fault::WrongGid, Tool::Pingpong, End::Client) => "-g 0",
            (Fault::WrongGid, Tool::Dtestcm, _) => "",
            (Fault::WrongGid, _, End::Client) => "--via verbs --gid-index 0 --peer-gid-index 1",
            (Fault::UnequalMtus, Tool::Pingpong, End::Client) => "--mtu 4096",
            (Fault::FullDisk, Tool::Dtestcm | Tool::Pingpong, End::Client) => ">/mnt/result",
            (Fault::FullDisk, _, End::Client) => "--save /mnt/result",
            _ => "",
        };
        // A drop-in's server would take it for its patience with a client that is yet to start.
        let is_default = end == End::Server || matches!(self.fault, Fault::Loss(_));
        let timeout = if is_default { "" } else { TIMEOUT };
        let dat_conf =
            format!("[[ -s /run/etc/changes/dat.conf ]] || export DAT_OVERRIDE={}", lab::DAT_CONF);
        self.rig.node(end).try_spawn(&format!("{dat_conf}; {before} {command} {timeout} {after}"))
    }

    fn alteration(&self) -> Option<String> {
        match (self.fault, self.run.tool.is_drop_in()) {
            (Fault::NewerPeer, false) => Some("newer fields".into()),
            (Fault::Damaged(end, damage), false) => {
                Some(format!("{} {}", end.name(), damage.name()))
            }
            (Fault::Damaged(End::Server, damage), true) => {
                Some(format!("record {}", damage.name()))
            }
            _ => None,
        }
    }

    /// The fault proxy, or a caller that is no client.
    fn start_third_party(&self) -> Result<Option<Process>> {
        let port = self.run.tool.tcp_port();
        let call = |words: &str| format!("exec 3<>/dev/tcp/node2/{port}; {words}; echo listening");
        let command = match (self.alteration(), self.fault) {
            (Some(how), _) => format!("rdmalens-fault-proxy node2 {port} {how}"),
            (_, Fault::SilentCaller) => call(":") + "; sleep 600",
            (_, Fault::Damaged(_, Damage::Junk)) => call(r"printf 'GET / HTTP/1.1\r\n%99s' >&3"),
            (_, Fault::Damaged(_, Damage::Truncated)) => call("printf 0000:00 >&3"),
            (_, Fault::Damaged(_, Damage::Oversized)) => call("head -c 2M /dev/zero >&3"),
            _ => return Ok(None),
        };
        let process = self.rig.node(End::Client).try_spawn(&command)?;
        process.try_wait_for("listening", PATIENCE)?;
        Ok(Some(process))
    }

    /// The faults that come during the run.
    fn strike<'p>(&self, process: &dyn Fn(End) -> &'p Process) -> Result<()> {
        match self.fault {
            Fault::Signalled(end, Signal::Kill, Phase::Run) => process(end).try_signal("KILL")?,
            Fault::Signalled(end, Signal::Stop, Phase::Run) => process(end).try_signal("STOP")?,
            Fault::Signalled(end, ..) => process(end).try_wait_for("tripped", PATIENCE)?,
            Fault::Flap => _ = self.shell(End::Client, &format!("{DOWN}; sleep 1; {UP}"))?,
            Fault::LinkDown(end) => {
                self.shell(end, DOWN)?;
                // Soft-RoCE lets no process end while its packets are stuck in the link's queue,
                // so the link returns once the verdicts are out.
                let has_spoken = |end| {
                    let output = process(end).output_so_far();
                    output.status != Output::RUNNING || !causes(&output).is_empty()
                };
                let is_drop_in = self.run.tool.is_drop_in();
                let is_over =
                    || has_spoken(End::Client) && (!is_drop_in || has_spoken(End::Server));
                wait_until(is_over);
                self.shell(end, UP)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// It must log the cause, free what the test held, and serve the next client.
    fn judge_serve(&mut self, duty: Duty, server: &Process) -> Result<()> {
        if duty != Duty::Survive {
            let has_logged = || {
                let output = server.output_so_far();
                output.contains(": done") || !causes(&output).is_empty()
            };
            self.verdict.flaws.extend((!wait_until(has_logged)).then_some(Flaw::Hung));
        }
        let recovered = self.shell(End::Server, &lab::until_all_is_freed());
        self.verdict.judge_log(duty, &server.output_so_far());
        let next = match (duty, self.fault) {
            // The limit is still there, so the right answer is to name it again.
            (_, Fault::Limit(End::Server, Resource::OpenFiles)) => {
                "rdmalens connect node2 --count 10 2>&1 | grep open-file-limit"
            }
            // The fault may still be there for RDMA.
            (Duty::Survive, _) => "rdmalens latency node2 --via tcp --count 2 --timeout 50s",
            _ => "rdmalens connect node2 --count 2",
        };
        let recovered = recovered.and_then(|_| self.shell(End::Client, next));
        if let Err(error) = recovered {
            self.verdict.flaws.insert(Flaw::GaveUp);
            self.verdict.transcript += &format!("{error:#}\n");
        }
        Ok(())
    }

    /// A fault that never struck must not pass for one that was survived.
    fn confirm_fault(&self, third_party: Option<&Process>) -> Result<()> {
        if let (Some(_), Some(fault_proxy)) = (self.alteration(), third_party) {
            fault_proxy.try_wait_for("changed", Duration::ZERO)?;
        }
        if let Fault::Loss(_) = self.fault {
            let dropped = |end| self.shell(end, "tc -s qdisc show dev eth0 | grep 'dropped [1-9]'");
            dropped(End::Client).or_else(|_| dropped(End::Server))?;
        }
        Ok(())
    }
}

const DOWN: &str = "ip link set eth0 down";
const UP: &str = "ip link set eth0 up";
const ACTIVE: &str = "until [[ $(rdma link) == *ACTIVE* ]]; do sleep 0.1; done";
/// Mounted anew each time, since the lab leaves mounts alone.
const FULL_DISK: &str =
    "mount -t tmpfs -o size=4k full /mnt && head -c 4096 /dev/zero >/mnt/filler";

/// Returns whether it came to hold in time.
fn wait_until(holds: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(50));
    }
    holds()
}

/// Of a report, only the findings.
fn abridged(mut output: Output) -> String {
    if let Ok(report) = serde_json::from_str::<serde_json::Value>(&output.stdout) {
        let findings = report["findings"].as_array().into_iter().flatten();
        output.stdout = findings.map(|finding| format!("{finding}\n")).collect();
    }
    format!("{output}\n")
}
