//! The list of faults, and how each end must respond to them.

use super::outcome::Expectation;
use super::tool::Tool;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum InjectedFault {
    NoServer,
    Signalled(End, Signal, RunPhase),
    LinkDown(End),
    Flap,
    AfterFlap,
    /// Packet loss in percent, in each direction.
    Loss(u8),
    UnequalMtus,
    WrongGid,
    Limit(End, Resource),
    /// MessageDamage to a control message that this end sends.
    Damaged(End, MessageDamage),
    SilentCaller,
    NewerPeer,
    FullDisk,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    Client,
    Server,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Signal {
    Kill = 9,
    Stop = 19,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunPhase {
    SetUp,
    Run,
    Teardown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Resource {
    LockedMemory,
    OpenFiles,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MessageDamage {
    Junk,
    Truncated,
    Oversized,
}

/// A short list that covers every kind of fault and every command, and waits for few timeouts.
pub const QUICK: [(InjectedFault, Tool); 14] = [
    (InjectedFault::NoServer, Tool::Check),
    (InjectedFault::Signalled(End::Server, Signal::Kill, RunPhase::SetUp), Tool::Bandwidth),
    (InjectedFault::Signalled(End::Server, Signal::Stop, RunPhase::Teardown), Tool::Connect),
    (InjectedFault::Signalled(End::Client, Signal::Kill, RunPhase::Run), Tool::Dtestcm),
    (InjectedFault::Flap, Tool::Latency),
    (InjectedFault::Loss(1), Tool::Pingpong),
    (InjectedFault::UnequalMtus, Tool::Pingpong),
    (InjectedFault::WrongGid, Tool::Dtestcm),
    (InjectedFault::Limit(End::Server, Resource::LockedMemory), Tool::Latency),
    (InjectedFault::Damaged(End::Client, MessageDamage::Junk), Tool::Connect),
    (InjectedFault::Damaged(End::Server, MessageDamage::Oversized), Tool::Bandwidth),
    (InjectedFault::SilentCaller, Tool::Pingpong),
    (InjectedFault::NewerPeer, Tool::Bandwidth),
    (InjectedFault::FullDisk, Tool::Latency),
];

impl End {
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];

    pub fn name(self) -> &'static str {
        if self == Self::Client { "client" } else { "server" }
    }
}

impl RunPhase {
    pub const ALL: [Self; 3] = [Self::SetUp, Self::Run, Self::Teardown];

    pub fn name(self) -> &'static str {
        ["set-up", "run", "teardown"][self as usize]
    }
}

impl MessageDamage {
    pub fn name(self) -> &'static str {
        ["junk", "truncated", "oversized"][self as usize]
    }
}

impl InjectedFault {
    pub fn all() -> Vec<Self> {
        let mut all = vec![Self::NoServer];
        for end in End::BOTH {
            for signal in [Signal::Kill, Signal::Stop] {
                all.extend(RunPhase::ALL.map(|phase| Self::Signalled(end, signal, phase)));
            }
        }
        all.extend(End::BOTH.map(Self::LinkDown));
        all.extend([Self::Flap, Self::AfterFlap, Self::Loss(1), Self::Loss(10)]);
        all.extend([Self::UnequalMtus, Self::WrongGid]);
        for resource in [Resource::LockedMemory, Resource::OpenFiles] {
            all.extend(End::BOTH.map(|end| Self::Limit(end, resource)));
        }
        for damage in [MessageDamage::Junk, MessageDamage::Truncated, MessageDamage::Oversized] {
            all.extend(End::BOTH.map(|end| Self::Damaged(end, damage)));
        }
        all.extend([Self::SilentCaller, Self::NewerPeer, Self::FullDisk]);
        all
    }

    pub fn title(self) -> String {
        match self {
            Self::NoServer => "no server".into(),
            Self::Signalled(end, signal, phase) => {
                let verb = if signal == Signal::Kill { "killed" } else { "stopped" };
                format!("{} {verb} in {}", end.name(), phase.name())
            }
            Self::LinkDown(end) => format!("{}'s link down", end.name()),
            Self::Flap => "link down and up in run".into(),
            Self::AfterFlap => "link down and up before".into(),
            Self::Loss(percent) => format!("{percent}% loss"),
            Self::UnequalMtus => "unequal MTUs".into(),
            Self::WrongGid => "wrong GID".into(),
            Self::Limit(end, Resource::LockedMemory) => format!("{}'s memlock low", end.name()),
            Self::Limit(end, Resource::OpenFiles) => format!("{}'s file limit low", end.name()),
            Self::Damaged(end, damage) => format!("{} message from {}", damage.name(), end.name()),
            Self::SilentCaller => "silent caller first".into(),
            Self::NewerPeer => "unknown fields".into(),
            Self::FullDisk => "full disk".into(),
        }
    }

