//! Finds the calling thread's counters. Without a Rust runtime there are no thread-local variables.

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::counters::{MOST_THREADS, SharedCounters, ThreadCounters, VARIABLE};
use crate::system;

static MAPPED: AtomicPtr<SharedCounters> = AtomicPtr::new(null_mut());
/// A hash table from thread id to counters. A new thread that gets a dead one's id gets its
/// counters.
static THREADS: [(AtomicUsize, AtomicPtr<ThreadCounters>); MOST_THREADS] =
    [const { (AtomicUsize::new(0), AtomicPtr::new(null_mut())) }; MOST_THREADS];

/// Maps the file on first use. If it is gone, the counts go to memory that nobody reads.
pub fn shared() -> &'static SharedCounters {
    if MAPPED.load(Acquire).is_null() {
        let _ = MAPPED.compare_exchange(null_mut(), system::keeping_errno(map), Release, Relaxed);
    }
    // SAFETY: it is never unmapped, and any bytes are valid counters.
    unsafe { &*MAPPED.load(Acquire) }
}

#[cold]
fn map() -> *mut SharedCounters {
    const READ_WRITE_CLOSE_ON_EXEC: i32 = 0o2_000_002;
    const READ_AND_WRITE: i32 = 3;
    const SHARED: i32 = 1;
    static mut SPARE: core::mem::MaybeUninit<SharedCounters> = core::mem::MaybeUninit::zeroed();
    extern "C" fn forget_parents_threads() {
        for (thread, counters) in &THREADS {
            counters.store(null_mut(), Relaxed);
            thread.store(0, Relaxed);
        }
    }
    // SAFETY: the strings end in NUL, and the file holds all of `SharedCounters` that is used.
    unsafe {
        system::__register_atfork(0, 0, forget_parents_threads, 0);
        let path = system::getenv(VARIABLE.as_ptr());
        let fd = if path.is_null() { -1 } else { system::open(path, READ_WRITE_CLOSE_ON_EXEC) };
        let mapped =
            system::mmap(null_mut(), size_of::<SharedCounters>(), READ_AND_WRITE, SHARED, fd, 0);
        system::close(fd);
        if mapped as isize == -1 { (&raw mut SPARE).cast() } else { mapped.cast() }
    }
}

#[inline]
pub fn counters() -> &'static ThreadCounters {
    let thread = system::thread_id();
    let home = thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - MOST_THREADS.ilog2());
    let (owner, counters) = &THREADS[home];
    if owner.load(Relaxed) == thread {
        // SAFETY: only this thread sets its pointer, and it points into the shared counters.
        if let Some(counters) = unsafe { counters.load(Relaxed).as_ref() } {
            return counters;
        }
    }
    find(thread, home)
}

#[cold]
fn find(thread: usize, home: usize) -> &'static ThreadCounters {
    const MOST_PROBES: usize = 16;
    let shared = shared();
    for (owner, counters) in (home..home + MOST_PROBES).map(|at| &THREADS[at % MOST_THREADS]) {
        if owner.load(Relaxed) == 0 && owner.compare_exchange(0, thread, Relaxed, Relaxed).is_ok() {
            let index = shared.threads_taken.0.fetch_add(1, Relaxed) as usize;
            let new = shared.threads[..shared.room()].get(index).unwrap_or(&shared.threads[0]);
            new.tid.set(system::kernel_thread_id());
            new.pid.set(system::getpid() as u64);
            counters.store(core::ptr::from_ref(new).cast_mut(), Relaxed);
        }
        // SAFETY: as in `counters`.
        match unsafe { counters.load(Relaxed).as_ref() } {
            Some(counters) if owner.load(Relaxed) == thread => return counters,
            _ => {}
        }
    }
    &shared.threads[0]
}
