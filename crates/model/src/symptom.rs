//! One thing that went wrong, as a run or a log reported it.

use std::sync::Arc;

use serde::Deserialize;

use crate::cause::Cause;
use crate::codes::{self, status};
use crate::fault::Side;
use crate::finding::{Confidence, NextStep, Rule, Severity};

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
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Complaint {
    QueueOverrun,
    AdapterFailure,
    NoDevice,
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
    /// A message whose entry in a knowledge file gives the finding directly.
    Known {
        /// The entry's words.
        message: Arc<KnownMessage>,
        /// The text of each field of the template, after its label.
        captures: Vec<(String, String)>,
    },
}

/// The finding that an entry of a knowledge file gives. Its texts still hold `{field}` markers.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownMessage {
    /// The file's name and the entry's id: `ucx.device-not-available`.
    #[serde(skip)]
    pub rule: Rule,
    /// A few words that stand for the message in evidence.
    pub title: String,
    /// One of [`Cause::ALL`].
    pub cause: Cause,
    /// How much the message matters.
    pub severity: Severity,
    /// How surely the message has this cause.
    pub confidence: Confidence,
    /// The conclusion, in one sentence.
    pub summary: String,
    /// What to do, the most promising step first.
    pub next_steps: Vec<NextStep>,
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
            Self::Known { message, .. } => message.title.clone(),
            Self::Complaint(complaint) => match complaint {
                Complaint::QueueOverrun => "a completion queue overran",
                Complaint::AdapterFailure => "an error inside the adapter",
                Complaint::NoDevice => "no RDMA device",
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
