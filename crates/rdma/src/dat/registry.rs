//! Loading libdat2 and its providers, and registering a dat.conf entry with them.
//!
//! libdat2 normally reads dat.conf once, when it is loaded. It prints its complaints, loses every
//! entry of a file with CRLF line ends, and returns the same error whatever was wrong. So we give
//! it an empty file and read dat.conf ourselves. We register each entry as libdat2 would, by
//! calling the provider's `dat_provider_init`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use abi::dat::*;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use model::Fault;

use super::conf::DatEntry;
use super::environment;

pub(super) fn library() -> Result<&'static Dat, Fault> {
    static LOADED: OnceLock<Dat> = OnceLock::new();
    crate::ffi::load(&LOADED, model::fault::soname::DAT, |soname| {
        // SAFETY: this soname has the signatures that the bindings were generated from. Providers
        // call it without linking to it, so its symbols must be global.
        environment::with(&[("DAT_OVERRIDE", "/dev/null".into())], || unsafe {
            Dat::from_library(Library::open(Some(soname), RTLD_NOW | RTLD_GLOBAL)?)
        })
    })
}

#[derive(Clone, Copy)]
struct Provider {
    init: unsafe extern "C" fn(*const DAT_PROVIDER_INFO, *const c_char),
    fini: unsafe extern "C" fn(*const DAT_PROVIDER_INFO),
}

/// Loads an entry's library. It is never unloaded, because it may leave a thread running.
fn provider(entry: &DatEntry) -> Result<Provider, Fault> {
    static LOADED: Mutex<BTreeMap<String, Provider>> = Mutex::new(BTreeMap::new());
    library()?;
    let mut loaded = LOADED.lock().unwrap();
    if let Some(&provider) = loaded.get(&entry.library) {
        return Ok(provider);
    }
    crate::ensure_spare_files()?;
    // Providers log to standard output, where our results go. Turn that off unless the user asked
    // for it.
    let logs = ["DAPL_DBG_TYPE", "DAPL_DBG_DEST"].map(environment::variable) != [None, None];
    let quiet = [("DAPL_DBG_DEST", "0".into())];
    // SAFETY: whoever wrote dat.conf vouches for the library, as for any uDAPL program, and the
    // DAT specification fixes the two signatures. The library is never unloaded.
    let found = environment::with(if logs { &[] } else { &quiet }, || unsafe {
        let library = Library::open(Some(&entry.library), RTLD_NOW)?;
        let init = *library.get(b"dat_provider_init")?;
        let fini = *library.get(b"dat_provider_fini")?;
        std::mem::forget(library);
        Ok(Provider { init, fini })
    });
    let provider = found.map_err(|error| entry.unloadable(&crate::ffi::loader_message(&error)))?;
    log::debug!("loaded the uDAPL provider {}", entry.library);
    Ok(*loaded.entry(entry.library.clone()).or_insert(provider))
}

/// Fails unless libdat2 and the entry's library can both be loaded.
pub fn loadable(entry: &DatEntry) -> Result<(), Fault> {
    provider(entry).map(drop)
}

/// An entry that is registered with libdat2 under a unique name. Adapters with the same name would
/// share state that "nonthreadsafe" providers do not lock.
pub(super) struct Registration {
    info: DAT_PROVIDER_INFO,
    provider: Provider,
}

impl Registration {
    pub fn new(entry: &DatEntry) -> Result<Self, Fault> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let provider = provider(entry)?;
        let mut info = DAT_PROVIDER_INFO {
            dapl_version_major: DAT_VERSION_MAJOR,
            dapl_version_minor: DAT_VERSION_MINOR,
            is_thread_safe: DAT_FALSE,
            ..Default::default()
        };
        let name = format!("rdmalens-{}", MADE.fetch_add(1, Relaxed));
        info.ia_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
        let parameters = CString::new(&*entry.parameters).expect("an entry holds no NUL");
        // SAFETY: both strings end in NUL, and the provider copies what it keeps.
        environment::with(&[], || unsafe { (provider.init)(&info, parameters.as_ptr()) });
        Ok(Self { info, provider })
    }

    pub fn name(&self) -> DAT_NAME_PTR {
        self.info.ia_name.as_ptr().cast_mut()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the adapter that had this name is closed.
        environment::with(&[], || unsafe { (self.provider.fini)(&self.info) });
    }
}

/// Calls libdat2's function of that name. The caller gives the reason why that is safe.
macro_rules! call {
    ($dat:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::dat::registry::status($dat, stringify!($function), ($dat.$function)($($argument),*))
    };
}
pub(super) use call;

#[inline]
pub(super) fn status(dat: &Dat, call: &str, code: DAT_RETURN) -> Result<(), Fault> {
    if code == DAT_SUCCESS { Ok(()) } else { Err(failure(dat, call, code)) }
}

#[cold]
fn failure(dat: &Dat, call: &str, code: DAT_RETURN) -> Fault {
    if code & DAT_TYPE_MASK == DAT_CONN_QUAL_IN_USE {
        return Fault::call_with_errno(call, libc::EADDRINUSE);
    }
    // A provider that is out of file descriptors reports anything from a bad address to an internal
    // error. Report the real reason instead.
    if let Err(Fault::Call { errno, .. }) = crate::ensure_spare_files() {
        return Fault::call_with_errno(call, errno);
    }
    let mut parts = [ptr::null(); 2];
    let [kind, detail] = &mut parts;
    // SAFETY: it only writes the two pointers.
    unsafe { dat.dat_strerror(code, kind, detail) };
    // SAFETY: each that it has set is to a static string.
    let text = |part: *const c_char| unsafe { CStr::from_ptr(part) }.to_string_lossy();
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_null()).map(text).collect();
    Fault::dat_call(call, code, parts.join(" ").trim().to_owned())
}

/// Owns any uDAPL object, and holds the function that frees it.
pub(super) struct DatHandle {
    pub raw: DAT_HANDLE,
    free: unsafe extern "C" fn(DAT_HANDLE) -> DAT_RETURN,
}

// SAFETY: a handle belongs to no thread.
unsafe impl Send for DatHandle {}

impl DatHandle {
    /// # Safety
    /// If `make` succeeds it has written a handle that `free` frees. The caller drops it after
    /// whatever uses it, and before its adapter.
    pub unsafe fn new(
        free: unsafe extern "C" fn(DAT_HANDLE) -> DAT_RETURN,
        make: impl FnOnce(*mut DAT_HANDLE) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let mut raw = ptr::null_mut();
        make(&mut raw)?;
        Ok(Self { raw, free })
    }
}

impl Drop for DatHandle {
    fn drop(&mut self) {
        // SAFETY: as promised to `new`. What a provider will not free now goes with the adapter.
        unsafe { (self.free)(self.raw) };
    }
}
