//! What the two ends say to each other.
//!
//! Readers ignore fields that they do not know. A field added later must be optional or have a
//! default, and no message or field is ever renamed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::connect::StepTime;
use model::machine::Counters;
use model::path::Negotiated;
use model::serve_flags::ServeFlags;
use model::snapshot::Snapshot;
use model::transfer::EndFigures;
use model::{Fault, Job, Machine, Observation, Path, Report, Test};
use serde::{Deserialize, Serialize};

use crate::cluster::{TaskBatch, TaskOutcome};

/// Random for each test. A data connection that does not present it is refused.
pub type Token = [u8; 16];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "kebab-case")]
pub enum Message {
    /// The client's first message.
    Hello {
        version: String,
        timeout_ns: u64,
    },
    /// The answer. `address` is the server's own end of the control connection.
    Welcome {
        version: String,
        address: IpAddr,
        machine: Box<Machine>,
        /// Absent from a server that was started for one run.
        #[serde(default)]
        started_with: Option<ServeFlags>,
    },
    /// The server will not serve this client or this request.
    Refused {
        fault: Fault,
    },

    /// The client asks for what `doctor` needs to know of the server's machine.
    Examine,
    Examined {
        checkup: Box<Snapshot>,
    },

    /// The client asks for a test, which always ends with an `Outcome`.
    Run {
        test: Test,
        path: Box<Path>,
        #[serde(default)]
        profile: bool,
    },
    Admitted {
        token: Token,
    },
    /// The server is ready for a round, on these ports.
    Listening {
        ports: Vec<u16>,
    },
    /// One end's half of a latency or bandwidth test's data connections.
    Offer(DataOffer),
    /// How many messages each of the sender's threads sent in the pass just ended.
    Sent {
        messages: Vec<u64>,
    },
    /// The server's side of one size.
    Measured(Box<EndFigures>),
    /// Get ready for a round or a pass.
    Prepare,
    Prepared,
    /// The round's traffic is over.
    Finish,
    /// Either end gives up the test.
    Stop,
    Outcome(Box<Outcome>),

    /// Run this job against a third node, as its client.
    Relay {
        job: Box<Job>,
    },
    Relayed {
        report: Box<Report>,
    },

    /// A rank's first message to rank 0. From then on it is the server of this connection.
    Join {
        job: String,
        rank: u32,
        /// Where it serves the other ranks.
        port: u16,
        /// The launcher's name for its host.
        #[serde(default)]
        host: Option<String>,
    },
    /// Be a node of a cluster, and run this job on each `Order`. The answer is `Prepared`.
    #[serde(rename = "enlist")]
    ClusterJob {
        job: Box<Job>,
    },
    /// To an enlisted node that listens only on loopback: other nodes will dial these addresses of
    /// its machine, on the same port. The only answer is `Refused`, if it cannot listen there.
    ListenAlso {
        addresses: Vec<IpAddr>,
    },
    #[serde(rename = "order")]
    RunTasks(TaskBatch),
    Go,
    /// One for each of the order's tasks.
    Done {
        outcomes: Vec<TaskOutcome>,
    },

    /// A heartbeat, sent only while the sender is getting on or waiting its turn.
    Alive,
    /// From a newer release.
    #[serde(other)]
    Unknown,
}

/// The fault for a message that the protocol does not allow at this point.
pub fn out_of_turn() -> Fault {
    Fault::protocol("it sent a control message out of turn")
}

/// The server's side of a test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub faults: Vec<Observation>,
    /// Changes over the test.
    pub counters: Counters,
    pub negotiated: Option<Negotiated>,
    pub profile: Option<model::profile::Part>,
    pub libraries: BTreeMap<String, String>,
    /// Other tests that ran at some time during this one.
    pub shared_with: u64,
    /// For other tests to make room.
    pub waited_ns: u64,
    /// Data connections refused for want of the token.
    #[serde(rename = "strangers")]
    pub refused_connections: u64,
    pub alone_steps: Vec<StepTime>,
    pub steps: Vec<StepTime>,
    /// Of a size that was stopped part-way.
    pub cut_short: Option<EndFigures>,
    pub placement: model::placement::Placement,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataOffer {
    pub lanes: Vec<QueuePairOffer>,
    pub first_psn: u32,
    /// Reads and atomics in flight that the device allows.
    pub reads: u8,
    pub ports: Vec<u16>,
    /// What the server sent to the client's UDP sockets, returned.
    pub challenge: Option<Token>,
}

/// A queue pair, and the memory behind it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct QueuePairOffer {
    pub qpn: u32,
    pub address: u64,
    pub key: u32,
}
