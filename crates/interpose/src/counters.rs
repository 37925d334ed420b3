//! The counts, in a file that every process of the program maps. They survive a crash, and nothing
//! has to be written at exit. A file of zeros has counted nothing.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU64};

/// The environment variable that names the file.
pub const VARIABLE: &CStr = c"RDMALENS_LEDGER";
/// The most threads that can get counters of their own. Any more share the first's, and may lose counts.
pub const MOST_THREADS: usize = 1024;
/// How many empty polls in a row are timed together.
pub const SPIN_POLLS: u64 = 16;
/// How many queue pairs a thread counts apart. Those whose numbers differ by a multiple of this
/// share their counts.
pub const SEND_QUEUES: usize = 32;
/// The size of a thread's hash tables of completion queues.
pub const COMPLETION_QUEUES: usize = 16;

/// A number that one thread writes. It is updated without an atomic instruction, because that alone
/// would cost more than a post.
#[repr(transparent)]
#[derive(Default)]
pub struct Count(pub AtomicU64);

impl Count {
    /// Any thread or process may read it.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Only the thread that owns the count may call this.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Only the thread that owns the count may call this. It wraps, so adding `u64::MAX` subtracts
    /// one.
    #[inline]
    pub fn add(&self, more: u64) {
        self.set(self.get().wrapping_add(more));
    }
}

macro_rules! calls {
    ($($variant:ident = $name:literal,)+) => {
        /// The calls that are counted. It indexes [`CALL_NAMES`] and [`ThreadCounters::timings`].
        #[derive(Clone, Copy, PartialEq)]
        #[allow(missing_docs, reason = "`CALL_NAMES` names each")]
        pub enum HookedCall { $($variant,)+ }

        /// The name of each [`HookedCall`] in a result.
        pub const CALL_NAMES: &[&str] = &[$($name),+];
    };
}

calls! {
    PostSend = "ibv_post_send",
    WrComplete = "ibv_wr_complete",
    PostRecv = "ibv_post_recv",
    PostSrqRecv = "ibv_post_srq_recv",
    Poll = "ibv_poll_cq",
    EmptyPoll = "ibv_poll_cq (empty)",
    StartPoll = "ibv_start_poll",
    EmptyStartPoll = "ibv_start_poll (empty)",
    Notify = "ibv_req_notify_cq",
    GetCqEvent = "ibv_get_cq_event",
    GetDeviceList = "ibv_get_device_list",
    OpenDevice = "ibv_open_device",
    CloseDevice = "ibv_close_device",
    AllocPd = "ibv_alloc_pd",
    RegMr = "ibv_reg_mr",
    DeregMr = "ibv_dereg_mr",
    CreateCq = "ibv_create_cq",
    DestroyCq = "ibv_destroy_cq",
    CreateQp = "ibv_create_qp",
    ModifyQp = "ibv_modify_qp",
    DestroyQp = "ibv_destroy_qp",
    CreateSrq = "ibv_create_srq",
    CreateAh = "ibv_create_ah",
    DestroyAh = "ibv_destroy_ah",
    CreateId = "rdma_create_id",
    DestroyId = "rdma_destroy_id",
    ResolveAddr = "rdma_resolve_addr",
    ResolveRoute = "rdma_resolve_route",
    Connect = "rdma_connect",
    Accept = "rdma_accept",
    Disconnect = "rdma_disconnect",
    GetCmEvent = "rdma_get_cm_event",
    DvOpenDevice = "mlx5dv_open_device",
    DvCreateCq = "mlx5dv_create_cq",
    DvCreateQp = "mlx5dv_create_qp",
    DvRegDmabufMr = "mlx5dv_reg_dmabuf_mr",
    DvCreateMkey = "mlx5dv_create_mkey",
    DvDestroyMkey = "mlx5dv_destroy_mkey",
    DevxUmemReg = "mlx5dv_devx_umem_reg",
    DevxUmemDereg = "mlx5dv_devx_umem_dereg",
    DevxObjCreate = "mlx5dv_devx_obj_create",
    DevxObjModify = "mlx5dv_devx_obj_modify",
    DevxObjDestroy = "mlx5dv_devx_obj_destroy",
    DevxGeneralCmd = "mlx5dv_devx_general_cmd",
}

/// The kinds of send request. It indexes [`ThreadCounters::by_operation`].
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "`model::profile::PostedOperation` describes each")]
pub enum RequestKind {
    Send,
    Write,
    Read,
    Atomic,
    Other,
}

/// The count and the time of one kind of call.
#[repr(C)]
pub struct Timing {
    /// All calls, timed or not.
    pub calls: Count,
    /// The calls that were timed.
    pub timed: Count,
    /// How many calls the timed ones stand for.
    pub weight: Count,
    /// The sum of each timed call's time multiplied by its weight. Each includes one reading of the
    /// clock.
    pub ns: Count,
}

/// The completions that had one error status.
#[repr(C)]
pub struct StatusCount {
    /// How many the thread polled.
    pub count: Count,
    /// The vendor error of the first.
    pub vendor_err: Count,
    /// The queue pair of the first, or 0 if it is not known.
    pub qpn: Count,
}

