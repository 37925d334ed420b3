//! What the findings about one rail have in common: the names of its nodes and pairs, and advice.

use model::cluster::without_rank;
use model::hostlist::split_port;
use model::{NextStep, shell};

use super::facts::ClusterFacts;
use super::limits::RailLimits;
use super::pairs::{NodePair, PairTest};
use super::setup::Setups;
use super::switch_map::SwitchMap;
use crate::evidence::first_few;

/// The most pairs or counters in one line of evidence.
const MOST_LISTED: usize = 4;

pub(super) const RAISE_SERVER_LIMIT: &str = "Raise that limit of `rdmalens serve`, such as --max-clients, or use --ssh, whose servers have none.";

/// The nodes of one rail and their tests, from which findings are written.
pub(super) struct RailNodes<'a> {
    pub facts: &'a ClusterFacts,
    pub setups: &'a Setups,
    /// ` on mlx5_0:1`, or nothing if it is the only rail.
    pub on_rail: String,
    pub limits: &'a RailLimits,
    pub switches: &'a SwitchMap,
    /// The tests of the pattern.
    pub tests: &'a [PairTest],
}

impl RailNodes<'_> {
    pub fn name(&self, node: usize) -> &str {
        &self.facts.nodes[node].name
    }

    pub fn pair_name(&self, [from, to]: NodePair) -> String {
        format!("{} to {}", self.name(from), self.name(to))
    }

    /// The node's name for a command line: without its rank or port, and safe to paste.
    pub fn shell_name(&self, node: usize) -> String {
        shell::name(split_port(without_rank(self.name(node))).0, "NODE").to_string()
    }

    /// A step that has the user run `rdmalens check` between the two nodes, or `bandwidth` if
    /// the trouble was seen in GPU memory.
    pub fn check_step(&self, text: &str, pair: NodePair) -> NextStep {
        let job = &self.facts.job;
        let [from, to] = pair.map(|node| self.shell_name(node));
        let [from_port, port] = pair.map(|node| split_port(self.name(node)).1.unwrap_or(job.port));
        let flags = shell::server_flags(job.ssh_command.as_deref(), port);
        // `--port` applies to both servers, so `--from` works only if they use the same port.
        let (text, from_flag) = match from_port == port {
            true => (text.to_owned(), format!(" --from {from}")),
            false => (format!("{text}, on {from}"), String::new()),
        };
        let command = match self.gpu_flags() {
            Some(memory) => format!("rdmalens bandwidth {to}{from_flag}{flags}") + &memory,
            None => format!("rdmalens check {to}{from_flag}{flags}"),
        };
        NextStep::with_command(text, command)
    }

    /// The flags that ask for the run's kinds of memory, if it used a GPU's.
    pub fn gpu_flags(&self) -> Option<String> {
        self.facts.job.tests.iter().find_map(|test| match test {
            model::Test::Transfer(plan) if plan.uses_gpu() => {
                let verify = if plan.verify { " --verify" } else { "" };
                Some(format!(
                    " --memory {} --peer-memory {}{verify}",
                    plan.memory, plan.peer_memory
                ))
            }
            _ => None,
        })
    }
}

/// The first few items, and a count of the rest.
pub(super) fn short_list(items: impl IntoIterator<Item = String>) -> String {
    first_few(items, MOST_LISTED).join(", ")
}
