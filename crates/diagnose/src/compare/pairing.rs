//! Which figure of one result is set against which of the other.

use std::collections::{HashMap, VecDeque};

use model::cluster::ClusterResult;
use model::{Cause, Finding, Report, Via};

use super::Named;
use super::figures::Figure;

pub(super) struct Paired {
    /// The old figure and the new.
    pub both: Vec<[Figure; 2]>,
    pub gone: Vec<Figure>,
    pub added: Vec<Figure>,
}

/// A figure that a result holds twice, as of a size that was given twice, is paired turn by turn.
pub(super) fn pair(old: Vec<Figure>, new: Vec<Figure>) -> Paired {
    let mut places: HashMap<String, VecDeque<usize>> = HashMap::new();
    for (place, figure) in new.iter().enumerate() {
        places.entry(figure.name.clone()).or_default().push_back(place);
    }
    let mut unused: Vec<Option<Figure>> = new.into_iter().map(Some).collect();
    let (mut both, mut gone) = (Vec::new(), Vec::new());
    for figure in old {
        let Some(places) = places.get_mut(&figure.name) else {
            gone.push(figure);
            continue;
        };
        both.extend(places.pop_front().and_then(|it| unused[it].take()).map(|new| [figure, new]));
    }
    Paired { both, gone, added: unused.into_iter().flatten().collect() }
}

/// Why no figure of one may be set against a figure of the other, even if it has the same name.
pub(super) fn mismatch((old_file, old): Named<'_>, (new_file, new): Named<'_>) -> Option<Finding> {
    let transport = |via: Via| if via.is_rdma() { "RDMA" } else { via.title() };
    if let Some((before, after)) = old.via.zip(new.via)
        && transport(before) != transport(after)
    {
        let [was, is] = [before, after].map(transport);
        let summary = format!("{new_file} measured {is}, and {old_file} measured {was}");
        return Some(match before.is_rdma() {
            true => Finding::new("TODO", Cause::REGRESSION, summary).next(
                "Unless --via asked for that, see why there is no RDMA, on both machines: rdmalens doctor",
            ),
            false => Finding::new("TODO", Cause::INCONCLUSIVE, summary).next(NEW_BASELINE),
        });
    }
    let summary = match (&old.cluster, &new.cluster) {
        (None, None) => {
            let port =
                only_port(old).filter(|port| new.has_several_rails() && !has_rail(new, port))?;
            format!("{old_file} measured {port}, which is not among the rails of {new_file}")
        }
        (Some(before), Some(after)) => format!("{new_file} {} {old_file}", unlike(before, after)?),
        _ => format!("Only one of {old_file} and {new_file} is a cluster's result"),
    };
    Some(Finding::new("TODO", Cause::INCONCLUSIVE, summary).next(NEW_BASELINE))
}

const NEW_BASELINE: &str = "Save a baseline with the command that made the newer result.";

fn only_port(report: &Report) -> Option<String> {
    report.hosts.first().filter(|_| !report.has_several_rails())?.port_name()
}

fn has_rail(report: &Report, port: &str) -> bool {
    report.rails.iter().any(|rail| rail.name == port)
        || report.hosts.iter().step_by(2).any(|host| host.port_name().as_deref() == Some(port))
}

/// In words that stand between the new file's name and the old one's.
fn unlike(old: &ClusterResult, new: &ClusterResult) -> Option<&'static str> {
    // A title ends with the test's length in brackets, which does not change what it measures.
    let without_length = |title: &str| title.split(" (").next().unwrap_or_default().to_owned();
    let ran: Vec<String> = new.tests.iter().map(|it| without_length(it)).collect();
    let names_rails = |it: &ClusterResult| it.pairs.first().map(|pair| pair.rail.is_some());
    if old.pattern != new.pattern && (old.pattern.is_loaded() || new.pattern.is_loaded()) {
        Some("loaded the links with another pattern than")
    } else if old.tests.iter().any(|it| !ran.contains(&without_length(it))) {
        Some("did not run all the tests of")
    } else if (names_rails(old), names_rails(new)) == (Some(false), Some(true)) {
        Some("has several rails, and none can be matched to the one unnamed rail of")
    } else {
        None
    }
}
