//! Finds the C library's `dlsym` in its symbol table. We export that name ourselves, so we cannot
//! call it.
//!
//! A sanitizer calls `dlsym` before its own `strlen` and `dl_iterate_phdr` are ready, so nothing
//! here calls the C library.

use crate::objects::{Object, Symbol, tag};

/// The start of the loader's `r_debug`.
#[repr(C)]
struct LoaderDebug {
    version: i32,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: LoaderDebug;
}

pub fn dlsym_of_c_library() -> Option<usize> {
    // SAFETY: the C library is loaded at start-up, so neither it nor any object before it in the
    // list is ever unloaded.
    unsafe {
        core::iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref())
            .filter(|object| is_c_library(object.path.cast()))
            .find_map(|object| defined(object, b"dlsym\0"))
    }
}

/// Compares with volatile reads, because the compiler would otherwise turn the loop into a call to
/// `memcmp`.
///
/// # Safety
/// `text` ends in NUL.
pub unsafe fn starts_with(text: *const u8, start: &[u8]) -> bool {
    // SAFETY: reading ends at the first difference.
    (0..start.len()).all(|at| unsafe { text.add(at).read_volatile() } == start[at])
}

unsafe fn is_c_library(path: *const u8) -> bool {
    // SAFETY: `path` is terminated.
    unsafe {
        (0..)
            .map(|at| path.add(at))
            .take_while(|rest| rest.read_volatile() != 0)
            .any(|rest| starts_with(rest, b"/libc.so") || starts_with(rest, b"/libdl.so"))
    }
}

/// The address of the symbol `name` in `object`, through its GNU hash table. `name` must end in
/// NUL.
unsafe fn defined(object: &Object, name: &[u8]) -> Option<usize> {
    // SAFETY: the object is mapped, and these are ELF's layouts.
    unsafe {
        let (strings, symbols) = (object.table(tag::STRINGS)?, object.table(tag::SYMBOLS)?);
        let hashes = object.table(tag::GNU_HASH)?;
        let [buckets, first_hashed, filter_words, _] = *(hashes as *const [u32; 4]);
        let bucket_table = (hashes + 16 + 8 * filter_words as usize) as *const u32;
        let hash = name[..name.len() - 1]
            .iter()
            .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let mut index = *bucket_table.add(hash.checked_rem(buckets)? as usize);
        while index >= first_hashed {
            let symbol = &*(symbols as *const Symbol).add(index as usize);
            if starts_with((strings + symbol.name as usize) as _, name) && symbol.section != 0 {
                return Some(object.base + symbol.value);
            }
            if *bucket_table.add((buckets + index - first_hashed) as usize) & 1 == 1 {
                break;
            }
            index += 1;
        }
        None
    }
}
