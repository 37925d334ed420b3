//! The names in a profile that rules depend on.
//!
//! A saved result holds them as text, because a later release or a user's layer map may add more.
//! The methods of the profile's types turn that text into these enums, so that no rule compares text.

named_enum! {
    /// The three kinds of time. The first two add up to the time of the program's threads.
    pub enum Time {
        /// A thread of the program was running.
        Cpu,
        /// A thread of the program was blocked, or was ready and had no CPU.
        Wait,
        /// A kernel worker or an interrupt did RDMA work, which belongs to no program.
        Outside,
    }
}

named_enum! {
    /// The layers of the RDMA stack, from the top down.
    pub enum Layer {
        /// The program, and the libraries that have nothing to do with RDMA.
        Application,
        /// Communication libraries such as MPI, UCX, libfabric and NCCL.
        Middleware,
        /// The connection manager's library in user space.
        Librdmacm,
        /// The verbs library, without its providers.
        Libibverbs,
        /// An adapter's driver in user space, such as libmlx5.
        Provider,
        /// The kernel's entry points for RDMA system calls.
        Uverbs,
        /// The kernel's connection managers: rdma_cm, ib_cm and iw_cm.
        ConnectionManager,
        /// The kernel's ib_core.
        Core,
        /// An adapter's driver in the kernel.
        Driver,
        /// The kernel's own users of RDMA, such as IPoIB, NFS and NVMe.
        UpperProtocol,
        /// TCP/IP and Ethernet drivers.
        Network,
        /// Kernel code that no RDMA or network code called.
        OtherKernel,
        /// Time that has no stack, or a stack whose addresses lie in no known module.
        Unknown,
        /// What rdmalens itself cost the program. No finding counts it.
        Profiler,
    }
}

impl Layer {
    /// The layer that has exactly this name, if this release knows it.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|layer| layer.name() == name)
    }

    /// Whether it is a part of the RDMA stack, from the middleware down to the drivers.
    pub fn is_rdma(self) -> bool {
        (Self::Middleware..=Self::UpperProtocol).contains(&self)
    }

    /// A key that sorts names from the top of the stack down, with those that we do not know last.
    pub fn order(name: &str) -> usize {
        Self::named(name).map_or(Self::ALL.len(), |layer| layer as usize)
    }
}

/// Why a layer took time. The layer map names many more reasons, which no rule depends on.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Reason {
    /// Asleep on a completion channel.
    #[strum(serialize = "a completion")]
    Completion,
    /// Asleep until an rdma_cm event comes.
    #[strum(serialize = "the connection manager")]
    ConnectionManager,
    /// Asleep until the adapter's firmware answers.
    #[strum(serialize = "a firmware command")]
    Firmware,
    /// Asleep in a call that does not show which file it waits for.
    #[strum(serialize = "poll or epoll")]
    Poll,
    /// Ready to run, while another thread has the CPU.
    #[strum(serialize = "a CPU")]
    Cpu,
    /// Held up by an interrupt.
    #[strum(serialize = "interrupts on its CPU")]
    Interrupts,
    /// The stack is missing, or has no names.
    #[strum(serialize = "not known")]
    NotKnown,
    /// Running in the layer itself, and in nothing that the map names.
    #[strum(serialize = "its own code")]
    OwnCode,
    /// Asleep for a set time.
    #[strum(serialize = "a timer")]
    Timer,
    /// Asleep until a disk or a file server answers.
    #[strum(serialize = "a file")]
    File,
    /// A communication library is polling, and finds nothing to do.
    #[strum(serialize = "bare progress")]
    BareProgress,
    /// A communication library is moving bytes from one buffer to another.
    #[strum(serialize = "copying")]
    Copying,
    /// A communication library is looking for the receive that fits a message.
    #[strum(serialize = "matching")]
    Matching,
    /// Taking or releasing a lock.
    #[strum(serialize = "locks")]
    Locks,
    /// In the scheduler, or giving up the CPU.
    #[strum(serialize = "scheduling")]
    Scheduling,
    /// Reading the time.
    #[strum(serialize = "reading the clock")]
    Clock,
    /// Entering or leaving the kernel.
    #[strum(serialize = "system call entry")]
    SystemCallEntry,
    /// Spinning or asleep until a GPU has finished.
    #[strum(serialize = "the GPU")]
    Gpu,
    /// Running in our preloaded library.
    #[strum(serialize = "counting calls")]
    CountingCalls,
    /// Ready to run, while our own threads have the CPU.
    #[strum(serialize = "the reading of samples")]
    ReadingSamples,
    /// Asleep with no work to do, as in `pthread_join`. Such waits are left out of a profile.
    #[strum(serialize = "idle")]
    Idle,
}

impl Reason {
    /// The spelling in the layer map and in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Work that is recognised by a function anywhere in the stack.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Activity {
    /// Inside `ibv_reg_mr` or its equivalent.
    #[strum(serialize = "registering")]
    Registering,
    /// Inside `ibv_dereg_mr` or its equivalent.
    #[strum(serialize = "deregistering")]
    Deregistering,
    /// Creating or modifying a queue pair or a completion queue.
    #[strum(serialize = "making queues")]
    MakingQueues,
    /// Destroying a queue pair or a completion queue.
    #[strum(serialize = "destroying queues")]
    DestroyingQueues,
    /// In the middleware's own code for registering, and in its cache of registrations.
    #[strum(serialize = "registration and its cache")]
    RegistrationCache,
    /// Gathering a derived datatype into one buffer, or scattering it again.
    #[strum(serialize = "packing datatypes")]
    Packing,
    /// The arithmetic of a reduction.
    #[strum(serialize = "reducing")]
    Reducing,
    /// The middleware sends or receives over TCP.
    #[strum(serialize = "TCP sockets")]
    Tcp,
    /// The middleware asks the kernel whether a socket is ready.
    #[strum(serialize = "polling sockets")]
    PollingSockets,
    /// In middleware that may work an adapter's queues itself, where no counted call shows it.
    #[strum(serialize = "driving an adapter")]
    DrivingAdapter,
}

impl Activity {
    /// The spelling in the layer map and in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The calls whose counts rules use. The preloaded library counts more.
#[allow(missing_docs, reason = "each is the C function of that name")]
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CountedCall {
    IbvRegMr,
    IbvDeregMr,
    IbvCreateCq,
    IbvDestroyCq,
    IbvCreateQp,
    IbvModifyQp,
    IbvDestroyQp,
    IbvReqNotifyCq,
    IbvGetCqEvent,
    RdmaGetCmEvent,
    Mlx5dvCreateCq,
    Mlx5dvCreateQp,
    Mlx5dvRegDmabufMr,
}

named_enum! {
    /// The kinds of request that a program posts to a send queue.
    pub enum PostedOperation {
        /// With or without immediate data or an invalidation.
        Send,
        /// With or without immediate data.
        Write,
        /// An RDMA read.
        Read,
        /// Compare-and-swap, or fetch-and-add.
        Atomic,
        /// A request that moves no message, such as binding a memory window.
        Other,
    }
}
