//! The `top` section of a result.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::machine::{Counters, PortName};

/// What a node's ports and processes did in one interval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct TopResult {
    /// The node's name.
    pub host: String,
    /// The time since the sample before.
    pub interval_ns: u64,
    /// The rails, and then the other ports.
    pub ports: Vec<PortActivity>,
    /// One entry for each process and device that it uses.
    pub processes: Vec<ProcessActivity>,
    /// How old `processes` is, since a long list is read less often than the ports. Null until it
    /// has been read.
    pub processes_age_ns: Option<u64>,
    /// Why `processes` is empty, or may lack some.
    pub processes_missing_because: Option<String>,
}

/// One port in one interval.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PortActivity {
    /// Its device and number.
    #[serde(flatten)]
    pub name: PortName,
    /// `active`, `down`, `init` or `armed`; or `gone` for a rail whose device has vanished.
    pub state: String,
    /// Whether it is a rail.
    pub rail: bool,
    /// The link's rate. Null while the link is down.
    pub link_bits_per_second: Option<u64>,
    /// The most that the port can carry each way: the link's rate, or less if PCIe is slower.
    pub ceiling_bits_per_second: Option<u64>,
    /// With the packets' headers. Null if the counter could not be read, fell, or is stuck.
    pub sent_bits_per_second: Option<f64>,
    /// The same for the other direction.
    pub received_bits_per_second: Option<f64>,
    /// Whether the rates are those of its network interface, because the device counts no bytes.
    /// They then include traffic that is not RDMA.
    pub rates_of_interface: bool,
    /// Damaged packets and bit errors.
    pub errors: Option<TroubleCount>,
    /// Packets that were lost or sent again.
    pub retries: Option<TroubleCount>,
    /// Pause frames.
    pub pauses: Option<TroubleCount>,
    /// Congestion marks and notices.
    pub congestion_marks: Option<TroubleCount>,
    /// How often the link has gone down since `top` began.
    pub link_downs: u64,
    /// Each counter of trouble that rose in this interval, and by how much.
    pub rises: Counters,
}

/// Several counters may count one event, so this is the one of its kind that rose most. It is null
/// where the port has no counter of the kind, or it would be 0 while one is stuck or unreadable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TroubleCount {
    /// In this interval.
    pub now: u64,
    /// Since `top` began.
    pub total: u64,
}

/// What one process, or one part of the kernel, holds on one device.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ProcessActivity {
    /// Null for the kernel, and where the owner is unknown.
    pub pid: Option<u32>,
    /// Its name, without arguments. A kernel module's is in brackets.
    pub command: String,
    /// The RDMA device.
    pub device: String,
    /// How many queue pairs it has there.
    pub queue_pairs: u64,
    /// How many of them are in the error state.
    pub queue_pairs_in_error: u64,
    /// The sum of the lengths of its memory regions, which may overlap.
    pub registered_bytes: u64,
    /// How many addresses it is connected to through rdma_cm. The kernel does not tell the peers of
    /// other queue pairs.
    pub peer_count: u64,
    /// The first few of those addresses.
    pub peers: Vec<IpAddr>,
    /// The number of its Slurm job, or its Kubernetes pod as `NAMESPACE/NAME` or by its id.
    pub job: Option<String>,
    /// Which of the two `job` is.
    pub job_kind: Option<JobKind>,
    /// Null unless the kernel counts the bytes of this process's queue pairs, and of no others.
    pub sent_bits_per_second: Option<f64>,
    /// The same for the other direction.
    pub received_bits_per_second: Option<f64>,
}

named_enum! {
    /// What started a process.
    pub enum JobKind {
        /// A Slurm job.
        Slurm,
        /// A Kubernetes pod.
        Pod,
    }
}
