//! Finds the node or the pair of nodes that is at fault in a cluster.
//!
//! A test always involves two nodes, so a bad result does not say which of them is to blame. It
//! may also be chance. [`isolate_faults`] goes from the results of one rail to a named node in
//! these steps:
//!
//! 1. **Work out what is usual.** For bandwidth, round trip and connection rate, the usual figure
//!    is the median of the better half of the pairs.
//! 2. **Check the rail as a whole.** If every pair failed, no node stands out and the search ends.
//!    If even the best pair misses the [`RailLimits`], also when it runs alone, the whole cluster
//!    is reported as slow.
//! 3. **List the outliers**, the worst first. These are the pairs that failed, missed a limit, or
//!    are far from the usual figure.
//! 4. **Retest each outlier alone**, up to four times, in turn with healthy pairs. One good try
//!    clears it. If a third or more of a node's pairs are outliers, that node is retested with up
//!    to three other partners. When it is bad with all of them, the fault is in the node.
//!    Otherwise the pair is retested by itself, and a fault that remains is on the path between
//!    the two.
//! 5. **Look for a shared link.** Pairs that were slow in the same round and healthy alone are run
//!    together again. If they slow each other and other pairs do not, they share a link.
//!
//! With a [`SwitchMap`], `switch_search` retests switches before step 4, and `switch_merge` puts together
//! the bad pairs that share one. With `--repeat`, `soak` adds up what each pass found.
//!
//! This module sends no traffic. It asks a [`PairRunner`] for each retest.
//!
//! The coordinator collects [`ClusterFacts`] about the nodes, a [`ClusterRail`] for each rail and a
//! [`PairTest`] for each pair. [`ClusterReportBuilder`] turns these and each rail's
//! [`FaultIsolation`] into the findings and the report.

mod dropouts;
mod facts;
mod fault_findings;
mod health;
mod isolation;
mod limits;
mod metric;
mod outliers;
mod pairs;
mod port_findings;
mod rail;
mod rail_nodes;
mod report;
mod retest;
mod setup;
mod shared_link;
mod soak;
mod soak_counts;
mod soak_findings;
#[cfg(test)]
mod soak_tests;
mod switch_findings;
mod switch_map;
mod switch_merge;
mod switch_search;
#[cfg(test)]
mod switch_tests;
#[cfg(test)]
mod tests;
mod thresholds;
mod topology;
mod unconfirmed;
mod verdicts;

pub use dropouts::{rank_cannot_join, rank_zero_not_found};
pub use facts::{ClusterFacts, Dropout, MissingRank, NodeFacts};
pub use isolation::{FaultIsolation, isolate_faults};
pub use limits::RailLimits;
pub use pairs::{NodePair, PairRunner, PairTest};
pub use rail::{Attachment, ClusterRail};
pub use report::{ClusterReportBuilder, RailTests};
pub use switch_map::SwitchMap;
pub use topology::TopologyIndex;
