//! Our `dlsym` and `dlvsym`. A program gets our function exactly where it would have got the real
//! one. Every other lookup gives what it would have given without us.

use core::ffi::{CStr, c_char, c_void};

use crate::loader::{self, Export, Lookup};
use crate::system::{self, RTLD_DEFAULT, RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use crate::{exported, objects, references};

/// What `choose` decided. It is returned in two registers.
#[repr(C)]
struct LookupResult {
    answer: usize,
    /// The real lookup function, if the call is to be passed on to it. `answer` is then not used.
    next: Option<Lookup>,
}

unsafe extern "C" fn choose(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    is_versioned: bool,
    caller: usize,
) -> LookupResult {
    let next = loader::next_lookup(is_versioned);
    // SAFETY: these are the program's own arguments to the same function.
    let export = unsafe {
        if handle != RTLD_DEFAULT && handle != RTLD_NEXT {
            references::correct_in_plug_in(&*handle.cast());
        }
        exported::named(name)
    };
    let answer = export.and_then(|export| {
        // SAFETY: as above, with a handle that is open.
        let look = |handle| unsafe { next(handle, name, version) };
        system::keeping_errno(|| answer(export, handle, caller, is_versioned, look))
    });
    LookupResult { answer: answer.unwrap_or(0), next: answer.is_none().then_some(next) }
}

/// The address to return for one of our exports, or `None` if the loader's own answer is right.
/// `dlerror` is left set only if the answer is 0.
fn answer(
    export: &Export,
    handle: *mut c_void,
    caller: usize,
    is_versioned: bool,
    look: impl Fn(*mut c_void) -> usize,
) -> Option<usize> {
    let ours = export.ours as usize;
    let without_us = |handle| match look(handle) {
        found if found == ours => look(RTLD_NEXT),
        found => found,
    };
    // SAFETY: the caller's code is running, so it is loaded.
    let library = unsafe { objects::holding(caller) }.map(|object| object.path());
    let library = library.filter(|path| !path.is_empty());
    // Only the program itself is loaded before us, so a library's `RTLD_NEXT` cannot find ours.
    if handle == RTLD_NEXT && library.is_some() {
        return None;
    }
    let found = match (without_us(handle), library) {
        // A plug-in's default search goes on to the libraries that it was linked with.
        (0, Some(path)) if handle == RTLD_DEFAULT => within(path, without_us),
        (found, _) => found,
    };
    if found == 0 {
        // `dlsym` cannot find ours, so the loader's answer is right. `dlvsym` can, so we fail the
        // lookup again, which gives `dlerror` its message.
        return is_versioned.then(|| without_us(handle));
    }
    let is_real = found == loader::real(export);
    system::dlerror();
    Some(if is_real { ours } else { found })
}

fn within(path: &CStr, look: impl FnOnce(*mut c_void) -> usize) -> usize {
    // SAFETY: the path is terminated. The library was loaded before, and so it stays.
    unsafe {
        let handle = system::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        if handle.is_null() {
            return 0;
        }
        let found = look(handle);
        system::dlclose(handle);
        found
    }
}

/// Defines `dlsym` or `dlvsym`. `RTLD_NEXT` depends on the caller's return address, so a lookup
/// that we pass on must be a jump and not a call. That needs assembly.
macro_rules! lookup {
    ($name:ident, $is_versioned:literal) => {
        #[cfg(target_arch = "x86_64")]
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "mov r8, [rsp]",
                "push rdi; push rsi; push rdx",
                concat!("mov ecx, ", $is_versioned),
                "call {choose}",
                "mov rcx, rdx",
                "pop rdx; pop rsi; pop rdi",
                "test rcx, rcx; jnz 2f; ret",
                "2: jmp rcx",
                choose = sym choose,
            )
        }

        #[cfg(target_arch = "aarch64")]
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "stp x0, x1, [sp, #-32]!",
                "stp x2, x30, [sp, #16]",
                concat!("mov x3, #", $is_versioned),
                "mov x4, x30",
                "bl {choose}",
                "mov x16, x1",
                "mov x17, x0",
                "ldp x2, x30, [sp, #16]",
                "ldp x0, x1, [sp], #32",
                "cbnz x16, 2f",
                "mov x0, x17",
                "ret",
                "2: br x16",
                choose = sym choose,
            )
        }
    };
}

lookup!(dlsym, 0);
lookup!(dlvsym, 1);
