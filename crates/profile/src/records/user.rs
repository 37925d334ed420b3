//! What each process has mapped, for unwinding its stacks and naming their frames.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use framehop::{CacheNative, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative};
use linux_perf_event_reader::Regs;

use super::elf::{Bytes, Elf};
use crate::modules::UNKNOWN_MODULE;
use crate::stack_times::{FrameId, StackTimes};

const DEEPEST: usize = 128;

/// The registers that unwinding needs, as perf numbers them.
#[cfg(target_arch = "x86_64")]
pub(crate) const REGISTERS: u64 = 1 << 6 | 1 << 7 | 1 << 8;
#[cfg(target_arch = "aarch64")]
pub(crate) const REGISTERS: u64 = 1 << 29 | 1 << 30 | 1 << 31 | 1 << 32;

/// Returns the instruction pointer, the stack pointer, and the registers as the unwinder takes
/// them.
#[cfg(target_arch = "x86_64")]
fn registers(sampled: &Regs<'_>) -> Option<(u64, u64, UnwindRegsNative)> {
    let (bp, sp, ip) = (sampled.get(6)?, sampled.get(7)?, sampled.get(8)?);
    Some((ip, sp, UnwindRegsNative::new(ip, sp, bp)))
}

#[cfg(target_arch = "aarch64")]
fn registers(sampled: &Regs<'_>) -> Option<(u64, u64, UnwindRegsNative)> {
    let (fp, lr, sp, pc) = (sampled.get(29)?, sampled.get(30)?, sampled.get(31)?, sampled.get(32)?);
    let mask = framehop::aarch64::PtrAuthMask::from_max_known_address(sp);
    Some((pc, sp, UnwindRegsNative::new_with_ptr_auth_mask(mask, lr, sp, fp)))
}

/// A mapped program or library. Its file is opened only once a sample falls in it.
struct Binary {
    number: usize,
    name: String,
    /// Where to look for it. The path through the process's own root comes first, for containers.
    paths: [String; 2],
    elf: OnceCell<Option<Elf>>,
}

impl Binary {
    fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| self.paths.iter().find_map(|path| Elf::open(path))).as_ref()
    }
}

#[derive(Clone)]
struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    binary: Rc<Binary>,
    /// What to add to the file's addresses. It is `None` until the first sample in this mapping,
    /// and `Some(None)` if the file could not be read.
    bias: Option<Option<u64>>,
}

#[derive(Clone, Default)]
struct AddressSpace {
    mappings: BTreeMap<u64, Mapping>,
    unwinder: UnwinderNative<Bytes, MayAllocateDuringUnwind>,
}

impl AddressSpace {
    fn find(&mut self, address: u64) -> Option<&Mapping> {
        let below = self.mappings.range_mut(..=address).next_back();
        let (_, mapping) = below.filter(|(_, it)| it.addresses.contains(&address))?;
        mapping.bias.get_or_insert_with(|| {
            let elf = mapping.binary.elf()?;
            let bias = elf.bias(&mapping.addresses, mapping.offset)?;
            self.unwinder.add_module(elf.unwind_module(mapping.addresses.clone(), bias));
            Some(bias)
        });
        Some(mapping)
    }
}

#[derive(Default)]
pub(super) struct AddressSpaces {
    /// Whether the processes are running on this machine now.
    is_live: bool,
    by_pid: HashMap<i32, AddressSpace>,
    /// The running threads of each process that has had more than one.
    threads: HashMap<i32, HashSet<i32>>,
    binaries: HashMap<(String, u64), Rc<Binary>>,
    frames: HashMap<(usize, Option<u64>), FrameId>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl AddressSpaces {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }

    pub fn mapped(&mut self, pid: i32, addresses: Range<u64>, offset: u64, path: &str, inode: u64) {
        self.adopt(pid);
        let (path, number) = (path.trim_end_matches(" (deleted)"), self.binaries.len());
        let binary = self.binaries.entry((path.to_owned(), inode)).or_insert_with(|| {
            let file = path.rsplit('/').next().unwrap_or(path);
            let name = if matches!(path, "" | "//anon") { "[generated code]" } else { file };
            let in_root =
                if self.is_live { format!("/proc/{pid}/root{path}") } else { String::new() };
            let paths = [in_root, path.to_owned()];
            Rc::new(Binary { number, name: name.to_owned(), paths, elf: OnceCell::new() })
        });
        let space = self.by_pid.entry(pid).or_default();
        for start in Vec::from_iter(space.mappings.range(addresses.clone()).map(|it| *it.0)) {
            space.mappings.remove(&start);
            space.unwinder.remove_module(start);
        }
        let mapping = Mapping { addresses, offset, binary: binary.clone(), bias: None };
        space.mappings.insert(mapping.addresses.start, mapping);
    }

