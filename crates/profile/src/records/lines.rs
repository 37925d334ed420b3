//! Finds the source lines of addresses in a program's debug information.

use std::borrow::Cow;

use addr2line::gimli::{self, EndianSlice, NativeEndian};
use object::{Object, ObjectSection};

use crate::source_names::{demangled, public_call, without_copy_suffix};
use crate::stack_times::SourcePlace;

/// A function that is running at an address, inlined or not.
struct SourceFrame {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

impl SourceFrame {
    fn inlined_call(&self) -> Option<String> {
        let is_header = self.file.as_ref()?.ends_with(".h");
        public_call(self.function.as_ref()?).filter(|_| is_header)
    }

    /// Whether it comes from a library's header, and so is not a place that the user can change.
    fn is_a_librarys(&self) -> bool {
        const FOLDERS: [&str; 5] =
            ["/usr/include/", "/include/c++/", "/rustc/", "/mpi/cxx/", "/usr/lib/gcc/"];
        let is_in = |file: &String| FOLDERS.iter().any(|folder| file.contains(folder));
        self.file.as_ref().is_some_and(is_in) || self.inlined_call().is_some()
    }
}

/// Returns what `file` says about each of `addresses`. Damaged debug information says nothing.
pub(super) fn locate(file: &[u8], addresses: &[u64]) -> Vec<Option<SourcePlace>> {
    let located = || {
        let elf = object::File::parse(file).ok()?;
        let section = |id: gimli::SectionId| {
            let bytes = elf.section_by_name(id.name()).and_then(|it| it.uncompressed_data().ok());
            Ok::<_, gimli::Error>(bytes.unwrap_or(Cow::Borrowed(&[])))
        };
        let sections = gimli::DwarfSections::load(section).ok()?;
        let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, NativeEndian));
        let context = addr2line::Context::from_dwarf(dwarf).ok()?;
        Some(addresses.iter().map(|&address| place(frames(&context, address)?)).collect())
    };
    located().unwrap_or_default()
}

/// The functions at `address`, from the innermost inlined one to the one that has a symbol.
fn frames(
    context: &addr2line::Context<impl gimli::Reader>,
    address: u64,
) -> Option<Vec<SourceFrame>> {
    let (mut found, mut frames) = (context.find_frames(address).skip_all_loads().ok()?, Vec::new());
    while let Some(frame) = found.next().ok()? {
        let function = frame.function.as_ref().and_then(|it| {
            let is_fortran = it.language?.static_string()?.starts_with("DW_LANG_Fortran");
            Some(without_copy_suffix(&demangled(&it.raw_name().ok()?, is_fortran)).to_owned())
        });
        let (file, line) = frame.location.map_or((None, None), |it| (it.file, it.line));
        frames.push(SourceFrame { function, file: file.map(str::to_owned), line });
    }
    Some(frames)
}

fn place(mut frames: Vec<SourceFrame>) -> Option<SourcePlace> {
    let outermost = frames.len().checked_sub(1)?;
    let own = frames.iter().position(|it| !it.is_a_librarys()).unwrap_or(outermost);
    let call = frames[..own].iter().rev().find_map(SourceFrame::inlined_call);
    let SourceFrame { function, file, line } = frames.swap_remove(own);
    // For a function that is not inlined, the symbol is better: it always has the namespace.
    Some(SourcePlace { function: function.filter(|_| own < outermost), file, line, call })
}
