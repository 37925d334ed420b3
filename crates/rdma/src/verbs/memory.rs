//! Memory that a device may read and write.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::device::ProtectionDomain;
use crate::ffi::created;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Owns the pages of a buffer. Others share it only to keep the pages mapped.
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

/// Zeroed host memory in pages of its own, so that the other end can reach only what we put there.
///
/// A device changes these bytes without the compiler's knowledge. They are therefore copied in and
/// out, and never borrowed. A method panics if it is given bytes outside the buffer.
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
    /// Maps `len` bytes in ordinary pages.
    pub fn new(len: usize) -> Result<Self, Fault> {
        Self::map(len.max(1), MapFlags::empty())
    }

    /// Maps at least `len` bytes in pages of 2 MiB, which the administrator must have reserved.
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

    /// Reads one byte from memory on every call, for a loop that waits for a device to write it.
    #[inline]
    pub fn byte(&self, offset: usize) -> u8 {
        // SAFETY: `at` checked the range.
        unsafe { self.at(&(offset..offset + 1)).read_volatile() }
    }

    /// The address at which `range` starts.
    #[inline]
    pub(crate) fn at(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "outside the buffer");
        self.start.as_ptr().wrapping_add(range.start)
    }

    /// Copies `bytes` into the buffer at `offset`.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let target = self.at(&(offset..offset + bytes.len()));
        // SAFETY: `at` checked the range, and no slice can point into the mapping.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) }
    }

    /// Fills `bytes` from the buffer at `offset`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let source = self.at(&(offset..offset + bytes.len()));
        // SAFETY: as in `write`.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) }
    }
}

/// What the other end may do with our memory. Our own device may always read and write it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryAccess {
    /// The other end has no access.
    Local,
    /// It may write with RDMA.
    RemoteWrite,
    /// It may read with RDMA.
    RemoteRead,
    /// It may do atomic operations.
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

/// A registered [`HostBuffer`]. It is safe to drop it while a request is posted: the request then
/// fails.
pub struct MemoryRegion {
    raw: NonNull<ibv_mr>,
    buffer: HostBuffer,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for MemoryRegion {}

impl MemoryRegion {
    /// Registers the whole buffer. Its pages are pinned, and count against the limit on locked
    /// memory.
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        buffer: HostBuffer,
        access: MemoryAccess,
    ) -> Result<Self, Fault> {
        let raw = Self::register(domain, &buffer, access.flags())?;
        Ok(Self { raw, buffer, domain: domain.clone() })
    }

    /// Like [`Self::new`], but lets PCIe reorder writes where the driver allows that. Some hosts
    /// cannot fill a fast link without it. Only a completion then shows that a whole message has
    /// arrived.
    pub fn unordered(
        domain: &Arc<ProtectionDomain>,
        buffer: HostBuffer,
        access: MemoryAccess,
    ) -> Result<Self, Fault> {
        match Self::register(domain, &buffer, access.flags() | IBV_ACCESS_RELAXED_ORDERING) {
            Ok(raw) => Ok(Self { raw, buffer, domain: domain.clone() }),
            Err(fault) => {
                log::debug!("registering again without relaxed ordering: {fault}");
                Self::new(domain, buffer, access)
            }
        }
    }

    fn register(
        domain: &ProtectionDomain,
        buffer: &HostBuffer,
        flags: u32,
    ) -> Result<NonNull<ibv_mr>, Fault> {
        let (verbs, start) = (domain.device.verbs, buffer.start.as_ptr().cast());
        let (pd, flags) = (domain.raw.as_ptr(), flags.cast_signed());
        // SAFETY: both callers keep the buffer mapped until the region is deregistered.
        created("ibv_reg_mr", unsafe { verbs.ibv_reg_mr(pd, start, buffer.len, flags) })
    }

    /// The address and key with which the other end reaches the region's first byte.
    pub fn remote(&self) -> RemoteAddress {
        // SAFETY: the registration is live.
        let key = unsafe { (*self.raw.as_ptr()).rkey };
        RemoteAddress { address: self.buffer.start.as_ptr() as u64, key }
    }

    /// The memory, for the CPU to write.
    #[inline]
    pub fn buffer_mut(&mut self) -> &mut HostBuffer {
        &mut self.buffer
    }

    /// The memory, for the CPU to read.
    #[inline]
    pub fn buffer(&self) -> &HostBuffer {
        &self.buffer
    }

    /// The bytes in `range`, for a work request. Panics if they are not all inside the region.
    #[inline]
    pub fn segment(&self, range: Range<usize>) -> MemorySegment<'_> {
        let raw = ibv_sge {
            addr: self.buffer.at(&range) as u64,
            length: range.len().try_into().expect("a message is under 4 GiB"),
            // SAFETY: the registration is live.
            lkey: unsafe { (*self.raw.as_ptr()).lkey },
        };
        MemorySegment { raw, host_pages: Some(&self.buffer.mapping) }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        // SAFETY: we own the registration.
        unsafe { self.domain.device.verbs.ibv_dereg_mr(self.raw.as_ptr()) };
    }
}

/// The local bytes that a work request sends or fills: one scatter/gather entry.
#[derive(Clone, Copy)]
pub struct MemorySegment<'a> {
    pub(super) raw: ibv_sge,
    /// The pages, if the CPU can read them. Other segments are never sent inline.
    pub(super) host_pages: Option<&'a Arc<Mapping>>,
}

impl MemorySegment<'_> {
    /// A segment that has a length but names no memory, for a simulated device. A real device
    /// fails a request that uses it.
    pub fn unregistered(bytes: u32) -> Self {
        Self { raw: ibv_sge { length: bytes, ..Default::default() }, host_pages: None }
    }

    /// The segment's length.
    pub fn bytes(&self) -> u32 {
        self.raw.length
    }
}

/// A place in the other end's registered memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct RemoteAddress {
    /// The virtual address in the other end's process.
    pub address: u64,
    /// The `rkey` of the region that holds it.
    pub key: u32,
}
