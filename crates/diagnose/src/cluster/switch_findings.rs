//! The findings about faults that were traced to a switch.

use itertools::Itertools;
use model::cluster::{ClusterFault, Follows};
use model::text::counted;
use model::units::grouped;
use model::{Cause, Confidence, Finding, NextStep};

use super::isolation::{SwitchExtent, SwitchFault};
use super::metric::Metric;
use super::pairs::NodePair;
use super::rail_nodes::{RailNodes, short_list};
use super::switch_map::SwitchMap;

/// `the uplinks of leaf1`, or for two switches that cannot be told apart, what joins them.
pub(super) fn links_of(switches: &SwitchMap, groups: &[usize]) -> String {
    match &switches.names(groups)[..] {
        [] => "the links between leaves".into(),
        [only] => format!("the uplinks of {only}"),
        [a, b] if groups.iter().all(|&it| it < switches.leaves) => {
            format!("the uplinks between {a} and {b}")
        }
        names => format!("the uplinks of {}", names.join(" or ")),
    }
}

/// A fault of these switches, in its form for scripts.
pub(super) fn switch_fault(switches: Vec<String>, rail: Option<String>) -> ClusterFault {
    let (follows, cause) = (Follows::Switch, Cause::SLOW_SWITCH);
    ClusterFault { follows, nodes: Vec::new(), switches, rail, cause }
}

/// The step that finds the cable, once the switch is known.
pub(super) fn look_at_switch(switches: &SwitchMap) -> NextStep {
    match switches.is_infiniband {
        true => NextStep::with_command("Find the cable, by its rate or its errors. As root on any node", "rdmalens fabric"),
        false => "Look at the state, rate and errors of those links on the switch. On InfiniBand, `rdmalens fabric` does that.".into(),
    }
}

/// All nodes of these leaves are gone, while others are up. `why` is the finding about one of them.
pub(super) fn leaves_gone(leaves: &[String], nodes: &str, why: &Finding) -> Finding {
    let summary = format!(
        "Every node on {} is gone, so the fault is there and not in the nodes",
        short_list(leaves.to_vec())
    );
    Finding::new("cluster.leaf-gone", Cause::SLOW_SWITCH, summary)
        .confidence(Confidence::Likely)
        .evidence(format!("they are {nodes}"))
        .evidence(&why.summary)
        .next(
            "Look at that switch and its uplinks, and at the rack's power and management network.",
        )
}

impl RailNodes<'_> {
    pub fn bad_switch(&self, fault: &SwitchFault) -> Finding {
        let SwitchFault { groups, extent, retest, .. } = fault;
        let (links, on) = (links_of(self.switches, groups), &self.on_rail);
        let verb = if retest.bad == [Metric::Failure] { "fail" } else { "are slow" };
        let summary = match extent {
            SwitchExtent::Uplinks => {
                format!("Pairs that cross {links} {verb}{on}, whichever nodes they join")
            }
            SwitchExtent::SomeUplinks => {
                format!("Some pairs that cross {links} {verb}{on}, so one of those links is bad")
            }
            SwitchExtent::UplinkOfNode(node) => {
                format!(
                    "{} is slow across {links}{on}, and not within its leaf, so its route takes a bad one",
                    self.name(*node)
                )
            }
            SwitchExtent::Whole => {
                format!(
                    "Pairs through the switch {} {verb}{on}, within it and to others",
                    self.switches.names(groups).join(", ")
                )
            }
        };
        let tried = retest.tries.iter().map(|it| self.pair_name(it.0)).unique();
        let failure = retest.tries.iter().find_map(|it| it.1.failure.as_ref());
        let share = format!(
            "{} of the {}",
            grouped(fault.outliers as u64),
            counted(fault.crossing_pairs as u64, "pair")
        );
        let behind = groups.iter().map(|&it| &self.switches.groups[it]);
        let details = behind.clone().flat_map(|it| it.details.iter().cloned());
        Finding::new("cluster.slow-switch", Cause::SLOW_SWITCH, summary)
            .confidence(if matches!(extent, SwitchExtent::UplinkOfNode(_)) {
                Confidence::Possible
            } else {
                Confidence::Likely
            })
            .evidence_lines(retest.bad.iter().filter_map(|&it| self.switch_figures(it, fault)))
            .evidence_lines(failure.map(|it| format!("alone: {}", it.summary)))
            .evidence(format!(
                "{share} that cross them stood out; retested alone: {}",
                short_list(tried)
            ))
            .evidence_lines(behind.map(|it| {
                format!("behind {}: {}", it.name, self.facts.list(it.nodes.iter().copied()))
            }))
            .evidence_lines(details.unique())
            .next(look_at_switch(self.switches))
            .next_if(
                groups.len() > 1,
                "To tell which switch it is, add nodes of another leaf to the run.",
            )
            .next(self.check_step("Look at one of the pairs closely", retest.tries[0].0))
    }

    fn switch_figures(&self, metric: Metric, fault: &SwitchFault) -> Option<String> {
        let tries = || fault.retest.tries.iter().map(|it| &it.1);
        let first = fault.retest.tries[0].0[0];
        let beneath = fault
            .groups
            .iter()
            .map(|&it| &self.switches.groups[it])
            .find(|it| it.nodes.contains(&first));
        let name = beneath.map_or("a leaf", |it| &it.name);
        let what = match metric {
            Metric::Sending => format!("out of {name}"),
            Metric::Receiving => format!("into {name}"),
            Metric::RoundTrip => "round trip".into(),
            _ => "connecting".into(),
        };
        let mut line = format!("{what}: {} alone", metric.span(tries())?);
        if let Some(within) = metric.best(fault.within.iter()).map(|it| metric.show(it)) {
            let place = if fault.groups.len() == 1 { "within it" } else { "within them" };
            line += &format!("; {place} {within} at best");
        } else if let Some(others) = metric.span(fault.retest.controls.iter()) {
            line += &format!("; other pairs {others}");
        }
        Some(line + &self.missed_limit(metric, metric.best(tries())?))
    }

    /// A line of evidence, if all these pairs cross the same uplinks.
    pub fn common_uplinks(&self, pairs: &[NodePair]) -> Option<String> {
        let groups = Some(self.switches.shared_by(pairs)).filter(|it| !it.is_empty())?;
        Some(format!("all of them cross {}", links_of(self.switches, &groups)))
    }

    /// A line of evidence, if no test could tell the node from its leaf.
    pub fn alone_on_leaf(&self, node: usize) -> Option<String> {
        let leaf = &self.switches.groups[self.switches.leaf_of(node)?];
        (leaf.nodes.len() == 1).then(|| {
            format!(
                "it is the run's only node on {}, so that switch or its uplinks could be the cause",
                leaf.name
            )
        })
    }
}