    /// Returns how `end` must respond. It is `None` if that end is not started, is killed or
    /// stopped, or is never reached.
    pub fn expectation(self, tool: Tool, end: End) -> Option<Expectation> {
        use Expectation::*;
        const GONE: &[&str] = &["peer-lost"];
        /// The causes to accept where no connection stays open, so that a dead peer looks like a
        /// dead link.
        const SILENT: &[&str] = &["peer-lost", "peer-unreachable"];
        let is_drop_in = tool.is_drop_in();
        let gone = if is_drop_in { SILENT } else { GONE };
        let is_client = end == End::Client;
        Some(match self {
            Self::NoServer if is_client => Fail(&["no-listener"]),
            Self::NoServer => return None,

            Self::Signalled(struck, ..) if struck == end => return None,
            // The measurement may already be complete at teardown.
            Self::Signalled(.., RunPhase::Teardown) => FinishOrFail(gone),
            // A server that is silent from the start has not yet shown that it is a pingpong
            // server.
            Self::Signalled(End::Server, Signal::Stop, RunPhase::SetUp)
                if tool == Tool::Pingpong =>
            {
                Fail(&["protocol-error"])
            }
            Self::Signalled(..) => Fail(gone),

            Self::Damaged(End::Client, MessageDamage::Truncated) if !is_drop_in && !is_client => {
                Fail(GONE)
            }
            Self::Damaged(End::Client, _) if !is_drop_in && !is_client => Fail(&["protocol-error"]),
            // `serve` leaves the diagnosis to its client, which has the evidence of both ends.
            _ if !is_drop_in && !is_client => Survive,

            Self::LinkDown(at) if is_drop_in && at != end => Fail(SILENT),
            Self::Flap if is_drop_in && !is_client => FinishOrFail(SILENT),
            Self::LinkDown(_) => Fail(&["link-down"]),
            Self::Flap => FinishOrFail(&["link-down", "management-queue-dead"]),
            Self::AfterFlap if is_client => FinishOrFail(&["management-queue-dead"]),
            Self::AfterFlap => FinishOrFail(SILENT),

            Self::Loss(_) if is_client => Mention("packet-loss"),
            Self::Loss(_) => FinishOrFail(&["packet-loss", "peer-lost", "peer-unreachable"]),

            // dtestcm sends no data, and registers no memory.
            Self::UnequalMtus | Self::Limit(_, Resource::LockedMemory) if tool == Tool::Dtestcm => {
                Finish
            }
            Self::UnequalMtus => Mention("mtu-mismatch"),
            Self::WrongGid if tool == Tool::Dtestcm && is_client => Fail(&["dat-conf"]),
            Self::WrongGid if tool == Tool::Pingpong && !is_client => Fail(&["gid-unusable"]),
            Self::WrongGid if tool == Tool::Pingpong => Fail(GONE),
            Self::WrongGid if is_client => Fail(&["gid-unusable"]),
            Self::WrongGid => return None,

            Self::Limit(at, _) if is_drop_in && at != end && is_client => {
                Fail(&["peer-lost", "no-listener"])
            }
            Self::Limit(at, _) if is_drop_in && at != end => return None,
            Self::Limit(_, Resource::LockedMemory) => Fail(&["memlock-limit"]),
            Self::Limit(_, Resource::OpenFiles) => Fail(&["open-file-limit"]),

            // A drop-in's server drops the bad connection, and then serves the real client.
            Self::Damaged(End::Client, _) if is_drop_in => Finish,
            Self::Damaged(..) if !is_client => return None,
            Self::Damaged(_, MessageDamage::Truncated) => Fail(&["peer-lost", "protocol-error"]),
            Self::Damaged(..) => Fail(&["protocol-error"]),

            Self::FullDisk if is_client => Fail(&["no space left"]),
            Self::SilentCaller | Self::NewerPeer | Self::FullDisk => Finish,
        })
    }
}
