//! Records a command, a running process or the whole machine.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use inventory::PortsWatch;
use model::Machine;
use model::profile::{JobPlace, Launcher, Part};
use model::recording::{Recording, RecordingProblem};

use super::access::PerfAccess;
use super::counter::CallCounter;
use super::event_set::SampleTarget;
use super::program::Supervisor;
use super::sampler::{Sampler, SamplerOptions};
use super::{now_ns, processes, stalls, unsampled};
use crate::request::{ProfileSettings, not_started, wait};
use crate::threads::{RdmaWork, SampledPart, SteadyTime};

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
    // A pod's command is often a launcher, whose workers need as many counters as a whole host.
    let is_one_rank =
        settings.place.is_some_and(|it| it.job_size > 1 && it.launcher != Launcher::Kubernetes);
    let (counter, uncounted) = match counts_calls.then(|| CallCounter::new(is_one_rank)).transpose()
    {
        Ok(counter) => (counter.map(Arc::new), None),
        Err(error) => (None, Some(format!("Calls were not counted: {error}"))),
    };
    counter.iter().for_each(|counter| counter.attach(&mut command));
    let machine = this_machine();
    let recorder = Recorder::start(SampleTarget::Command, settings, &machine, counter.as_ref());
    let (access, start_ns) = (recorder.access, recorder.start_ns);
    let (ended, stalls) = std::thread::scope(|scope| {
        let (running, has_ended) = std::sync::mpsc::channel();
        let watch = counter.as_deref().and_then(|counter| {
            let watch = move || counter.watch_for_stalls(start_ns, &has_ended);
            std::thread::Builder::new().spawn_scoped(scope, watch).ok()
        });
        let ended = supervisor.run(&mut command);
        drop(running);
        (ended, watch.and_then(|it| it.join().ok()).unwrap_or_default())
    });

    let calls = counter.as_ref().and_then(|counter| counter.threads(|_| true).calls(&[]));
    let device = calls.and_then(|calls| calls.traffic?.device);
    let sampled = recorder.finish(subject, device.as_deref());
    let (status, children) = match ended {
        Ok(ended) => ended,
        Err(error) => return not_started(&words[0], keeps_arguments, error),
    };
    let first_post_ns = counter.as_ref().and_then(|counter| counter.first_post_ns());
    let is_one = sampled.len() == 1;
    let complete = |SampledPart { mut part, pids, mpi_ready_ns, progress_threads, .. }| {
        let is_own = |pid| is_one || pids.contains(&pid);
        part.calls =
            counter.as_ref().and_then(|counter| counter.threads(is_own).calls(&progress_threads));
        part.stalls = stalls::of_processes(&stalls, is_own);
        part.missing.extend(uncounted.clone().or_else(|| counter.as_ref()?.what_is_missing()));
        unsampled::split_phases(
            &mut part,
            mpi_ready_ns.or(first_post_ns.map(|ns| ns.saturating_sub(start_ns))),
        );
        unsampled::add_unsampled(&mut part, access, inventory::children_cpu_ns());
        part
    };
    let parts = sampled.into_iter().map(complete).collect();
    let mut problems = Vec::from_iter(bad_ending(status));
    if !children.is_empty() {
        counter.and_then(Arc::into_inner).into_iter().for_each(CallCounter::leave_library);
        problems.push(RecordingProblem::ChildrenRunning { host: machine.name, children });
    }
    let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    (Recording { parts, ports: machine.ports, problems }, status)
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
    let used_ns = [0, 1].map(|kind| after[kind].saturating_sub(before[kind]));
    let complete = |SampledPart { mut part, mpi_ready_ns, .. }| {
        unsampled::split_phases(&mut part, mpi_ready_ns);
        unsampled::add_unsampled(&mut part, access, used_ns);
        if part.layers.is_empty() && part.missing.is_empty() {
            part.missing.push(format!("No thread ran or woke: it is stopped, or was blocked throughout. See where: ps -L -o stat,wchan:30 -p {pid}"));
        }
        part
    };
    let parts =
        recorder.finish(format!("process {pid}{name}"), None).into_iter().map(complete).collect();
    Some(Recording { parts, ports: machine.ports, problems: Vec::new() })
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
    let parts =
        recorder.finish("the whole machine".into(), None).into_iter().map(|it| it.part).collect();
    Recording { parts, ports: machine.ports, problems: Vec::new() }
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
    place: Option<JobPlace>,
    start_ns: u64,
    /// The same moment, in microseconds since 1970.
    start_unix_us: u64,
}

