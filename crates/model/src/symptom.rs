//! One thing that went wrong, as a run or a log reported it.

use crate::codes::{self, status};
use crate::fault::Side;

/// A failed work request. What was not told is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Completion {
    pub status: u32,
    pub vendor_err: Option<u32>,
    pub qpn: Option<u32>,
    pub side: Option<Side>,
    pub hardware_syndrome: Option<u8>,
    pub operation: Option<&'static str>,
}

/// Trouble that a driver or a library tells in words, with no code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Complaint {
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
pub enum Symptom {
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
