//! Reads the x86-64 instruction at a call site, to see through tail calls.
//!
//! A compiler turns a function's last call into a jump, which leaves no frame on the stack. So the
//! library's frame may not be the function that the program called, and the program's frame may not
//! be the function that called it.

use foldhash::HashMap;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use super::symbols::Symbols;
use crate::source_names::public_call;

/// A longer function is not searched for its jumps.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// The instruction that really calls a communication library.
pub(super) struct RealCall {
    /// The library's function.
    pub call: String,
    /// An address within the instruction.
    pub address: u64,
    /// Its function, if that is not the one on the stack.
    pub function: Option<String>,
}

pub(super) struct Instructions<'a> {
    elf: object::File<'a>,
    symbols: &'a Symbols,
    /// The communication calls that the file imports, by the address of their pointers.
    imports: HashMap<u64, String>,
}

/// The address that an instruction names, if it ends at `end` in these four bytes.
fn target(end: u64, offset: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

impl<'a> Instructions<'a> {
    pub fn new(file: &'a [u8], symbols: &'a Symbols) -> Option<Self> {
        let elf = object::File::parse(file)
            .ok()
            .filter(|it| it.architecture() == Architecture::X86_64)?;
        let table = elf.dynamic_symbol_table()?;
        let import = |(address, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            Some((address, public_call(table.symbol_by_index(index).ok()?.name().ok()?)?))
        };
        let imports = elf.dynamic_relocations()?.filter_map(import).collect();
        Some(Self { elf, symbols, imports })
    }

    fn bytes(&self, address: u64, count: u64) -> Option<&'a [u8]> {
        self.elf.sections().find_map(|it| {
            it.data_range(address, count).ok().flatten().filter(|_| it.address() > 0)
        })
    }

    /// The call that the stub at `address` jumps to, in the procedure linkage table.
    fn through_stub(&self, address: u64) -> Option<&String> {
        let code = self.bytes(address, 11).or_else(|| self.bytes(address, 6))?;
        let rest = code.strip_prefix(&[0xf3, 0x0f, 0x1e, 0xfa]).unwrap_or(code);
        let offset = rest.strip_prefix(&[0xf2]).unwrap_or(rest).strip_prefix(&[0xff, 0x25])?;
        let end = address.checked_add((code.len() - offset.len()) as u64 + 4)?;
        self.imports.get(&target(end, *offset.first_chunk()?))
    }

    /// `address` is the last byte of a call instruction.
    pub fn real_call(&self, address: u64) -> Option<RealCall> {
        let &[first, second, a, b, c, d] = self.bytes(address.checked_sub(5)?, 6)? else {
            return None;
        };
        let called = target(address.checked_add(1)?, [a, b, c, d]);
        let import = match [first, second] {
            [0xff, 0x15] => Some(self.imports.get(&called)?),
            [_, 0xe8] => self.through_stub(called),
            _ => return None,
        };
        match import {
            Some(call) => Some(RealCall { call: call.clone(), address, function: None }),
            None => self.only_tail_call(called),
        }
    }

    /// The jump to a communication library in the function at `start`, if it has exactly one.
    fn only_tail_call(&self, start: u64) -> Option<RealCall> {
        let length = self.symbols.function_length(start).filter(|&it| it <= LONGEST_FUNCTION)?;
        let jump = |(bytes, end): (&[u8], u64)| {
            let (&[first, second], &offset) = bytes.first_chunk().zip(bytes.last_chunk())?;
            let call = match [first, second] {
                [0xff, 0x25] => self.imports.get(&target(end, offset)),
                [_, 0xe9] => self.through_stub(target(end, offset)),
                _ => None,
            };
            Some((call?, end - 1))
        };
        // It starts a byte early, so that a jump which is the whole function fills a window too.
        let windows =
            self.bytes(start.checked_sub(1)?, length + 1)?.windows(6).zip(start.checked_add(5)?..);
        let jumps: Vec<_> = windows.filter_map(jump).collect();
        let [(call, address)] = jumps[..] else { return None };
        Some(RealCall { call: call.clone(), address, function: Some(self.symbols.name(start)) })
    }
}