    pub fn forked(&mut self, parent: i32, child: i32) {
        self.adopt(parent);
        let inherited = self.by_pid[&parent].clone();
        self.by_pid.insert(child, inherited);
    }

    pub fn executed(&mut self, pid: i32) {
        self.by_pid.insert(pid, AddressSpace::default());
    }

    pub fn started_thread(&mut self, pid: i32, tid: i32) {
        self.threads.entry(pid).or_insert_with(|| HashSet::from_iter([pid])).insert(tid);
    }

    /// Forgets a process when its last thread ends. Its first thread may end before the others.
    pub fn exited(&mut self, pid: i32, tid: i32) {
        let is_last = match self.threads.get_mut(&pid) {
            Some(threads) => threads.remove(&tid) && threads.is_empty(),
            None => pid == tid,
        };
        if is_last {
            self.by_pid.remove(&pid);
            self.threads.remove(&pid);
        }
    }

    /// Makes sure that `pid` is known. The kernel reports only new mappings, so those of a process
    /// that was already running are read from /proc.
    pub fn adopt(&mut self, pid: i32) {
        if self.by_pid.contains_key(&pid) {
            return;
        }
        self.by_pid.insert(pid, AddressSpace::default());
        let maps = self.is_live.then(|| std::fs::read(format!("/proc/{pid}/maps")).ok()).flatten();
        for line in String::from_utf8_lossy(&maps.unwrap_or_default()).lines() {
            if let Some((addresses, offset, inode, path)) = executable_mapping(line) {
                self.mapped(pid, addresses, offset, path, inode);
            }
        }
    }

    /// Appends the frames of a copied stack, leaf first. It unwinds by `.eh_frame`, because
    /// distributions build without frame pointers.
    pub fn unwind(
        &mut self,
        pid: i32,
        sampled: &Regs<'_>,
        copy: &[u8],
        times: &mut StackTimes,
        stack: &mut Vec<FrameId>,
    ) {
        let Some((ip, sp, mut registers)) = registers(sampled) else { return };
        let mut read = |address: u64| {
            let offset = address.checked_sub(sp).and_then(|offset| usize::try_from(offset).ok());
            let bytes = offset.and_then(|offset| copy.get(offset..)?.first_chunk());
            bytes.map(|bytes| u64::from_ne_bytes(*bytes)).ok_or(())
        };
        let mut address = framehop::FrameAddress::from_instruction_pointer(ip);
        for depth in 0..DEEPEST {
            match self.frame(pid, address.address_for_lookup(), times) {
                Some(frame) => stack.push(frame),
                None if depth == 0 => return stack.push(times.frame(UNKNOWN_MODULE, "", false)),
                None => return,
            }
            let unwinder = &self.by_pid[&pid].unwinder;
            let caller = unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read);
            match caller.ok().flatten().and_then(framehop::FrameAddress::from_return_address) {
                Some(caller) => address = caller,
                None => return,
            }
        }
    }

    /// Returns `None` if nothing is mapped at `address`.
    pub fn frame(&mut self, pid: i32, address: u64, times: &mut StackTimes) -> Option<FrameId> {
        self.adopt(pid);
        let Mapping { binary, bias, .. } = self.by_pid.get_mut(&pid)?.find(address)?;
        let loaded = binary.elf().zip(bias.flatten());
        let start = loaded.and_then(|(elf, bias)| elf.function_start(address.wrapping_sub(bias)));
        Some(*self.frames.entry((binary.number, start)).or_insert_with(|| {
            let name = binary.elf().zip(start).map(|(elf, start)| elf.name(start));
            times.frame(&binary.name, &name.unwrap_or_default(), false)
        }))
    }
}

/// The addresses, offset, inode and path in a line of /proc/PID/maps. The `procfs` crate is not
/// used, because it refuses the whole file if one path is not UTF-8.
fn executable_mapping(line: &str) -> Option<(Range<u64>, u64, u64, &str)> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut words = line.splitn(6, ' ');
    let ((start, end), rights) = (words.next()?.split_once('-')?, words.next()?);
    let (offset, inode) = (hex(words.next()?)?, words.nth(1)?.parse().ok()?);
    let path = words.next().unwrap_or_default().trim();
    rights.contains('x').then_some((hex(start)?..hex(end)?, offset, inode, path))
}
