//! What /proc says about running processes.

use std::sync::Mutex;

use model::profile::JobPlace;
use procfs::process::{Process, Stat, StatFlags, all_processes};

use super::now_ns;
use crate::modules::KERNEL;
use crate::records::RecordConverter;
use crate::stack_times::{FrameId, StackTable};

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).ok()?.stat().ok()
}

/// The name of a process's executable file, or `None` if this user may not see it.
///
/// The kernel's own name for a process is used only for kernel threads, which have no file. A
/// program can set that name from its arguments, and they may hold a password.
pub(super) fn program_name(pid: i32) -> Option<String> {
    let Ok(path) = Process::new(pid).ok()?.exe() else {
        let stat = stat(pid)?;
        return (stat.flags & StatFlags::PF_KTHREAD.bits() != 0).then_some(stat.comm);
    };
    Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}

/// A process's user time and system time so far, or `None` once it has ended.
pub(super) fn cpu_ns(pid: i32) -> Option<[u64; 2]> {
    // If the first thread ends before the others, the process runs on but is listed as a zombie.
    let stat = stat(pid).filter(|it| it.state != 'Z' || it.num_threads > 1)?;
    Some([stat.utime, stat.stime].map(|ticks| ticks * (1_000_000_000 / procfs::ticks_per_second())))
}

/// The names and ids of this process's children.
pub(super) fn our_children() -> Vec<(String, i32)> {
    // In a container, /proc may number processes otherwise than `getpid` does.
    let Ok(ourselves) = Process::myself() else { return Vec::new() };
    let candidates: Vec<i32> = match ourselves.task_main_thread().and_then(|it| it.children()) {
        Ok(listed) => listed.into_iter().map(|pid| pid as i32).collect(),
        // Not every kernel lists a process's children. Then every process is asked for its parent.
        Err(_) => all_processes().into_iter().flatten().flatten().map(|it| it.pid).collect(),
    };
    let is_ours = |pid: &i32| stat(*pid).is_some_and(|it| it.ppid == ourselves.pid);
    let named = |pid| (program_name(pid).unwrap_or_else(|| "a process".to_owned()), pid);
    candidates.into_iter().filter(is_ours).map(named).collect()
}

/// `pid` and its descendants, each with its threads. We are left out if we are one of them.
fn with_descendants(pid: i32) -> Vec<(i32, Vec<i32>)> {
    let (mut threads, mut children) = (Vec::new(), Vec::new());
    for task in Process::new(pid).and_then(|it| it.tasks()).into_iter().flatten().flatten() {
        threads.push(task.tid);
        children.extend(task.children().unwrap_or_default());
    }
    let others = children.into_iter().filter(|&child| child != std::process::id());
    [(pid, threads)].into_iter().chain(others.flat_map(|it| with_descendants(it as i32))).collect()
}

/// The threads of `pid` and of all its descendants.
pub(super) fn threads(pid: i32) -> Vec<i32> {
    with_descendants(pid).into_iter().flat_map(|(_, threads)| threads).collect()
}

/// Tells `converter` about `pid` and its descendants, which were running before the recording began.
///
/// A hung thread never switches, so its stack in /proc is the only thing that shows where it sleeps.
pub(super) fn add_running(pid: i32, converter: &mut RecordConverter) {
    for (pid, threads) in with_descendants(pid) {
        converter.add_running(pid, &threads);
        let Ok(process) = Process::new(pid) else { continue };
        let state = |tid| Some(process.task_from_tid(tid).ok()?.stat().ok()?.state);
        for tid in threads.into_iter().filter(|&tid| matches!(state(tid), Some('S' | 'D'))) {
            let stack = sleeping_stack(tid, &mut converter.times.table);
            converter.asleep(tid, now_ns(), &stack);
        }
    }
}

/// Where in the kernel a thread sleeps. Only root may read the whole stack; other users get its
/// innermost function.
pub(super) fn sleeping_stack(tid: i32, table: &mut StackTable) -> Vec<FrameId> {
    let [stack, leaf] = ["stack", "wchan"].map(|file| read(&format!("/proc/{tid}/{file}")));
    let mut frames: Vec<(&str, &str)> = stack.lines().filter_map(stack_frame).collect();
    frames.extend((frames.is_empty() && leaf.len() > 1).then_some((KERNEL, &*leaf)));
    frames.into_iter().map(|(module, function)| table.frame(module, function, true)).collect()
}

/// A process's place in a job, if a launcher started it. Nothing else is kept of its environment.
pub(super) fn job_place(pid: i32) -> Option<JobPlace> {
    let environment = Process::new(pid).ok()?.environ().ok()?;
    let variable = |name: &str| {
        let text = environment.get(std::ffi::OsStr::new(name))?.to_str()?;
        (!text.is_empty()).then(|| text.to_owned())
    };
    JobPlace::from_environment(variable, || inventory::is_torchrun_innermost(pid.unsigned_abs()))
}

/// The module and the function of a line such as `[<0>] ucma_get_event+0x8e/0x180 [rdma_ucm]`.
fn stack_frame(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split(' ').skip(1);
    let function = words.next()?.split('+').next()?;
    Some((words.next().map_or(KERNEL, |module| module.trim_matches(['[', ']'])), function))
}

/// Whether the number of kernel modules has changed since the last call.
pub(super) fn modules_have_changed() -> bool {
    static COUNT: Mutex<Option<usize>> = Mutex::new(None);
    let count = read("/proc/modules").lines().count();
    COUNT.lock().is_ok_and(|mut known| known.replace(count).is_some_and(|before| before != count))
}
