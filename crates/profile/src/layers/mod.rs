//! The layer map, which says what each frame is by its module or its function.
//!
//! The built-in map is in `layers.txt`, `middleware.txt` and `windows.txt`. docs/profile.md describes the format.

mod attribution;
mod wildcard;

use std::borrow::Cow;
use std::sync::LazyLock;

pub(crate) use attribution::{
    Attribution, activity, attribute, has_named_work, split_at_interrupt,
};
use itertools::Itertools;
use model::profile::Layer;
use strum::VariantNames;
use wildcard::Wildcard;

use crate::modules::UNKNOWN_MODULE;

/// Every new frame is compared with every line, so a user's map is limited.
const MOST_LINES: usize = 10_000;

/// The first field of a line in the map. It says what the line's patterns are compared with, and
/// what its name means.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
enum LineKind {
    /// Puts functions in a layer, whichever module they are in.
    Function,
    /// Puts whole modules in a layer.
    Module,
    /// As `Module`, for a driver that does Ethernet too.
    Shared,
    /// Puts kernel functions in a layer. It serves code that is built into the kernel.
    BuiltIn,
    /// Puts functions in user space in a layer. It serves a library that is linked into the program.
    LinkedIn,
    /// Names why a layer was on a CPU, by a function that the layer called.
    Reason,
    /// As `Reason`, but only if the function is the innermost frame.
    Leaf,
    /// Names what a thread slept for.
    Wait,
    /// Names work that is added up across layers.
    Activity,
    /// An activity that is also the middleware's reason, wherever in the stack the function is.
    Work,
    /// As `Work`, but only while the function has called back deep into a stripped MPI library.
    Callback,
    /// Functions in which a middleware polls. Their time is a wait unless they call other work.
    Progress,
    /// Names a [`Mark`].
    Mark,
}

#[derive(Clone)]
struct MapLine {
    kind: LineKind,
    name: String,
    patterns: Vec<Wildcard>,
}

/// Patterns that put modules and functions in layers, and name the reasons for their time. The
/// default is the built-in map.
#[derive(Clone)]
pub struct LayerMap {
    lines: Cow<'static, [MapLine]>,
}

/// All that the map says about one frame. The numbers are indexes of lines, for [`LayerMap::name`].
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FrameClass {
    pub layer: Option<Layer>,
    /// Whether its module does Ethernet as well as RDMA.
    pub is_shared: bool,
    pub is_kernel: bool,
    pub is_unknown: bool,
    pub reason: Option<usize>,
    pub leaf_reason: Option<usize>,
    pub wait: Option<usize>,
    pub activity: Option<usize>,
    pub work: Option<usize>,
    pub callback: Option<usize>,
    pub is_progress: bool,
    /// Whether its function has a symbol.
    pub is_named: bool,
    pub mark: Option<Mark>,
}

/// A frame that shows in which context the code beneath it was running.
#[derive(Debug, Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Mark {
    /// The entry of a hardware interrupt.
    Interrupt,
    /// A soft interrupt. It runs on the way out of other kernel work, which may have caused it.
    #[strum(serialize = "soft interrupt")]
    SoftInterrupt,
    /// The root of a kernel thread.
    #[strum(serialize = "kernel thread")]
    KernelThread,
    /// The loop of an idle CPU.
    Idle,
    /// A library that every program has, such as the C library.
    Runtime,
    /// An OpenMP runtime.
    OpenMp,
    /// `MPI_Init`, whose end is the end of start-up.
    #[strum(serialize = "mpi start")]
    MpiStart,
    /// `MPI_Finalize`, which destroys what start-up made.
    #[strum(serialize = "mpi end")]
    MpiEnd,
    /// Any other part of an MPI library.
    Mpi,
}

impl Mark {
    pub fn is_kernels(self) -> bool {
        matches!(self, Self::Interrupt | Self::SoftInterrupt | Self::KernelThread | Self::Idle)
    }
}

impl FrameClass {
    /// Our own wrappers of the RDMA calls count too.
    pub fn is_rdma(&self) -> bool {
        self.layer.is_some_and(|layer| layer.is_rdma() || layer == Layer::Profiler)
    }

    pub fn is_middleware(&self) -> bool {
        self.layer == Some(Layer::Middleware)
    }

    /// Whether it is the program's own code, or that of a library which the program chose.
    pub fn is_programs(&self) -> bool {
        !(self.is_kernel
            || self.is_unknown
            || self.is_rdma()
            || matches!(self.mark, Some(Mark::Runtime | Mark::OpenMp)))
    }
}

