//! Passing settings to uDAPL, which reads them only from the environment.
//!
//! `setenv` can free the list of variables while another thread reads it. So for the length of one
//! call, we point the process at a changed copy of the list, and never free that copy. A reader is
//! then safe whichever list it has found.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

/// The name and value of a setting for a provider.
pub type EnvironmentVariable = (&'static str, String);

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Each set of settings is copied only once, so that a long-running server does not grow.
static COPIES: Mutex<BTreeMap<Vec<EnvironmentVariable>, AtomicPtr<*mut c_char>>> =
    Mutex::new(BTreeMap::new());

/// Reads a variable as the user set it, even while another thread is inside [`with`].
pub(super) fn variable(name: &str) -> Option<OsString> {
    let _unamended = COPIES.lock().unwrap();
    std::env::var_os(name)
}

/// Runs `call` with `settings` in the environment. `call` must not panic or use this module.
///
/// Only one such call runs at a time. That also protects a provider's list of adapter names, which
/// has no lock of its own, so calls that use the list come here even with no settings.
pub(super) fn with<T>(settings: &[EnvironmentVariable], call: impl FnOnce() -> T) -> T {
    let mut copies = COPIES.lock().unwrap();
    let copy = copies.entry(settings.to_vec()).or_insert_with(|| amended(settings).into());
    // SAFETY: the C library's pointer is aligned and lives for ever. Nothing in rdmalens sets a
    // variable, so the only writes are these, under the lock.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let original = current.swap(copy.load(SeqCst), SeqCst);
    let result = call();
    current.store(original, SeqCst);
    result
}

fn amended(settings: &[EnvironmentVariable]) -> *mut *mut c_char {
    let kept = std::env::vars_os().filter(|(name, _)| settings.iter().all(|(set, _)| name != set));
    let added = settings.iter().map(|(name, value)| (name.into(), value.into()));
    let pair = |(name, value): (OsString, OsString)| {
        CString::new([name.into_vec(), value.into_vec()].join(&b'=')).ok().map(CString::into_raw)
    };
    let list: Vec<_> = kept.chain(added).filter_map(pair).chain([ptr::null_mut()]).collect();
    list.leak().as_mut_ptr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_lasts_for_one_call_and_hides_no_other_variable() {
        let (name, path) = ("RDMALENS_TEST_SETTING", variable("PATH"));
        let seen = with(&[(name, "1".into())], || [name, "PATH"].map(std::env::var_os));
        assert_eq!(seen, [Some("1".into()), path]);
        assert_eq!(variable(name), None);
    }
}
