//! Perf events, and the rings that the kernel writes their records to.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use linux_perf_event_reader::{Endianness, PerfEventAttr, RecordParseInfo};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::*;
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::records::{REGISTERS, SampleStream};
use crate::stack_times::SampleScope;

/// How much of the user stack a sample copies. It reaches from a leaf in libc to the calling
/// library.
const STACK_BYTES: u32 = 8192;
/// A context switch copies less, because a thread may sleep a hundred thousand times a second.
const SWITCH_STACK_BYTES: u32 = 2048;

/// In place of a thread's id: all threads on one CPU.
pub(super) const ANY_THREAD: i32 = -1;
/// In place of a CPU's number: one thread, wherever it runs.
pub(super) const ANY_CPU: i32 = -1;

/// The settings of an event, which can be opened for many threads and CPUs.
#[derive(Clone, Copy)]
pub(super) struct PerfEvent(perf_event_attr);

impl PerfEvent {
    fn stopped_software_event() -> perf_event_attr {
        let (size, type_) = (size_of::<perf_event_attr>() as u32, PERF_TYPE_SOFTWARE);
        let mut attr = perf_event_attr { size, type_, ..Default::default() };
        attr.set_disabled(1);
        attr.set_exclude_hv(1);
        attr
    }

    /// An event that takes no samples. It wakes its reader for each thread or process that starts.
    pub fn of_new_threads() -> Self {
        let mut attr = Self::stopped_software_event();
        attr.config = PERF_COUNT_SW_DUMMY.into();
        attr.set_exclude_kernel(1);
        attr.set_task(1);
        Self(attr).waking_at(1)
    }

    pub fn new(stream: SampleStream, sees_kernel: bool) -> Self {
        let mut attr = Self::stopped_software_event();
        // We sample a clock and not cycles. Virtual machines often have no cycle counter, and with
        // a clock each sample stands for a known time.
        let (config, period, scope) = match stream {
            SampleStream::Cpu { scope, ns } => (PERF_COUNT_SW_CPU_CLOCK, ns, scope),
            SampleStream::Switches { every } => {
                (PERF_COUNT_SW_CONTEXT_SWITCHES, every, SampleScope::Program)
            }
        };
        let stack_bytes = if matches!(stream, SampleStream::Switches { .. }) {
            SWITCH_STACK_BYTES
        } else {
            STACK_BYTES
        };
        let stack_bytes = if scope == SampleScope::Machine { 0 } else { stack_bytes };
        let follows_program = matches!(scope, SampleScope::Program | SampleScope::ProgramAlone);
        (attr.config, attr.sample_period) = (config.into(), period);
        let origin = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
        attr.sample_type = u64::from(origin | PERF_SAMPLE_IP | PERF_SAMPLE_CALLCHAIN);
        if stack_bytes > 0 {
            attr.sample_type |= u64::from(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
            (attr.sample_regs_user, attr.sample_stack_user) = (REGISTERS, stack_bytes);
        }
        attr.set_exclude_callchain_user(1);
        attr.set_exclude_user((scope == SampleScope::Machine).into());
        attr.set_exclude_kernel((!sees_kernel).into());
        attr.set_exclude_callchain_kernel((!sees_kernel).into());
        attr.set_sample_id_all(1);
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        if stack_bytes == STACK_BYTES {
            attr.set_mmap(1);
            attr.set_mmap2(1);
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_task(1);
            attr.set_context_switch(follows_program.into());
        }
        Self(attr)
    }

    /// The thread's descendants get the event too. With `awaits_exec`, it starts when one of them
    /// executes a program.
    pub fn inherited(mut self, awaits_exec: bool) -> Self {
        self.0.set_inherit(1);
        self.0.set_enable_on_exec(awaits_exec.into());
        self
    }

    /// The reader is woken when its ring holds this much.
    pub fn waking_at(mut self, bytes: usize) -> Self {
        self.0.set_watermark(1);
        self.0.wakeup_watermark = bytes as u32;
        self
    }

    pub fn layout(&self) -> RecordParseInfo {
        // SAFETY: the structure is plain data with no padding.
        let bytes = unsafe {
            std::slice::from_raw_parts((&raw const self.0).cast::<u8>(), size_of_val(&self.0))
        };
        let (attr, _) =
            PerfEventAttr::parse::<_, byteorder::NativeEndian>(bytes).expect("our own attributes");
        RecordParseInfo::new(&attr, Endianness::NATIVE)
    }

    pub fn open(mut self, tid: i32, cpu: i32) -> io::Result<OpenEvent> {
        // SAFETY: the attributes are initialised, and say their own size.
        let fd = unsafe { perf_event_open(&mut self.0, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC.into()) };
        checked(fd)?;
        // SAFETY: it is a new descriptor that nothing else owns.
        let owned = unsafe { OwnedFd::from_raw_fd(fd) };
        let mut opened = OpenEvent { fd: owned, id: 0, awaits_exec: self.0.enable_on_exec() == 1 };
        // SAFETY: the descriptor is open and `id` is writable.
        checked(unsafe { ioctls::ID(fd, &mut opened.id) })?;
        Ok(opened)
    }
}

fn checked(returned: i32) -> io::Result<()> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(super) struct OpenEvent {
    pub fd: OwnedFd,
    /// The event's records carry this id, and so do those of the threads that inherit the event.
    pub id: u64,
    pub awaits_exec: bool,
}

impl OpenEvent {
    pub fn write_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open.
        checked(unsafe { ioctls::SET_OUTPUT(self.fd.as_raw_fd(), owner.fd.as_raw_fd()) })
    }

