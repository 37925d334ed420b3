//! From one sign of failure to a finding. Failed runs and logs go through the same rules.

pub(crate) mod calls;
mod completions;
pub(crate) mod control;
mod events;
mod scene;
mod silence;
mod ssh;

use model::Finding;
use model::fault::Side;
pub(crate) use scene::{Clue, Clues, End, FailureContext, Program};
pub(crate) use silence::change_of_fabric;

use crate::codes::{self, status};

/// A failed work request. What was not told is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Completion {
    pub status: u32,
    pub vendor_err: Option<u32>,
    pub qpn: Option<u32>,
    pub side: Option<Side>,
    pub hardware_syndrome: Option<u8>,
    pub operation: Option<&'static str>,
}

/// Trouble that a driver or a library tells in words, with no code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Complaint {
    QueueOverrun,
    AdapterFailure,
    NoDevice,
    UnusedDevice,
    NoServer,
    NoProvider,
    PortDown,
    LockedMemory,
    NoAnswer,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Symptom {
    Completion(Completion),
    Call {
        call: String,
        errno: Option<i32>,
    },
    Cm {
        event: String,
        status: i32,
    },
    Async(u32),
    /// `code` holds the name of the return code's type.
    DatCall {
        call: String,
        code: String,
    },
    DatEvent(String),
    /// A failure among `codes::network_direct`.
    NetworkDirect(u32),
    Complaint(Complaint),
}

impl Symptom {
    pub fn status(&self) -> Option<u32> {
        match self {
            Self::Completion(completion) => Some(completion.status),
            _ => None,
        }
    }

    /// With every number decoded.
    pub fn title(&self) -> String {
        match self {
            Self::Completion(completion) => completion.title(),
            Self::Call { call, errno: None } => format!("{call} failed"),
            Self::Call { call, errno: Some(errno) } => {
                format!("{call} failed with {}", codes::errno::text(*errno))
            }
            Self::Cm { event, status } => codes::cm::title(event, *status),
            Self::Async(event) => codes::events::title(*event),
            Self::DatCall { code, .. } => code.clone(),
            Self::DatEvent(event) => event.clone(),
            Self::NetworkDirect(code) => codes::network_direct::title(*code),
            Self::Complaint(complaint) => match complaint {
                Complaint::QueueOverrun => "a completion queue overran",
                Complaint::AdapterFailure => "an error inside the adapter",
                Complaint::NoDevice => "no RDMA device",
                Complaint::UnusedDevice => "a device that was not used",
                Complaint::NoServer => "no TCP connection to the server",
                Complaint::NoProvider => "no library for a device",
                Complaint::PortDown => "a port that is not up",
                Complaint::LockedMemory => "memory that could not be locked",
                Complaint::NoAnswer => "a timeout",
            }
            .to_owned(),
        }
    }
}

impl Completion {
    fn title(&self) -> String {
        let place = match (self.side, self.qpn) {
            (Some(side), Some(qpn)) => format!(" on the {side} queue of queue pair {qpn:#x}"),
            (Some(side), None) => format!(" on the {side} queue"),
            (None, Some(qpn)) => format!(" on queue pair {qpn:#x}"),
            (None, None) => String::new(),
        };
        let request = self.operation.map(|name| format!("; request: {name}"));
        format!("{}{place}{}", status::title(self.status), request.unwrap_or_default())
    }
}

pub(crate) fn judge(sign: &Symptom, scene: &FailureContext<'_>) -> Finding {
    match sign {
        Symptom::Completion(completion) => completions::judge(completion, scene),
        Symptom::Call { call, errno } => calls::system(call, *errno, scene),
        Symptom::DatCall { call, code } => calls::dat(call, code, scene),
        Symptom::Cm { event, status } => events::cm(event, *status, scene),
        Symptom::Async(event) => events::asynchronous(*event, scene),
        Symptom::DatEvent(event) => events::dat(event, scene),
        Symptom::NetworkDirect(code) => network_direct(*code),
        Symptom::Complaint(complaint) => events::complaint(*complaint, scene),
    }
}

/// One status serves many calls, so no reading of it is certain.
fn network_direct(code: u32) -> Finding {
    let known = codes::network_direct::of_code(code).and_then(|it| Some((it.cause.clone()?, it)));
    let Some((cause, status)) = known else {
        return Finding::new(
            "TODO",
            model::Cause::CALL_FAILED,
            format!("NetworkDirect failed with {code:#010x}"),
        );
    };
    Finding::new("TODO", cause, status.summary)
        .confidence(model::Confidence::Likely)
        .next(status.next)
}

pub(crate) fn no_answer(doing: &str, scene: &FailureContext<'_>) -> Finding {
    silence::unreachable(format!("{} got no answer while {doing}", scene.here.subject()), scene)
        .confidence(model::Confidence::Likely)
        .next("If the network only loses packets, give it longer: --timeout 60s")
}
