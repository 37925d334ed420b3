//! Finds the real functions. It never loads a library that the program has not loaded.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::system::{self, RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use crate::{objects, symbols};

/// Each function takes at most seven words and returns at most one, so this signature passes any on.
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

/// One function that we stand in for. `real` is the real one's address, or 0 until it is found.
pub struct Export {
    pub name: &'static CStr,
    pub ours: Function,
    pub real: AtomicUsize,
    /// Whether the library has another function of this name, for older programs. Set with `real`.
    pub has_older_version: AtomicBool,
}

impl Export {
    pub fn library(&self) -> RealLibrary {
        match self.name.to_bytes() {
            [b'r', ..] => RealLibrary::Cm,
            [b'm', ..] => RealLibrary::Mlx5,
            _ => RealLibrary::Verbs,
        }
    }
}

/// The signature of `dlvsym`. It serves for `dlsym` too, which ignores the third argument.
pub type Lookup = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> usize;

/// The `dlsym` or `dlvsym` that the program would have had without us.
pub fn next_lookup(is_versioned: bool) -> Lookup {
    static NEXT: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let next = &NEXT[usize::from(is_versioned)];
    // SAFETY: what is found under either name has that signature.
    unsafe {
        if next.load(Relaxed) == 0 {
            let found = symbols::dlsym_of_c_library().unwrap_or(0);
            let Some(dlsym) = core::mem::transmute::<usize, Option<Lookup>>(found) else {
                system::abort()
            };
            let name = if is_versioned { c"dlvsym" } else { c"dlsym" };
            next.store(dlsym(RTLD_NEXT, name.as_ptr(), null()), Relaxed);
        }
        core::mem::transmute::<usize, Lookup>(next.load(Relaxed))
    }
}

#[derive(Clone, Copy)]
pub enum RealLibrary {
    Verbs,
    Cm,
    Mlx5,
}

impl RealLibrary {
    pub const ALL: [Self; 3] = [Self::Verbs, Self::Cm, Self::Mlx5];

    fn soname(self) -> &'static CStr {
        match self {
            Self::Verbs => c"libibverbs.so.1",
            Self::Cm => c"librdmacm.so.1",
            Self::Mlx5 => c"libmlx5.so.1",
        }
    }

    /// Whether `path` is this library's file. Only the start of the name is compared, because a
    /// Python wheel brings its own copy under a name such as `libibverbs-1a2b3c4d.so.1`.
    pub fn is_at(self, path: &CStr) -> bool {
        let stem: &[u8] = match self {
            Self::Verbs => b"libibverbs",
            Self::Cm => b"librdmacm",
            Self::Mlx5 => b"libmlx5",
        };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        file.starts_with(stem)
    }

    /// Returns null if the library is not loaded. The handle is never closed, so that the functions
    /// that we found in it stay mapped.
    fn handle(self) -> *mut c_void {
        // SAFETY: both paths that it is given are terminated.
        let open = |path| unsafe { system::dlopen(path, RTLD_LAZY | RTLD_NOLOAD) };
        let handle = open(self.soname().as_ptr());
        if !handle.is_null() {
            return handle;
        }
        let mut path = null();
        objects::for_each(|object, _| {
            if self.is_at(object.path()) {
                path = object.path;
            }
        });
        if path.is_null() { null_mut() } else { open(path) }
    }
}

/// The address of the function that `export` stands in for, or 0 if no loaded library has it.
#[inline]
pub fn real(export: &Export) -> usize {
    match export.real.load(Acquire) {
        0 => system::keeping_errno(|| find(export)),
        found => found,
    }
}

#[cold]
fn find(export: &Export) -> usize {
    // `RTLD_NEXT` does not search the libraries of a plug-in, so the library is also opened by
    // name.
    let handles = [RTLD_NEXT, export.library().handle()].into_iter().filter(|it| !it.is_null());
    let found = handles.map(|handle| newest(handle, export)).find(|&found| found != 0).unwrap_or(0);
    export.real.store(found, Release);
    // Clears the error of any lookup that failed, so that the program's `dlerror` does not report
    // it.
    system::dlerror();
    found
}

/// Looks up the current version of a function. Before glibc 2.36, `RTLD_NEXT` gives the oldest
/// version, which takes different structures.
fn newest(handle: *mut c_void, export: &Export) -> usize {
    // SAFETY: the strings are terminated, and the handle is open.
    let (old, new, plain) = unsafe {
        let name = export.name.as_ptr();
        let version = |version: &CStr| next_lookup(true)(handle, name, version.as_ptr());
        (version(c"IBVERBS_1.0"), version(c"IBVERBS_1.1"), next_lookup(false)(handle, name, null()))
    };
    export.has_older_version.store(old != 0 && new != 0 && old != new, Relaxed);
    if plain == old && new != 0 { new } else { plain }
}
