//! A program or library: its functions' names and its unwind tables.

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Module};
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

/// A part of a mapped file. The default is empty.
#[derive(Clone, Default)]
pub(super) struct Bytes(Option<Arc<Mmap>>, Range<usize>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |file| &file[self.1.clone()])
    }
}

struct Section {
    addresses: Range<u64>,
    bytes: Bytes,
}

pub(super) struct Elf {
    file: Arc<Mmap>,
    /// For each segment, its range in the file and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// Sorted by address: each function's addresses, and the range of its name in the file.
    functions: Vec<(Range<u64>, Range<usize>)>,
    eh_frame: Option<Section>,
    eh_frame_hdr: Option<Section>,
}

impl Elf {
    pub fn open(path: &str) -> Option<Self> {
        // An imported file may name a pipe or a device, and opening one could block.
        std::fs::metadata(path).ok().filter(|found| found.is_file())?;
        #[allow(unsafe_code)]
        // SAFETY: the mapping is only read. If the file were truncated meanwhile, the program that
        // runs it would crash too.
        let file = Arc::new(unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?);
        let elf = object::File::parse(&file[..]).ok()?;
        let within = |bytes: &[u8]| {
            let start = bytes.as_ptr().addr().checked_sub(file.as_ptr().addr())?;
            Some(start..start + bytes.len()).filter(|range| range.end <= file.len())
        };
        let section = |name| {
            let section = elf.section_by_name(name)?;
            let bytes = Bytes(Some(file.clone()), within(section.data().ok()?)?);
            let addresses = section.address()..section.address().checked_add(section.size())?;
            Some(Section { addresses, bytes })
        };
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        let code = symbols.filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let function = |it: object::Symbol<'_, '_>| {
            let name = within(it.name_bytes().ok()?)?;
            Some((it.address()..it.address().checked_add(it.size())?, name))
        };
        let mut functions: Vec<_> = code.filter_map(function).collect();
        // Of several names for one function, the shortest is usually the public one. The exception
        // is glibc's `pthread_spin_init`, which shares its code with `pthread_spin_unlock`.
        functions.sort_by_key(|(addresses, name)| {
            (addresses.start, file[name.clone()].ends_with(b"_init"), name.len())
        });
        functions.dedup_by_key(|(addresses, _)| addresses.start);
        let segment = |it: object::Segment<'_, '_>| {
            (it.file_range().0..it.file_range().0.saturating_add(it.file_range().1), it.address())
        };
        let (segments, eh_frame, eh_frame_hdr) =
            (elf.segments().map(segment).collect(), section(".eh_frame"), section(".eh_frame_hdr"));
        Some(Self { file, segments, functions, eh_frame, eh_frame_hdr })
    }

    /// What to add to the file's own addresses, if the range `mapped` holds the file from `offset`
    /// on.
    pub fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        // A mapping consists of whole pages, so it may begin with the end of the segment before.
        let end = offset.saturating_add(mapped.end - mapped.start);
        let overlap =
            |place: &Range<u64>| place.end.min(end).saturating_sub(place.start.max(offset));
        let (place, address) = self.segments.iter().max_by_key(|(place, _)| overlap(place))?;
        Some(mapped.start.wrapping_sub(offset).wrapping_add(place.start).wrapping_sub(*address))
    }

    pub fn unwind_module(&self, mapped: Range<u64>, bias: u64) -> Module<Bytes> {
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: self.eh_frame.as_ref().map(|it| it.addresses.clone()),
            eh_frame: self.eh_frame.as_ref().map(|it| it.bytes.clone()),
            eh_frame_hdr_svma: self.eh_frame_hdr.as_ref().map(|it| it.addresses.clone()),
            eh_frame_hdr: self.eh_frame_hdr.as_ref().map(|it| it.bytes.clone()),
            ..Default::default()
        };
        Module::new(String::new(), mapped, bias, sections)
    }

    /// Where the function that holds `address` starts. If the file is stripped, its unwind table
    /// says.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        /// Version 1, and the encodings that every linker uses.
        const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let of_table = || {
            let table =
                self.eh_frame_hdr.as_ref().filter(|it| it.bytes.starts_with(&USUAL_HEADER))?;
            let rows = table.bytes.get(12..)?.as_chunks::<8>().0;
            let start = |&[a, b, c, d, ..]: &[u8; 8]| {
                table.addresses.start.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())
            };
            Some(start(&rows[rows.partition_point(|row| start(row) <= address).checked_sub(1)?]))
        };
        self.symbol(address).map(|(addresses, _)| addresses.start).or_else(of_table)
    }

    fn symbol(&self, address: u64) -> Option<&(Range<u64>, Range<usize>)> {
        let after = self.functions.partition_point(|(addresses, _)| addresses.start <= address);
        self.functions[..after].last().filter(|(addresses, _)| addresses.contains(&address))
    }

    /// The demangled name of the function at `start`, or its address if it has no symbol.
    pub fn name(&self, start: u64) -> String {
        let Some((_, place)) = self.symbol(start) else { return format!("{start:#x}") };
        let name = String::from_utf8_lossy(&self.file[place.clone()]);
        let name = name.split('@').next().unwrap_or_default();
        if let Ok(of_rust) = rustc_demangle::try_demangle(name) {
            return format!("{of_rust:#}");
        }
        let options = cpp_demangle::DemangleOptions::new().no_params();
        let of_cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok();
        name.starts_with("_Z").then(of_cpp).flatten().unwrap_or_else(|| name.to_owned())
    }
}
