//! The program and libraries that the loader has mapped, read from their own ELF tables.

use core::ffi::{CStr, c_char, c_int, c_void};

use crate::system;

/// Tags of the dynamic section.
pub mod tag {
    pub const NEEDED: usize = 1;
    pub const CALL_RELOCATIONS_BYTES: usize = 2;
    pub const STRINGS: usize = 5;
    pub const SYMBOLS: usize = 6;
    pub const RELOCATIONS: usize = 7;
    pub const RELOCATIONS_BYTES: usize = 8;
    pub const CALL_RELOCATIONS: usize = 23;
    pub const GNU_HASH: usize = 0x6fff_fef5;
    pub const VERSIONS: usize = 0x6fff_fff0;
    pub const RELATIVE_COUNT: usize = 0x6fff_fff9;
}

/// The start of the loader's `link_map`, which is what a handle from `dlopen` points to.
#[repr(C)]
pub struct Object {
    pub base: usize,
    /// Empty for the program itself.
    pub path: *const c_char,
    pub dynamic: *const [usize; 2],
    pub next: *const Object,
}

#[repr(C)]
pub struct Symbol {
    pub name: u32,
    /// The binding is in the upper four bits.
    pub info: u8,
    pub visibility: u8,
    /// 0 if another object defines it.
    pub section: u16,
    pub value: usize,
    pub size: usize,
}

/// `Elf64_Phdr`, which describes one segment.
#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    pub flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    file_bytes: usize,
    pub bytes: usize,
    alignment: usize,
}

impl Object {
    fn entries(&self) -> impl Iterator<Item = [usize; 2]> {
        // SAFETY: the section is mapped as long as its object is, and ends with the tag 0.
        (0..).map(|index| unsafe { *self.dynamic.add(index) }).take_while(|entry| entry[0] != 0)
    }

    pub fn values(&self, tag: usize) -> impl Iterator<Item = usize> {
        self.entries().filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The address of one of the object's tables. The loader adds the base to it only if the
    /// dynamic section is writable, so both forms occur.
    pub fn table(&self, tag: usize) -> Option<usize> {
        self.values(tag).next().map(|at| if at < self.base { self.base + at } else { at })
    }

    /// # Safety
    /// `offset` is from one of this object's own tables.
    pub unsafe fn string(&self, offset: usize) -> &CStr {
        // SAFETY: the strings are terminated.
        let at = |strings: usize| unsafe { CStr::from_ptr((strings + offset) as _) };
        self.table(tag::STRINGS).map_or(c"", at)
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: the loader gives every object a terminated path.
        unsafe { CStr::from_ptr(self.path) }
    }
}

/// Visits every loaded object, and none is unmapped meanwhile. The loader holds a lock, so `visit`
/// must not call the loader.
pub fn for_each(mut visit: impl FnMut(&Object, &[ProgramHeader])) {
    /// The start of `dl_phdr_info`.
    #[repr(C)]
    struct Listed {
        base: usize,
        path: *const c_char,
        segments: *const ProgramHeader,
        count: u16,
    }
    type Visitor<'a> = &'a mut dyn FnMut(&Object, &[ProgramHeader]);

    unsafe extern "C" fn one(listed: *const c_void, _: usize, visit: *mut c_void) -> c_int {
        const DYNAMIC: u32 = 2;
        // SAFETY: the loader describes a mapped object, and hands back the pointer that it was given.
        unsafe {
            let Listed { base, path, segments, count } = *listed.cast();
            let segments = core::slice::from_raw_parts(segments, count.into());
            if let Some(section) = segments.iter().find(|segment| segment.kind == DYNAMIC) {
                let dynamic = base.wrapping_add(section.address) as _;
                let object = Object { base, path, dynamic, next: core::ptr::null() };
                (*visit.cast::<Visitor<'_>>())(&object, segments);
            }
        }
        0
    }

    let mut visit: Visitor<'_> = &mut visit;
    // SAFETY: `one` reads the pointer as what it is.
    unsafe { system::dl_iterate_phdr(one, (&raw mut visit).cast()) };
}

/// The object that holds this address.
///
/// # Safety
/// The object stays loaded while the result is used.
pub unsafe fn holding<'a>(address: usize) -> Option<&'a Object> {
    const LINK_MAP: c_int = 2;
    let (mut names, mut object) = ([0; 4], core::ptr::null_mut());
    // SAFETY: `names` is as long as a `Dl_info`, and `object` stays null or becomes a `link_map`.
    unsafe {
        system::dladdr1(address, &mut names, &mut object, LINK_MAP);
        object.cast::<Object>().as_ref()
    }
}
