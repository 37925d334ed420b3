//! Memory that a device may read and write.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::{ProtectionDomain, RemoteAddress};
use crate::ffi::created;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Owns the pages. It is shared only to keep them mapped.
pub(super) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the pages belong to no thread, and this type never touches them.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we own the pages, and a region gives up its registration first.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Zeroed pages of their own, so that a peer can reach nothing but what we put there.
///
/// A device changes them behind the compiler's back, so they are only ever copied in and out.
pub struct HostBuffer {
    start: NonNull<u8>,
    len: usize,
    mapping: Arc<Mapping>,
}

// SAFETY: the mapping belongs to no thread, and no reference into it is ever made.
unsafe impl Send for HostBuffer {}
// SAFETY: as above; writing needs `&mut`.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    pub fn new(len: usize) -> Result<Self, Fault> {
        Self::map(len.max(1), MapFlags::empty())
    }

    pub fn in_huge_pages(len: usize) -> Result<Self, Fault> {
        let len = len.max(1).next_multiple_of(HUGE_PAGE_BYTES);
        Self::map(len, MapFlags::HUGETLB | MapFlags::HUGE_2MB).map_err(|_| {
            let (pages, host) = (len / HUGE_PAGE_BYTES, rustix::system::uname());
            Fault::unsupported(format!(
                "--huge-pages needs {pages} more free pages of 2 MiB on {}: raise sysctl vm.nr_hugepages",
                host.nodename().to_string_lossy(),
            ))
        })
    }

    fn map(len: usize, flags: MapFlags) -> Result<Self, Fault> {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, flags | MapFlags::PRIVATE);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, rights, flags) };
        let start = created("mmap", start.map_err(|errno| Fault::call("mmap", errno))?.cast())?;
        Ok(Self { start, len, mapping: Arc::new(Mapping { start, len }) })
    }

    pub(super) fn mapping(&self) -> Arc<Mapping> {
        self.mapping.clone()
    }

    /// Read afresh each time, for a loop that waits for a device to write it.
    #[inline]
    pub fn byte(&self, offset: usize) -> u8 {
        // SAFETY: `at` checked the range.
        unsafe { self.at(&(offset..offset + 1)).read_volatile() }
    }

    /// The address of `range`, which must lie inside.
    #[inline]
    pub(crate) fn at(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "outside the buffer");
        self.start.as_ptr().wrapping_add(range.start)
    }

    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let target = self.at(&(offset..offset + bytes.len()));
        // SAFETY: `at` checked the range, and no slice can point into the mapping.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let source = self.at(&(offset..offset + bytes.len()));
        // SAFETY: as in `write`.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// What the other end may do, on top of our own device's right to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryAccess {
    Local,
    RemoteWrite,
    RemoteRead,
    RemoteAtomic,
}

impl MemoryAccess {
    pub(super) fn flags(self) -> u32 {
        let remote = match self {
            Self::Local => 0,
            Self::RemoteWrite => IBV_ACCESS_REMOTE_WRITE,
            Self::RemoteRead => IBV_ACCESS_REMOTE_READ,
            Self::RemoteAtomic => IBV_ACCESS_REMOTE_ATOMIC,
        };
        IBV_ACCESS_LOCAL_WRITE | remote
    }
}

/// A registered buffer. Dropping it under a posted request is safe: the request then fails.
pub struct MemoryRegion {
    raw: NonNull<ibv_mr>,
    buffer: HostBuffer,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for MemoryRegion {}

impl MemoryRegion {
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        buffer: HostBuffer,
        access: MemoryAccess,
    ) -> Result<Self, Fault> {
        let raw = Self::register(domain, &buffer, access.flags())?;
        Ok(Self { raw, buffer, domain: domain.clone() })
    }

    /// Lets PCIe reorder writes where the stack allows it, without which some hosts cannot fill a
    /// fast link. Only a completion then tells that a message has landed.
    pub fn unordered(
        domain: &Arc<ProtectionDomain>,
        buffer: HostBuffer,
        access: MemoryAccess,
    ) -> Result<Self, Fault> {
        match Self::register(domain, &buffer, access.flags() | IBV_ACCESS_RELAXED_ORDERING) {
            Ok(raw) => Ok(Self { raw, buffer, domain: domain.clone() }),
            Err(_) => Self::new(domain, buffer, access),
        }
    }

    fn register(
        domain: &ProtectionDomain,
        buffer: &HostBuffer,
        flags: u32,
    ) -> Result<NonNull<ibv_mr>, Fault> {
        let (verbs, start) = (domain.device.verbs, buffer.start.as_ptr().cast());
        // SAFETY: both callers keep the buffer mapped until the region is deregistered.
        let raw = unsafe {
            verbs.ibv_reg_mr(domain.raw.as_ptr(), start, buffer.len, flags.cast_signed())
        };
        created("ibv_reg_mr", raw)
    }

    /// How the other end names its start.
    pub fn remote(&self) -> RemoteAddress {
        // SAFETY: the registration is live.
        let key = unsafe { (*self.raw.as_ptr()).rkey };
        RemoteAddress { address: self.buffer.start.as_ptr() as u64, key }
    }

    #[inline]
    pub fn buffer_mut(&mut self) -> &mut HostBuffer {
        &mut self.buffer
    }

    #[inline]
    pub fn buffer(&self) -> &HostBuffer {
        &self.buffer
    }

    #[inline]
    pub(super) fn segment(&self, range: &Range<usize>) -> ibv_sge {
        ibv_sge {
            addr: self.buffer.at(range) as u64,
            length: range.len().try_into().expect("a message is under 4 GiB"),
            // SAFETY: the registration is live.
            lkey: unsafe { (*self.raw.as_ptr()).lkey },
        }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // SAFETY: we own the registration.
        unsafe { self.domain.device.verbs.ibv_dereg_mr(self.raw.as_ptr()) };
    }
}
