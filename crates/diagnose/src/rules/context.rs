//! What is known around a failure, whether from a run of ours or from a log.

use std::net::{IpAddr, Ipv6Addr};

use model::codes::vendor::Maker;
use model::machine::LinkKind;
use model::shell;
use model::symptom::Symptom;

use crate::advice::Audience;

/// Programs whose settings the advice can name.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Program {
    Ours,
    Nccl,
    Ucx,
    OpenMpi,
    Pingpong,
    Perftest,
    #[default]
    Other,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct EndFacts {
    /// `node2`, `the server (node2)` or `the other end`.
    pub name: String,
    /// A name or address that a command can take.
    pub host: Option<String>,
    pub device: Option<String>,
    pub maker: Option<Maker>,
    pub link: Option<LinkKind>,
    pub is_soft_roce: bool,
    pub address: Option<IpAddr>,
    pub gid: Option<Ipv6Addr>,
    pub gid_index: Option<u32>,
    /// `Some(None)` where it is known that there is no limit.
    pub memlock_bytes: Option<Option<u64>>,
    pub open_files: Option<u64>,
}

impl EndFacts {
    /// To begin a sentence with. A host's name keeps its case.
    pub fn subject(&self) -> String {
        if self.name.contains(' ') { crate::capital(&self.name) } else { self.name.clone() }
    }
}

/// A line that is no RDMA failure, and bears on one.
#[derive(Debug, Clone)]
pub(crate) struct RelatedLine {
    /// Where it is, and what it says.
    pub evidence: String,
    pub host: Option<String>,
    /// The scheduler ended a process of this very job.
    pub is_kill: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct LogFacts {
    /// A crash, kill or GPU error ahead of the failures of its log.
    pub crash: Option<RelatedLine>,
    pub iommu_fault: Option<RelatedLine>,
    /// What changed at either end, and the evidence.
    pub fabric_event: Option<(&'static str, String)>,
    pub uses_gpu_memory: bool,
    /// The program says that its connection was closed.
    pub has_disconnected: bool,
    /// `NCCL_IB_TIMEOUT`.
    pub timeout: Option<u32>,
    /// `--size` on a command line.
    pub size: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FailureContext<'a> {
    /// Who saw the failure.
    pub here: EndFacts,
    pub there: EndFacts,
    pub program: Program,
    /// Which of our programs it is, where `program` is ours.
    pub audience: Audience,
    /// Every kind of symptom in the run or the logs, the one being judged too.
    pub symptoms: &'a [Symptom],
    pub log_facts: LogFacts,
    /// How many hosts name `there` as their peer, where they name no other.
    pub hosts_sharing_peer: usize,
    /// What follows the host in a command that reaches the same server.
    pub server_flags: String,
    /// Such a command starts its own server.
    pub over_ssh: bool,
}

impl FailureContext<'_> {
    /// Whether the advice may name the flags of our own commands.
    pub fn has_our_flags(&self) -> bool {
        self.program == Program::Ours && self.audience == Audience::OurCommand
    }

    pub fn saw_status(&self, status: u32) -> bool {
        self.symptoms.iter().any(|symptom| symptom.status() == Some(status))
    }

    /// `there`, as a word of a command.
    pub fn peer_word(&self) -> String {
        shell::name(self.there.host.as_deref().unwrap_or_default(), "PEER").into_owned()
    }

    /// The command that examines both ends.
    pub fn doctor(&self) -> String {
        format!("rdmalens doctor {}{}", self.peer_word(), self.server_flags)
    }

    /// A command of ours that takes the path that failed.
    pub fn retest(&self, command: &str) -> String {
        let mut line = format!("rdmalens {command} {}{}", self.peer_word(), self.server_flags);
        if self.program != Program::Ours {
            let EndFacts { device, gid_index, .. } = &self.here;
            line.extend(
                device.as_deref().map(|name| format!(" --device {}", shell::name(name, "DEVICE"))),
            );
            line.extend(gid_index.map(|index| format!(" --gid-index {index}")));
        }
        line
    }

    /// The step that says so.
    pub fn retest_step(&self) -> String {
        if self.over_ssh {
            return format!("Test that path: {}", self.retest("check"));
        }
        let there = &self.there.name;
        format!(
            "Test that path, with `rdmalens serve` running on {there}: {}",
            self.retest("check")
        )
    }

    /// How this program is given a GID.
    pub fn gid_step(&self) -> Option<String> {
        let setting = match self.program {
            Program::Ours => {
                let step =
                    "Leave out --gid-index and --peer-gid-index, so that they are chosen for you";
                return self.has_our_flags().then(|| step.into());
            }
            Program::Nccl => "NCCL_IB_GID_INDEX=N",
            Program::Ucx => "UCX_IB_GID_INDEX=N",
            Program::OpenMpi => "--mca btl_openib_gid_index N",
            Program::Pingpong => "-g N",
            Program::Perftest => "-x N",
            Program::Other => "its index",
        };
        Some(format!(
            "Find each host's RoCE v2 GID with a routed address (rdmalens doctor), and give the program {setting}"
        ))
    }
}
