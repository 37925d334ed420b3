//! The flags that say which nodes take part, and how they are reached.

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use cluster::{LaunchedJob, NodeSource, Schedule};
use model::hostlist;
use session::ssh::Ssh;

use crate::flags::List;
use crate::launcher;

const LARGEST_FILE_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Nodes (under srun or mpirun, the ranks)")]
pub struct NodeFlags {
    /// Where `rdmalens serve` runs: node[01-64],login:18600
    #[arg(long, value_name = "LIST", value_parser = hostlist::expand)]
    hosts: Option<List<String>>,
    /// The same from a file, as for mpirun or pdsh
    #[arg(long, value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Start the servers through ssh, for this run only. It must need no password
    #[arg(long)]
    pub ssh: bool,
    /// The same, with this program and options [default: $RDMALENS_SSH, or ssh]
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new())]
    pub ssh_command: Option<String>,
    /// Rank 0's host, if the ranks cannot find it themselves
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    coordinator: Option<String>,
    /// A folder that all ranks see, where rank 0 says where it is [default: the home folder]
    #[arg(long, value_name = "DIR")]
    shared: Option<PathBuf>,
    /// The servers' TCP port, or rank 0's [default: 18520; with --ssh or ranks, a free one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub port: Option<u16>,
}

impl NodeFlags {
    pub fn is_over_ssh(&self) -> bool {
        self.ssh || self.ssh_command.is_some()
    }

    pub fn source(&self, schedule: &Schedule, ssh: Ssh) -> anyhow::Result<NodeSource> {
        let is_listed = self.hosts.is_some() || self.hostfile.is_some();
        // A shell from `srun --pty` looks like rank 0. If the user lists hosts there, the list counts.
        let is_typed = is_listed && launcher::may_be_a_shell();
        if let Some(rank) = launcher::rank().filter(|rank| rank.of > 1 && !is_typed) {
            ensure!(
                !is_listed && !self.is_over_ssh(),
                "under srun or mpirun the ranks are the nodes: leave out --hosts, --hostfile and --ssh"
            );
            ensure!(
                rank.number < rank.of && rank.of as usize <= hostlist::MOST_HOSTS,
                "the launcher says that this is rank {} of {}",
                rank.number,
                rank.of
            );
            let (first_host, hosts) = launcher::hosts(rank);
            return Ok(NodeSource::Ranks(LaunchedJob {
                rank: rank.number,
                size: rank.of,
                job: launcher::job(rank),
                coordinator: self.coordinator.clone(),
                hosts,
                own_host: launcher::own_host(),
                first_host,
                shared_folder: self.shared.clone().or_else(std::env::home_dir),
                port: self.port.unwrap_or(0),
            }));
        }
        let mut hosts = self.hosts.clone().unwrap_or_default();
        if let Some(path) = &self.hostfile {
            let text = input::read_text("--hostfile", path, LARGEST_FILE_BYTES)?;
            let name_file = |flaw| anyhow!("--hostfile {}, {flaw}", path.display());
            hosts.extend(hostlist::of_file(&text).map_err(name_file)?);
            ensure!(!hosts.is_empty(), "--hostfile {} names no host", path.display());
        }
        if !is_listed {
            hosts.extend(schedule.from.iter().chain(&schedule.to).cloned());
        }
        if hosts.is_empty() && !is_listed {
            bail!(
                "name the nodes with --hosts or --hostfile, or start two or more ranks with srun or mpirun"
            );
        }
        ensure!(
            self.coordinator.is_none() && self.shared.is_none(),
            "--coordinator and --shared are for the ranks of srun or mpirun"
        );
        let hosts = hostlist::distinct(hosts);
        // This refuses a pattern that does not fit the nodes before any of them is contacted.
        schedule.rounds(&hosts).map_err(anyhow::Error::msg)?;
        match self.is_over_ssh() {
            true => Ok(NodeSource::OverSsh(hosts, ssh)),
            false => Ok(NodeSource::Running(hosts)),
        }
    }
}
