//! The kinds of memory that messages are sent from and received into.

use std::ops::Range;
use std::sync::Arc;

use model::Fault;
use model::transfer::{Kind, TransferPlan};
use rdma::verbs::{
    HostBuffer, MemoryAccess, MemoryRegion, MemorySegment, ProtectionDomain, RemoteAddress,
};

/// One thread's registered buffer. The transport reads and writes its bytes only through this trait.
///
/// Offsets count from the start of the buffer. A method may panic if it is given bytes outside it.
pub(in crate::transfer) trait Memory: Sized + Send + 'static {
    /// Whether the CPU can read and write this memory directly. If it cannot, no message is sent
    /// inline, and a plan that needs [`Self::poll_byte`] is refused.
    const CPU_CAN_ACCESS: bool;

    /// Allocates at least `bytes` of zeroed memory as the plan asks, and registers it. The other end
    /// gets only `access`. The memory is then used on another thread, and dropped on a third.
    fn register(
        domain: &Arc<ProtectionDomain>,
        bytes: usize,
        access: MemoryAccess,
        plan: &TransferPlan,
    ) -> Result<Self, Fault>;

    /// The address and key with which the other end reaches offset 0.
    fn remote(&self) -> RemoteAddress;

    /// Names `range` for a work request. It runs in timed loops, and must not touch the bytes.
    fn segment(&self, range: Range<usize>) -> MemorySegment<'_>;

    /// Copies `bytes` to `offset`. A request that is posted after this returns must see them.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Fault>;

    /// Fills `bytes` from `offset`. It must see all the data whose completion has been polled.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Fault>;

    /// Reads one byte afresh, for a timed loop that waits for the device to write it. It is called
    /// only if [`Self::CPU_CAN_ACCESS`], and only in latency tests. There the device's writes must
    /// become visible in order.
    fn poll_byte(&self, offset: usize) -> u8;
}

/// The host's own memory, in ordinary or huge pages.
pub(in crate::transfer) struct HostMemory(MemoryRegion);

impl Memory for HostMemory {
    const CPU_CAN_ACCESS: bool = true;

    fn register(
        domain: &Arc<ProtectionDomain>,
        bytes: usize,
        access: MemoryAccess,
        plan: &TransferPlan,
    ) -> Result<Self, Fault> {
        let allocate = if plan.huge_pages { HostBuffer::in_huge_pages } else { HostBuffer::new };
        // The order of the device's writes matters only if we look at the data.
        let is_never_read = plan.kind == Kind::Bandwidth && !plan.verify;
        let register = if is_never_read { MemoryRegion::unordered } else { MemoryRegion::new };
        register(domain, allocate(bytes)?, access).map(Self)
    }

    fn remote(&self) -> RemoteAddress {
        self.0.remote()
    }

    #[inline]
    fn segment(&self, range: Range<usize>) -> MemorySegment<'_> {
        self.0.segment(range)
    }

    #[inline]
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.0.buffer_mut().write(offset, bytes);
        Ok(())
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Fault> {
        self.0.buffer().read(offset, bytes);
        Ok(())
    }

    #[inline]
    fn poll_byte(&self, offset: usize) -> u8 {
        self.0.buffer().byte(offset)
    }
}
