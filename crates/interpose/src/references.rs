//! Corrects the two kinds of reference that symbol versions alone bind wrongly.
//!
//! A reference without a version comes from code that was linked with an unversioned library. It
//! binds to the real function, so its calls would not be counted.
//!
//! A weak reference with a version binds to ours, even if the loaded library lacks the function.
//! The program would then believe that the function exists.

use core::ptr::null;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::exported;
use crate::loader::{self, Export, RealLibrary};
use crate::objects::{self, Object, ProgramHeader, Symbol, tag};
use crate::system::{self, RTLD_DEFAULT};

/// This is ample: an object has one or two for each function that it uses, and few objects use any.
const MOST_REFERENCES: usize = 128;
/// The kind of relocation that may be left unbound until the first call.
const JUMP_SLOT: u32 = if cfg!(target_arch = "aarch64") { 1026 } else { 7 };

#[repr(C)]
struct Relocation {
    address: usize,
    kind: u32,
    symbol: u32,
    addend: usize,
}

#[derive(Clone, Copy)]
struct Reference {
    /// Where the loader puts the function's address.
    slot: usize,
    export: &'static Export,
    is_versioned: bool,
    may_be_unbound: bool,
    is_read_only: bool,
}

#[cfg(preloaded)]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = correct_at_start;

extern "C" fn correct_at_start() {
    let mut uses_rdma = false;
    objects::for_each(|object, _| {
        uses_rdma |= RealLibrary::ALL.iter().any(|library| library.is_at(object.path()));
    });
    if uses_rdma {
        correct_in(|_| true);
    }
}

/// Corrects a plug-in when the program looks up a symbol in it. Nothing tells us when a plug-in is
/// loaded, but the program looks up its entry point next.
pub fn correct_in_plug_in(plug_in: &Object) {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the offset is from the object's dynamic section.
    let is_rdma =
        |name| RealLibrary::ALL.iter().any(|it| it.is_at(unsafe { plug_in.string(name) }));
    let id = plug_in.dynamic as usize;
    if plug_in.values(tag::NEEDED).any(is_rdma) && LAST.swap(id, Relaxed) != id {
        correct_in(|object| object.dynamic == plug_in.dynamic);
    }
}

fn correct_in(is_wanted: impl Fn(&Object) -> bool) {
    // The references are collected first, because finding a real function calls the loader.
    let mut found = [None; MOST_REFERENCES];
    let mut free = found.iter_mut();
    objects::for_each(|object, segments| {
        if is_wanted(object) {
            references(object, segments).zip(&mut free).for_each(|(it, place)| *place = Some(it));
        }
    });
    system::keeping_errno(|| found.iter().flatten().for_each(Reference::correct));
}

fn relocations(object: &Object, table: usize, bytes: usize) -> &[Relocation] {
    let Some((start, bytes)) = object.table(table).zip(object.values(bytes).next()) else {
        return &[];
    };
    // SAFETY: the object says that it has this table.
    unsafe { core::slice::from_raw_parts(start as _, bytes / size_of::<Relocation>()) }
}

/// The object's references to our exports that are unversioned or weak.
fn references(object: &Object, segments: &[ProgramHeader]) -> impl Iterator<Item = Reference> {
    const WEAK: u8 = 2;
    const FIRST_VERSION: u16 = 2;
    let (symbols, versions) = (object.table(tag::SYMBOLS), object.table(tag::VERSIONS));
    // Relocations that name no symbol come first. They are skipped, since a large library has a
    // million.
    let unnamed = object.values(tag::RELATIVE_COUNT).next().unwrap_or(0);
    let data = relocations(object, tag::RELOCATIONS, tag::RELOCATIONS_BYTES).iter().skip(unnamed);
    let calls = relocations(object, tag::CALL_RELOCATIONS, tag::CALL_RELOCATIONS_BYTES);
    data.chain(calls).filter_map(move |relocation| {
        let index = relocation.symbol as usize;
        // SAFETY: a relocation names an entry of both tables.
        let (symbol, version) = unsafe {
            let version = versions.map_or(0, |table| *(table as *const u16).add(index));
            (&*(symbols? as *const Symbol).add(index), version)
        };
        let is_versioned = version >= FIRST_VERSION;
        if index == 0 || symbol.section != 0 || is_versioned && symbol.info >> 4 != WEAK {
            return None;
        }
        // SAFETY: the offset is from the object's symbol table, and the name is terminated.
        let export = unsafe { exported::named(object.string(symbol.name as usize).as_ptr()) }?;
        Some(Reference {
            slot: Some(object.base + relocation.address).filter(|slot| slot.is_multiple_of(8))?,
            export,
            is_versioned,
            may_be_unbound: relocation.kind == JUMP_SLOT,
            is_read_only: is_read_only(segments, relocation.address)?,
        })
    })
}

/// Whether the loader has made `address` read-only. Returns `None` outside the object's data, where
/// nothing may be changed.
fn is_read_only(segments: &[ProgramHeader], address: usize) -> Option<bool> {
    const LOADED: u32 = 1;
    const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;
    const WRITABLE: u32 = 2;
    let holding = |kind| {
        segments.iter().find(|it| it.kind == kind && address.wrapping_sub(it.address) < it.bytes)
    };
    holding(LOADED).filter(|segment| segment.flags & WRITABLE != 0)?;
    // The loader leaves the last page writable if the segment ends inside it.
    let end = |segment: &ProgramHeader| system::page_of(segment.address + segment.bytes);
    Some(holding(READ_ONLY_AFTER_RELOCATION).is_some_and(|segment| address < end(segment)))
}

impl Reference {
    fn correct(&self) {
        // SAFETY: the slot is aligned, and in an object that the program holds.
        let slot = unsafe { AtomicUsize::from_ptr(self.slot as _) };
        let (ours, real) = (self.export.ours as usize, loader::real(self.export));
        let right = match (self.is_versioned, slot.load(Relaxed)) {
            (true, bound) if bound == ours && real == 0 => 0,
            (false, _) if real == 0 => return,
            (false, bound) if bound == real || self.may_be_unbound && self.will_bind_to(real) => {
                ours
            }
            _ => return,
        };
        if !self.is_read_only {
            slot.store(right, Relaxed);
        } else if self.allow_writing(true) {
            slot.store(right, Relaxed);
            self.allow_writing(false);
        }
    }

    /// Whether an unversioned reference that is not yet bound would bind to `real`. It would not if
    /// the library has an older version of the function, or if the program defines the function
    /// itself.
    fn will_bind_to(&self, real: usize) -> bool {
        // SAFETY: the name is terminated.
        let first =
            unsafe { loader::next_lookup(false)(RTLD_DEFAULT, self.export.name.as_ptr(), null()) };
        system::dlerror();
        !self.export.has_older_version.load(Relaxed) && (first == 0 || first == real)
    }

    fn allow_writing(&self, is_allowed: bool) -> bool {
        const READ: i32 = 1;
        const READ_AND_WRITE: i32 = 3;
        let rights = if is_allowed { READ_AND_WRITE } else { READ };
        // SAFETY: the page holds only data, which is read-only before and after.
        unsafe { system::mprotect(system::page_of(self.slot), 1, rights) == 0 }
    }
}