impl<'a> Recorder<'a> {
    fn start(
        target: SampleTarget,
        settings: ProfileSettings,
        machine: &'a Machine,
        counter: Option<&Arc<CallCounter>>,
    ) -> Self {
        let ProfileSettings { sample_ns, map, place, why_lower_rate, .. } = settings;
        let (mut access, ports) =
            (PerfAccess::of_this_user(), PortsWatch::start(machine.active_ports()));
        let mut missing =
            Vec::from_iter(access.what_is_missing().into_iter().chain(why_lower_rate));
        // The steady run begins with the first post. If calls are not counted, it is the whole run.
        let steady_ns = counter.cloned().map(|counter| -> SteadyTime {
            Box::new(move |span| {
                counter.first_post_ns().map_or(0, |ns| span.end.saturating_sub(span.start.max(ns)))
            })
        });
        let rdma_work = counter
            .cloned()
            .map(|it| -> RdmaWork { Box::new(move || it.threads(|_| true).rdma_work()) });
        // The work outside is the host's, so one of its ranks records it for all.
        let is_later_rank = place.and_then(|it| it.rank_on_host).is_some_and(|rank| rank > 0);
        let wants_outside = !is_later_rank || target != SampleTarget::Command;
        let options = SamplerOptions {
            target,
            access,
            sample_ns,
            map,
            wants_outside,
            steady_ns,
            rdma_work,
            place,
        };
        let sampler = Sampler::start(options).unwrap_or_else(|why| {
            (access, missing) = (PerfAccess::Nothing, vec![why]);
            None
        });
        let start_ns = sampler.as_ref().map_or_else(now_ns, |sampler| sampler.start_ns);
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let start_unix_us =
            (since_1970.as_micros() as u64).saturating_sub((now_ns() - start_ns) / 1000);
        Self { machine, ports, access, sampler, missing, place, start_ns, start_unix_us }
    }

    /// Returns at least one part. If the program is known to have used one `device`, only its
    /// counters are kept.
    fn finish(mut self, subject: String, device: Option<&str>) -> Vec<SampledPart> {
        let wall_ns = now_ns() - self.start_ns;
        let sampled = self.sampler.map(|sampler| sampler.finish(true)).transpose();
        let mut sampled = sampled
            .unwrap_or_else(|why| {
                self.missing.push(why);
                None
            })
            .unwrap_or_else(|| vec![SampledPart::default()]);
        let (mut counters, is_one) = (self.ports.changes(device), sampled.len() == 1);
        let active = self
            .machine
            .network_ports()
            .filter(|port| port.is_active())
            .map(|port| port.name.to_string());
        let rdma_ports = Vec::from_iter(active.chain(self.machine.unusable.keys().cloned()));
        for SampledPart { part, place, .. } in &mut sampled {
            let place = place.or(self.place.filter(|_| is_one));
            part.missing.splice(..0, self.missing.iter().cloned());
            part.timeline.iter_mut().for_each(|it| it.start_unix_us = Some(self.start_unix_us));
            *part = Part {
                host: self.machine.name.clone(),
                rank: place.map(|it| it.rank),
                job_size: place.map(|it| it.job_size),
                ranks_on_host: place.and_then(|it| it.ranks_on_host),
                rdma_ports: rdma_ports.clone(),
                subject: subject.clone(),
                wall_ns,
                counters: std::mem::take(&mut counters),
                ..std::mem::take(part)
            };
        }
        sampled
    }
}