    pub fn start(&self) {
        // SAFETY: the descriptor is open.
        unsafe { ioctls::ENABLE(self.fd.as_raw_fd(), 0) };
    }

    pub fn stop(&self) {
        // SAFETY: the descriptor is open.
        unsafe { ioctls::DISABLE(self.fd.as_raw_fd(), 0) };
    }
}

/// One record from a ring, not yet parsed.
pub(super) struct RingRecord<'a> {
    pub kind: u32,
    pub misc: u16,
    /// All of it, with its header.
    pub bytes: &'a [u8],
}

impl<'a> RingRecord<'a> {
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[8..]
    }
}

/// Splits the bytes from a ring into records.
pub(super) fn split_records(mut rest: &[u8]) -> impl Iterator<Item = RingRecord<'_>> {
    std::iter::from_fn(move || {
        let &[a, b, c, d, e, f, g, h] = rest.first_chunk()?;
        let (bytes, after) =
            rest.split_at_checked(usize::from(u16::from_ne_bytes([g, h])).max(8))?;
        rest = after;
        Some(RingRecord {
            kind: u32::from_ne_bytes([a, b, c, d]),
            misc: u16::from_ne_bytes([e, f]),
            bytes,
        })
    })
}

pub(super) struct Ring {
    memory: MmapRaw,
    bytes: usize,
}

impl Ring {
    /// `bytes` is a power of two.
    pub fn map(event: &OpenEvent, bytes: usize) -> io::Result<Self> {
        let memory =
            MmapOptions::new().len(rustix::param::page_size() + bytes).map_raw(&event.fd)?;
        Ok(Self { memory, bytes })
    }

    /// Moves all whole records to the end of `records`.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        let page = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page is that structure, and the ring follows it. The kernel does not
        // write between the tail and the head until the tail has moved.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*page).data_head);
            let tail = AtomicU64::from_ptr(&raw mut (*page).data_tail);
            let (end, start) = (head.load(Acquire), tail.load(Acquire));
            let ring = self.memory.as_ptr().add(self.memory.len() - self.bytes);
            let (offset, length) =
                (start as usize % self.bytes, ((end - start) as usize).min(self.bytes));
            let until_wrap = length.min(self.bytes - offset);
            records.extend_from_slice(std::slice::from_raw_parts(ring.add(offset), until_wrap));
            records.extend_from_slice(std::slice::from_raw_parts(ring, length - until_wrap));
            tail.store(end, Release);
        }
    }
}