impl Default for LayerMap {
    fn default() -> Self {
        static BUILT_IN: LazyLock<Vec<MapLine>> = LazyLock::new(|| {
            let files = [
                include_str!("layers.txt"),
                include_str!("middleware.txt"),
                include_str!("windows.txt"),
            ];
            parse(&files.concat()).expect("it is tested")
        });
        Self { lines: Cow::Borrowed(&BUILT_IN) }
    }
}

impl LayerMap {
    /// The built-in map with a user's lines ahead of it, so that theirs win. An error names the
    /// line.
    pub fn extended(text: &str) -> Result<Self, String> {
        Ok(Self { lines: [parse(text)?, Self::default().lines.into_owned()].concat().into() })
    }

    pub(crate) fn name(&self, line: usize) -> &str {
        &self.lines[line].name
    }

    pub(crate) fn classify(&self, module: &str, function: &str, is_kernel: bool) -> FrameClass {
        // A copy that the compiler made, such as `do_poll.constprop.0`, is the same function.
        let plain = function.split('.').next().unwrap_or_default();
        let has =
            |line: &MapLine, text: &str| line.patterns.iter().any(|pattern| pattern.fits(text));
        let of_function = |line: &MapLine| {
            has(line, plain) || (plain.len() < function.len() && has(line, function))
        };
        let first = |kind: LineKind| {
            self.lines.iter().position(|line| line.kind == kind && of_function(line))
        };
        let placing = self.lines.iter().find(|line| match line.kind {
            LineKind::Function => of_function(line),
            LineKind::Module | LineKind::Shared => has(line, module),
            LineKind::BuiltIn => is_kernel && of_function(line),
            LineKind::LinkedIn => !is_kernel && of_function(line),
            _ => false,
        });
        let of_module = |kind: LineKind| {
            let is_named = |line: &MapLine| line.patterns.iter().any(|it| it.is_exactly(module));
            self.lines.iter().position(|line| line.kind == kind && !is_kernel && is_named(line))
        };
        let of_either = |kind: LineKind| {
            let fits = |line: &MapLine| of_function(line) || (!is_kernel && has(line, module));
            self.lines.iter().position(|line| line.kind == kind && fits(line))
        };
        FrameClass {
            layer: placing.and_then(|line| Layer::named(&line.name)),
            is_shared: placing.is_some_and(|line| line.kind == LineKind::Shared),
            is_kernel,
            is_unknown: module == UNKNOWN_MODULE,
            reason: of_module(LineKind::Reason).or_else(|| first(LineKind::Reason)),
            leaf_reason: first(LineKind::Leaf),
            wait: first(LineKind::Wait).or_else(|| of_module(LineKind::Wait)),
            activity: of_either(LineKind::Activity),
            work: of_either(LineKind::Work),
            callback: first(LineKind::Callback),
            is_progress: first(LineKind::Progress).is_some(),
            is_named: !function.is_empty() && !function.starts_with("0x"),
            mark: of_either(LineKind::Mark).and_then(|line| self.name(line).parse().ok()),
        }
    }
}

fn parse(text: &str) -> Result<Vec<MapLine>, String> {
    use LineKind::{BuiltIn, Function, LinkedIn, Module, Shared};
    let mut lines = Vec::new();
    let numbered = text.lines().map(str::trim).zip(1..);
    for (line, number) in numbered.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        let flaw = |what: String| Err(format!("line {number}: {what}"));
        let [kind, name, patterns] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            let form = "write KIND | NAME | PATTERNS, such as: module | middleware | libmine.so*";
            return flaw(form.into());
        };
        let Ok(kind) = kind.parse() else {
            return flaw(format!("the kinds are {}", LineKind::VARIANTS.join(", ")));
        };
        let names_layer = matches!(kind, Function | Module | Shared | BuiltIn | LinkedIn);
        if names_layer && Layer::named(name).is_none() {
            return flaw(format!("the layers are {}", Layer::ALL.iter().join(", ")));
        }
        if name.is_empty() || patterns.is_empty() {
            return flaw("it needs a name and at least one pattern".into());
        }
        if lines.len() == MOST_LINES {
            return flaw(format!("a map may have {MOST_LINES} lines"));
        }
        let patterns = patterns.split_whitespace().map(Wildcard::new).collect();
        lines.push(MapLine { kind, name: name.to_owned(), patterns });
    }
    Ok(lines)
}
