//! The blocks that a report is made of, whether it goes to a terminal or to a browser.

use itertools::Itertools;
use model::cluster::ClusterResult;
use model::connect::Alone;
use model::explain::Dump;
use model::fabric::FabricGraph;
use model::profile::{Frame, Phase, ProfileResult, Stack};
use model::{Finding, Report, Severity};

/// A place to write a report to. Blocks appear in the order of the calls.
///
/// Callers pass text as it is, even if it came from a log or a peer. The page must escape it.
pub(crate) trait Page {
    /// Separates what follows from what came before. Several calls in a row make one gap.
    fn gap(&mut self);
    /// Writes the sentence that sums up the report. It is called first, or not at all.
    fn headline(&mut self, headline: &Headline);
    /// Starts a section.
    fn heading(&mut self, text: &str);
    /// Writes sentences that belong to no one section.
    fn paragraph(&mut self, text: &str);
    /// Writes sentences that belong to the current section.
    fn note(&mut self, text: &str);
    /// Writes a shell command. No line break is added to it, so that it can be pasted.
    fn command(&mut self, text: &str);
    /// Writes one entry of a list. The entries line up if all give the same `width` of label.
    fn fact(&mut self, label: &str, width: usize, text: &str);
    /// Writes every cell of a table, and its footnote.
    fn table(&mut self, table: &Table);
    /// Writes a finding with its evidence and its next steps.
    fn finding(&mut self, finding: &Finding);
    /// Writes each layer's share of the time, as figures and bars.
    fn layers(&mut self, layers: &LayerStack<'_>);
    /// Writes the words of a hex dump from a log, each with its meaning.
    fn dump(&mut self, dump: &Dump);
    /// Draws a chart, if the page can. A terminal cannot, so a table must give the figures too.
    fn picture(&mut self, picture: Picture<'_>);
}

/// The sentence that sums up a report.
pub(crate) struct Headline {
    /// Chooses the colour. `Info` is good news.
    pub severity: Severity,
    pub text: String,
}

/// A table whose first column names the rows, and whose other columns hold figures.
#[derive(Default)]
pub(crate) struct Table {
    /// Titles above the header, each with how many columns it spans. They start at the second.
    pub groups: Vec<(String, usize)>,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Whether it takes the first two columns to tell the rows apart.
    pub has_two_name_columns: bool,
    pub footnote: Option<&'static str>,
    /// If set, a browser hides the table under this title, because a chart shows the same.
    pub folded: Option<&'static str>,
}

/// A column's title, and the function that gives a row's cell if the row has one.
pub(crate) type TableColumn<'a, Row> = (&'a str, &'a dyn Fn(&Row) -> Option<String>);

impl Table {
    /// A table with no rows yet.
    pub fn new(header: &[&str]) -> Self {
        Self { header: header.iter().map(|title| title.to_string()).collect(), ..Self::default() }
    }

    /// Adds columns on the right, with a cell for each of `rows`. An empty column is left out.
    pub fn add_columns<Row>(&mut self, rows: &[&Row], columns: &[TableColumn<'_, Row>]) {
        self.rows.resize(rows.len(), Vec::new());
        for (title, cell) in columns {
            if rows.iter().any(|row| cell(row).is_some()) {
                self.header.push(title.to_string());
                for (line, row) in self.rows.iter_mut().zip(rows) {
                    line.push(cell(row).unwrap_or_else(|| "-".into()));
                }
            }
        }
    }
}

/// The time of each layer of the RDMA stack, in one phase of a profile.
pub(crate) struct LayerStack<'a> {
    pub phase: &'a Phase,
    /// The length of the recordings that saw time outside. It is added up, as that time is.
    pub wall_ns: u64,
    /// Whether time outside the program, in kernel workers and interrupts, was recorded.
    pub has_outside: bool,
}

/// The shares of one layer, or the sum of all layers.
pub(crate) struct LayerRow<'a> {
    pub name: &'a str,
    /// The share of the threads' time that they ran in this layer, from 0 to 1.
    pub cpu: f64,
    /// The share that they were blocked in it.
    pub wait: f64,
    /// The time outside the program: as text, and as a number of busy CPUs for the bar.
    pub outside: (String, f64),
}

/// A chart, with the data to draw it from.
pub(crate) enum Picture<'a> {
    Waterfall(&'a Alone),
    Latency(&'a Report),
    Bandwidth(&'a Report),
    /// Lists of stacks, each with its frames.
    Flames(&'a [(&'a [Frame], &'a [Stack])]),
    Timeline(&'a ProfileResult),
    HeatMaps(&'a ClusterResult),
    Fabric(&'a FabricGraph<'a>),
}

/// A share from 0 to 1 as a table's cell.
pub(crate) fn percent(share: f64) -> String {
    match share {
        0.0 => "-".into(),
        ..0.0005 => "<0.1%".into(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

impl LayerStack<'_> {
    /// A row for each layer. There is always one for `unknown`, to show that no time is hidden.
    pub fn rows(&self) -> Vec<LayerRow<'_>> {
        let unknown = model::profile::Layer::Unknown.name();
        let layers = self.phase.layers.iter();
        let mut rows: Vec<_> =
            layers.map(|it| self.row(&it.name, [it.cpu_ns, it.wait_ns, it.outside_ns])).collect();
        if rows.iter().all(|row| row.name != unknown) {
            rows.push(self.row(unknown, [0; 3]));
        }
        rows
    }

    pub fn total(&self) -> LayerRow<'_> {
        use model::profile::Time::{Cpu, Outside, Wait};
        self.row("all", [Cpu, Wait, Outside].map(|time| self.phase.total(time)))
    }

    fn row<'a>(&self, name: &'a str, [cpu_ns, wait_ns, outside_ns]: [u64; 3]) -> LayerRow<'a> {
        let outside = match (self.has_outside, self.wall_ns) {
            (false, _) => (String::new(), 0.0),
            (true, 0) if outside_ns > 0 => (model::units::time(outside_ns), 0.0),
            (true, wall_ns) => {
                let cpus = outside_ns as f64 / wall_ns.max(1) as f64;
                (percent(cpus), cpus)
            }
        };
        let share = |ns: u64| ns as f64 / self.phase.program_ns().max(1) as f64;
        LayerRow { name, cpu: share(cpu_ns), wait: share(wait_ns), outside }
    }

    pub fn outside_title(&self) -> &'static str {
        match (self.has_outside, self.wall_ns) {
            (false, _) => "",
            (true, 0) => "outside",
            (true, _) => "outside, of one CPU",
        }
    }

    /// Says what the percentages are shares of.
    pub fn whole(&self) -> String {
        format!("100% is {} of threads' time", model::units::time(self.phase.program_ns()))
    }
}

/// The word that a finding starts with.
pub(crate) fn lead(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "Failed",
        Severity::Warning => "Warning",
        Severity::Info => "Note",
    }
}

/// A finding's cause, with its confidence unless it is certain: `peer-lost, likely`.
pub(crate) fn tag(finding: &Finding) -> String {
    match finding.confidence {
        model::Confidence::Certain => finding.cause.to_string(),
        doubt => format!("{}, {doubt}", finding.cause),
    }
}

/// The facts that are known, as a list with commas.
pub(crate) fn joined(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().join(", ")
}

/// ` on NAME`, or nothing if there is no name.
pub(crate) fn on(name: Option<impl std::fmt::Display>) -> String {
    name.map(|name| format!(" on {name}")).unwrap_or_default()
}

/// The first `most` characters of `text`, and `…` if there were more.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.to_owned(),
    }
}
