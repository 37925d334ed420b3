//! The few calls into the C library, none newer than glibc 2.17.

use core::ffi::{c_char, c_int, c_void};

pub const RTLD_LAZY: c_int = 1;
pub const RTLD_NOLOAD: c_int = 4;
pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = usize::MAX as _;

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    pub safe fn abort() -> !;
    safe fn __errno_location() -> *mut c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    pub fn close(fd: c_int) -> c_int;
    pub fn mmap(
        at: *mut c_void,
        bytes: usize,
        rights: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    pub fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    pub fn dlclose(handle: *mut c_void) -> c_int;
    pub safe fn dlerror() -> *const c_char;
    pub fn dladdr1(
        address: usize,
        names: *mut [usize; 4],
        more: *mut *mut c_void,
        wanted: c_int,
    ) -> c_int;
    pub fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(*const c_void, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    pub fn mprotect(page: usize, bytes: usize, rights: c_int) -> c_int;
    pub safe fn getpid() -> c_int;
    fn syscall(number: i64, ...) -> i64;
    safe fn getpagesize() -> c_int;
    /// What `pthread_atfork` is made of, with no need of libpthread.
    pub fn __register_atfork(
        before: usize,
        parent: usize,
        child: extern "C" fn(),
        library: usize,
    ) -> c_int;
}

/// What `pthread_self` gives, without the call.
#[inline(always)]
pub fn thread_id() -> usize {
    let pointer;
    // SAFETY: it reads the thread pointer, which every thread of a program with a C library has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, readonly, nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack));
    }
    pointer
}

/// The thread's id in the kernel. The C library has `gettid` only since glibc 2.30.
pub fn kernel_thread_id() -> u64 {
    const GETTID: i64 = if cfg!(target_arch = "aarch64") { 178 } else { 186 };
    // SAFETY: the call takes no arguments, and cannot fail.
    unsafe { syscall(GETTID) as u64 }
}

/// The start of the page that holds this address.
pub fn page_of(address: usize) -> usize {
    address & !(getpagesize() as usize - 1)
}

/// CLOCK_MONOTONIC, which the samples carry too.
pub fn now_ns() -> u64 {
    let mut time = [0; 2];
    // SAFETY: `time` has a timespec's layout on a 64-bit machine.
    unsafe { clock_gettime(1, &mut time) };
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

/// Runs `work` without the program seeing a change in errno.
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's, and lives as long as it does.
    let errno = unsafe { *__errno_location() };
    let result = work();
    set_errno(errno);
    result
}

pub fn set_errno(errno: c_int) {
    // SAFETY: the location is this thread's.
    unsafe { *__errno_location() = errno };
}
