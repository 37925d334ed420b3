//! Records a command, a running process or the whole machine.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use inventory::PortsWatch;
use model::Machine;
use model::profile::Part;
use model::recording::{Recording, RecordingProblem};

use super::access::PerfAccess;
use super::counter::CallCounter;
use super::program::Supervisor;
use super::sampler::{SampleTarget, Sampler, SamplerOptions};
use super::{now_ns, processes, unsampled};
use crate::request::{ProfileSettings, not_started, wait};
use crate::threads::SteadyTime;

/// Runs the command in `words` and records it. Also returns its exit status, as a shell gives it.
///
/// With `counts_calls`, a library is preloaded to count the program's verbs and rdma_cm calls.
/// Call this on the main thread, before any other starts: it takes over this process's signals.
pub fn record_command(
    words: &[OsString],
    counts_calls: bool,
    settings: ProfileSettings,
) -> (Recording, i32) {
    let (supervisor, keeps_arguments) = (Supervisor::prepare(), settings.keeps_arguments);
    let subject = settings.subject(words, model::shell::word);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    inventory::restore_limits_in(&mut command);
    let (counter, uncounted) = match counts_calls.then(CallCounter::new).transpose() {
        Ok(counter) => (counter.map(Arc::new), None),
        Err(error) => (None, Some(format!("Calls were not counted: {error}"))),
    };
    counter.iter().for_each(|counter| counter.attach(&mut command));
    // The steady run begins with the first post. If calls are not counted, it is the whole run.
    let steady_ns = counter.clone().map(|counter| -> SteadyTime {
        Box::new(move |span| {
            counter.first_post_ns().map_or(0, |ns| span.end.saturating_sub(span.start.max(ns)))
        })
    });
    let machine = this_machine();
    let recorder = Recorder::start(SampleTarget::Command, settings, &machine, steady_ns);
    let (access, start_ns) = (recorder.access, recorder.start_ns);
    let ended = supervisor.run(&mut command);

    let calls = counter.as_ref().and_then(|counter| counter.calls());
    let device = calls.as_ref().and_then(|calls| calls.traffic.as_ref()?.device.clone());
    let mut part = Part { calls, ..recorder.finish(subject, device.as_deref()) };
    let (status, children) = match ended {
        Ok(ended) => ended,
        Err(error) => return not_started(&words[0], keeps_arguments, error),
    };
    part.missing.extend(uncounted);
    let first_post_ns = counter.as_ref().and_then(|counter| counter.first_post_ns());
    unsampled::split_phases(&mut part, first_post_ns.map(|ns| ns.saturating_sub(start_ns)));
    unsampled::add_unsampled(&mut part, access, inventory::children_cpu_ns());
    let mut problems = Vec::from_iter(bad_ending(status));
    if !children.is_empty() {
        counter.and_then(Arc::into_inner).into_iter().for_each(CallCounter::leave_library);
        problems.push(RecordingProblem::ChildrenRunning { host: machine.name, children });
    }
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    (Recording { part: Some(part), ports: machine.ports, problems }, status)
}

fn bad_ending(status: ExitStatus) -> Option<RecordingProblem> {
    let text = status.to_string();
    Some(match status.signal() {
        None if status.success() => return None,
        None => RecordingProblem::ProgramFailed(text),
        Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP) => {
            RecordingProblem::ProgramInterrupted(Some(text))
        }
        Some(_) => RecordingProblem::ProgramCrashed(text),
    })
}

/// Records a running process, with its threads and children, until it ends, `time` has passed or
/// `interrupt` is set. Returns `None` if there is no such process.
pub fn record_process(
    pid: i32,
    time: Duration,
    settings: ProfileSettings,
    interrupt: &AtomicBool,
) -> Option<Recording> {
    processes::cpu_ns(pid)?;
    let name = processes::program_name(pid).map(|it| format!(" ({it})")).unwrap_or_default();
    let (machine, target) = (this_machine(), SampleTarget::Process(pid));
    let recorder = Recorder::start(target, settings, &machine, None);
    let (access, before) = (recorder.access, processes::cpu_ns(pid).unwrap_or_default());
    let mut after = before;
    wait(time, interrupt, || processes::cpu_ns(pid).map(|now| after = now).is_some());
    let mut part = recorder.finish(format!("process {pid}{name}"), None);
    let used_ns = [0, 1].map(|kind| after[kind].saturating_sub(before[kind]));
    unsampled::add_unsampled(&mut part, access, used_ns);
    if part.layers.is_empty() && part.missing.is_empty() {
        part.missing.push(format!("No thread ran or woke: it is stopped, or was blocked throughout. See where: ps -L -o stat,wchan:30 -p {pid}"));
    }
    Some(Recording { part: Some(part), ports: machine.ports, problems: Vec::new() })
}

/// Records every process and the kernel, until `time` has passed or `interrupt` is set.
pub fn record_machine(
    time: Duration,
    settings: ProfileSettings,
    interrupt: &AtomicBool,
) -> Recording {
    if let Some(why) = PerfAccess::of_this_user().what_is_missing() {
        return RecordingProblem::MachineRefused(why).into();
    }
    let machine = this_machine();
    let recorder = Recorder::start(SampleTarget::Machine, settings, &machine, None);
    if recorder.sampler.is_none() {
        return RecordingProblem::MachineRefused(recorder.missing.concat()).into();
    }
    wait(time, interrupt, || true);
    let part = recorder.finish("the whole machine".into(), None);
    Recording { part: Some(part), ports: machine.ports, problems: Vec::new() }
}

/// A profile needs no RDMA device, so a failure to list them is not an error.
fn this_machine() -> Machine {
    let log = |fault: &_| log::debug!("the RDMA ports are not known: {fault}");
    inventory::read_machine().inspect_err(log).unwrap_or_default()
}

/// Samples as much as this user may see, and watches the ports' counters meanwhile.
struct Recorder<'a> {
    machine: &'a Machine,
    ports: PortsWatch<'a>,
    access: PerfAccess,
    /// `None` if this user may not sample, or the sampler could not start.
    sampler: Option<Sampler>,
    missing: Vec<String>,
    rank: Option<u32>,
    start_ns: u64,
}

impl<'a> Recorder<'a> {
    fn start(
        target: SampleTarget,
        settings: ProfileSettings,
        machine: &'a Machine,
        steady_ns: Option<SteadyTime>,
    ) -> Self {
        let ProfileSettings { sample_ns, map, rank, .. } = settings;
        let (mut access, ports) =
            (PerfAccess::of_this_user(), PortsWatch::start(machine.active_ports()));
        let mut missing = Vec::from_iter(access.what_is_missing());
        let options =
            SamplerOptions { target, access, sample_ns, map, wants_outside: true, steady_ns };
        let sampler = Sampler::start(options).unwrap_or_else(|why| {
            (access, missing) = (PerfAccess::Nothing, vec![why]);
            None
        });
        Self { machine, ports, access, sampler, missing, rank, start_ns: now_ns() }
    }

    /// If the program is known to have used one `device`, only its counters are kept.
    fn finish(self, subject: String, device: Option<&str>) -> Part {
        let wall_ns = now_ns() - self.start_ns;
        let mut part = self.sampler.map(|sampler| sampler.finish(true)).unwrap_or_default();
        part.missing.splice(..0, self.missing);
        let (host, counters) = (self.machine.name.clone(), self.ports.changes(device));
        Part { host, rank: self.rank, subject, wall_ns, counters, ..part }
    }
}
