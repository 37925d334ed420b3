//! Every report that is known, as data. To teach `explain` another, add a row to one of the tables.

mod completions;
mod context;
mod failures;

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use model::symptom::Complaint;

use super::fields::Value;
use super::template::Template;
use super::vocabulary;
use crate::rules::Program;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Yields {
    Completion,
    /// More on the completion that the same process has just reported, or is about to.
    Sequel,
    Prelude,
    Call,
    CmEvent,
    AsyncEvent,
    DatCall,
    DatEvent,
    NetworkDirect,
    Complaint(Complaint),
    /// The line ahead of an mlx5 dump, a row of an mthca dump, or eight words on one line.
    DumpHeader,
    DumpRow(u8),
    Dump,
    /// The rows that follow are the Ethernet driver's.
    ForeignDump,
    /// A device, address or limit that later failures may be about.
    Setting,
    GpuMemory,
    Crash,
    /// A scheduler's word that it ended a process, which comes late.
    Kill,
    Disconnect,
    IommuFault,
    /// It looks like a failure and is none.
    Nothing,
}

pub(super) struct Format {
    /// Who prints it; empty where many do.
    pub by: &'static str,
    pub yields: Yields,
    pub shape: Template,
    /// Parts that only some versions print, looked for in the rest of the message.
    pub extras: Vec<Template>,
    /// What the shape tells by itself.
    pub implies: Vec<Value>,
    /// Only a status's or an event's name, which prose and source code hold too.
    pub is_loose: bool,
}

impl Format {
    fn new(by: &'static str, yields: Yields, shape: &str) -> Self {
        let shape = Template::new(shape);
        Self { by, yields, shape, extras: Vec::new(), implies: Vec::new(), is_loose: false }
    }

    fn extras(mut self, extras: &[&str]) -> Self {
        self.extras.extend(extras.iter().map(|extra| Template::new(extra)));
        self
    }

    fn implies(mut self, value: Value) -> Self {
        self.implies.push(value);
        self
    }

    fn loose(self) -> Self {
        Self { is_loose: true, ..self }
    }
}

pub(super) fn program(by: &str) -> Program {
    match by {
        "NCCL" => Program::Nccl,
        "UCX" => Program::Ucx,
        "Open MPI" => Program::OpenMpi,
        "pingpong" => Program::Pingpong,
        "perftest" => Program::Perftest,
        _ => Program::Other,
    }
}

/// Where two match at one place, the one that spells more out wins, and then the earlier row.
pub(super) static ALL: LazyLock<Vec<Format>> = LazyLock::new(|| {
    [completions::all(), failures::all(), context::all()].into_iter().flatten().collect()
});

/// Finds where each of `ALL` may start, in squeezed text.
pub(super) static ANCHORS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    AhoCorasick::new(ALL.iter().map(|format| format.shape.anchor()))
        .expect("the anchors are few and short")
});

/// Whether some report holds these letters in a row.
pub(super) fn has_letters(letters: &[u8]) -> bool {
    static KNOWN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let templates = ALL.iter().flat_map(|format| format.extras.iter().chain([&format.shape]));
        let fixed: Vec<&[u8]> =
            templates.flat_map(Template::fixed).chain(vocabulary::words()).collect();
        fixed.join(&b' ')
    });
    memchr::memmem::find(&KNOWN, letters).is_some()
}