/// What one thread has posted to a queue pair's send queue, and polled from it.
#[repr(C)]
pub struct SendQueue {
    /// Stands for the queue pair that was last posted to. The next four fields describe that one.
    pub identity: Count,
    /// Its number.
    pub qpn: Count,
    /// The address of its device context.
    pub context: Count,
    /// The address of the completion queue of its sends.
    pub cq: Count,
    /// The address of that queue's completion channel, or 0.
    pub channel: Count,
    /// 1 if that queue pair took this place while another still had requests in flight.
    pub is_shared: Count,
    /// How often requests may have been discarded, as by destroying the queue pair.
    pub resets: Count,
    /// `IBV_SEND_SIGNALED` if every request is signalled whatever its flags say, and otherwise 0.
    pub implied_flags: Count,
    /// Requests that will have a completion.
    pub signalled: Count,
    /// Successful completions of requests.
    pub completed: Count,
    /// Completions with an error. Those do not say whether they are of a send or a receive.
    pub failed: Count,
}

/// A device context in which a queue pair was created.
#[repr(C)]
pub struct DeviceName {
    /// The process. It is 0 if the entry is free.
    pub pid: Count,
    /// The address of the context in that process.
    pub context: Count,
    /// Ended by a NUL.
    pub name: [AtomicU8; 64],
}

/// The counts of one thread. It is aligned so that no two threads write to one cache line.
#[repr(C, align(128))]
pub struct ThreadCounters {
    /// How many data-path calls pass before the next is timed.
    pub countdown: Count,
    /// The [`RequestKind`] of the last request. `ibv_wr_*` gives a request's data in a later call.
    pub operation: Count,
    /// Requests whose data was sent inline.
    pub inlined: Count,

    /// How many empty polls are left in the run of them that is being timed.
    pub spin_left: Count,
    /// When that run began.
    pub spin_start_ns: Count,
    /// Timed runs in which the program did nothing else between its polls.
    pub tight_spins: Count,
    /// The time of those runs.
    pub tight_spin_ns: Count,
    /// Timed runs that were so slow that the program did other work between its polls.
    pub loose_spins: Count,
    /// The signalled requests in flight after each timed post, multiplied by its weight and added
    /// up.
    pub in_flight_sum: Count,
    /// The sum of those weights.
    pub in_flight_weight: Count,
    /// Requests of each [`RequestKind`].
    pub by_operation: [Count; 5],
    /// Requests by the number of bits in their length.
    pub by_size: [Count; 33],
    /// The lengths of those requests, added up for each [`RequestKind`].
    pub bytes_by_size: [[Count; 5]; 33],
    /// One for each [`HookedCall`].
    pub timings: [Timing; CALL_NAMES.len()],
    /// Indexed by the completion's status.
    pub failures: [StatusCount; 24],
    /// The sizes of all registrations, added up.
    pub registered_bytes: Count,
    /// Registrations of a range that had been registered before.
    pub repeated_registrations: Count,
    /// Regions that were registered after another had been deregistered.
    pub remade_regions: Count,
    /// Queue pairs that were created after another had been destroyed.
    pub remade_queue_pairs: Count,
    /// The exported call that is running, plus one, or 0. One such call may be made of another, and
    /// must count once.
    pub inside: Count,
    /// The first argument of the exported call that was made last.
    pub first_argument: Count,
    /// The thread's process.
    pub pid: Count,
    /// The thread's id in the kernel.
    pub tid: Count,
    /// The addresses of completion queues that were polled and found empty. The profiler clears
    /// each entry when it has read it.
    pub found_empty: [Count; COMPLETION_QUEUES],
    /// The addresses of completion queues whose next completion was to give an event.
    pub armed: [Count; COMPLETION_QUEUES],
    /// Indexed by the queue pair's number. The last is for completions that do not give the number.
    pub send_queues: [SendQueue; SEND_QUEUES + 1],
}

impl ThreadCounters {
    /// The sum of one count over all send queues.
    pub fn of_send_queues(&self, count: impl Fn(&SendQueue) -> &Count) -> u64 {
        self.send_queues.iter().fold(0, |sum, queue| sum.wrapping_add(count(queue).get()))
    }

    /// The counts for the queue pair with this number, if the number is known.
    #[inline(always)]
    pub fn send_queue(&self, qpn: Option<u32>) -> &SendQueue {
        &self.send_queues[qpn.map_or(SEND_QUEUES, |qpn| qpn as usize % SEND_QUEUES)]
    }
}

/// The layout of the file.
#[repr(C)]
pub struct SharedCounters {
    /// How many of `threads` lie beyond the end of the file, and must not be touched.
    pub threads_left_out: Count,
    /// How many threads have asked for counters. It can exceed [`Self::room`].
    pub threads_taken: Count,
    /// When a request was first posted or a completion first polled, which ends start-up. 0 until
    /// then.
    pub first_post_ns: Count,
    /// The last path MTU that `ibv_modify_qp` set.
    pub path_mtu_bytes: Count,
    /// How much inline data the last queue pair that was created allows.
    pub max_inline_bytes: Count,
    /// That queue pair's `enum ibv_qp_type`.
    pub qp_type: Count,
    /// Bit 1 is set if some queue pair has `sq_sig_all`, and bit 0 if some does not.
    pub signalling: Count,
    /// The name of that queue pair's device, ended by a NUL.
    pub device: [AtomicU8; 64],
    /// Taken in turn, across all processes of the program.
    pub devices: [DeviceName; 128],
    /// Threads take these in turn, across all processes of the program.
    pub threads: [ThreadCounters; MOST_THREADS],
}

impl SharedCounters {
    /// How many of `threads` the file holds.
    pub fn room(&self) -> usize {
        MOST_THREADS.saturating_sub(self.threads_left_out.get() as usize)
    }
}
