//! What the two ends say to each other.
//!
//! Readers ignore fields that they do not know. A field added later must be optional or have a
//! default, and no message or field is ever renamed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::connect::StepTime;
use model::gpu::GpuSurvey;
use model::machine::Counters;
use model::path::Negotiated;
use model::register::RegistrationRow;
use model::serve_flags::ServeFlags;
use model::snapshot::Snapshot;
use model::transfer::EndFigures;
use model::{Fault, Job, Machine, Observation, Path, Report, Test};
use serde::{Deserialize, Serialize};

use crate::cluster::{TaskBatch, TaskOutcome};

/// Random bytes that identify one test. A data connection that does not present them is refused.
pub type Token = [u8; 16];

/// A message on the control connection. On the wire it is JSON, with its name in the field
/// `message`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "kebab-case")]
pub enum Message {
    /// The client's first message.
    Hello {
        /// The client's release of rdmalens.
        version: String,
        /// How long either end may stay silent.
        timeout_ns: u64,
    },
    /// The server's answer to `Hello`.
    Welcome {
        /// The server's release of rdmalens.
        version: String,
        /// The server's own end of the control connection.
        address: IpAddr,
        /// The ports and addresses from which the client chooses a path.
        machine: Box<Machine>,
        /// The server's flags. A server that was started for one run sends none.
        #[serde(default)]
        started_with: Option<ServeFlags>,
    },
    /// The server will not serve this client or this request.
    Refused {
        /// The reason.
        fault: Fault,
    },

    /// The client asks for a snapshot of the server's machine, for `doctor`.
    Examine,
    /// The server's answer to `Examine`.
    Examined {
        /// The snapshot.
        checkup: Box<Snapshot>,
    },

    /// The client asks which GPU is nearest each device, and whether it is idle.
    SurveyGpus,
    /// The server's answer to `SurveyGpus`. If its GPUs cannot be used, it answers `Refused`.
    GpusSurveyed {
        /// By the name of the RDMA device.
        gpus: GpuSurvey,
    },

    /// The client asks for a test. The server always ends it with an `Outcome`.
    Run {
        /// What to measure.
        test: Test,
        /// Both ends of the path, as the client chose them.
        path: Box<Path>,
        /// Whether the server is to profile its end.
        #[serde(default)]
        profile: bool,
    },
    /// The test fits the server's limits, and begins.
    Admitted {
        /// What the test's data connections must present.
        token: Token,
    },
    /// The server is ready for a round of a connect test.
    Listening {
        /// The ports of its listeners.
        ports: Vec<u16>,
    },
    /// One end's half of the data connections of a latency or bandwidth test.
    Offer(DataOffer),
    /// The sender has finished a pass.
    Sent {
        /// How many messages each of its threads sent.
        messages: Vec<u64>,
    },
    /// The server's figures for one message size.
    Measured(Box<EndFigures>),
    /// The client asks the server to get ready for a round or a pass.
    Prepare,
    /// The sender is ready for the next step.
    Prepared,
    /// The traffic of the round or the test is over.
    Finish,
    /// The sender gives up the test. Either end may send it at any time.
    Stop,
    /// The server's last message of a test.
    Outcome(Box<Outcome>),

    /// The client asks the server to run a job against a third node.
    Relay {
        /// Its host is the third node.
        job: Box<Job>,
    },
    /// The server's answer to `Relay`.
    Relayed {
        /// The whole result, with its findings.
        report: Box<Report>,
    },

    /// A rank's first message to rank 0. From then on, that rank is the server of this connection.
    Join {
        /// Identifies the launcher's job, so that a rank of another job is refused.
        job: String,
        /// The sender's rank.
        rank: u32,
        /// The port on which it serves the other ranks.
        port: u16,
        /// The launcher's name for its host.
        #[serde(default)]
        host: Option<String>,
    },
    /// The coordinator makes the server a node of its cluster. The answer is `Prepared`.
    #[serde(rename = "enlist")]
    ClusterJob {
        /// What the node runs for each later task. It replaces any earlier job.
        job: Box<Job>,
    },
    /// The coordinator asks a node that listens only on loopback to listen on more addresses, with
    /// the same port. The node answers only if it cannot, with `Refused`.
    ListenAlso {
        /// The addresses of its machine that other nodes will dial.
        addresses: Vec<IpAddr>,
    },
    /// The coordinator asks a node to run the job against other nodes. The answer is `Done`.
    #[serde(rename = "order")]
    RunTasks(TaskBatch),
    /// All nodes have said `Prepared`, so the tasks that wait may start.
    Go,
    /// A node has finished a batch of tasks.
    Done {
        /// One for each task, in the same order.
        outcomes: Vec<TaskOutcome>,
    },
    /// Rank 0 has delivered its report, and the rank may exit. The rank answers by closing.
    Verdict {
        /// Whether rank 0 exits with success.
        ok: bool,
    },

    /// A heartbeat. An end that is stuck in a call sends none.
    Alive,
    /// A message that only a newer release knows.
    #[serde(other)]
    Unknown,
}

/// The fault for a message that the protocol does not allow at this point.
pub fn out_of_turn() -> Fault {
    Fault::protocol("it sent a control message out of turn")
}

/// What the server saw during one test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Everything that went wrong at the server.
    pub faults: Vec<Observation>,
    /// How far its counters rose during the test.
    pub counters: Counters,
    /// The settings that its queue pairs really got.
    pub negotiated: Option<Negotiated>,
    /// Present if the client asked for it.
    pub profile: Option<model::profile::Part>,
    /// The version of each RDMA library that the server has loaded by now.
    pub libraries: BTreeMap<String, String>,
    /// How many other tests ran at some time during this one.
    pub shared_with: u64,
    /// How long the test waited for room under the server's limits.
    pub waited_ns: u64,
    /// How many data connections were refused because they lacked the token.
    #[serde(rename = "strangers")]
    pub refused_connections: u64,
    /// In a connect test: the time of each step, when connections are made one at a time.
    pub alone_steps: Vec<StepTime>,
    /// The same when they are made in bursts.
    pub steps: Vec<StepTime>,
    /// The figures of a message size that was stopped part-way.
    pub cut_short: Option<EndFigures>,
    /// The CPUs that ran the test.
    pub placement: model::placement::Placement,
    /// The server's times in a test of registering.
    pub registration: Vec<RegistrationRow>,
}

/// What the other end needs in order to connect to this end's queue pairs or sockets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataOffer {
    /// One for each queue pair. It is empty for sockets.
    pub lanes: Vec<QueuePairOffer>,
    /// The first packet sequence number that this end will use.
    pub first_psn: u32,
    /// How many reads and atomics the device allows in flight.
    pub reads: u8,
    /// The ports of this end's listeners or sockets.
    pub ports: Vec<u16>,
    /// The client returns here what the server sent to its UDP sockets. That proves that the
    /// sockets are its own.
    pub challenge: Option<Token>,
}

/// A queue pair, and the memory that the other end may read and write through it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct QueuePairOffer {
    /// The queue pair's number.
    pub qpn: u32,
    /// Where the memory region begins.
    pub address: u64,
    /// The region's remote key.
    pub key: u32,
}
