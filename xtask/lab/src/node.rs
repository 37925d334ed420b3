//! One guest, as a test sees it.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::channel::Channel;
use crate::process::{DEFAULT_LIMIT, or_panic};
use crate::{Output, Process, network};

/// Commands run in bash, as root, with nothing on standard input.
pub struct Node {
    pub(crate) channel: Arc<Channel>,
}

impl Node {
    /// Runs a command to its end, whatever its status. Panics at the default limit.
    #[track_caller]
    pub fn run(&self, command: &str) -> Output {
        self.run_within(command, DEFAULT_LIMIT)
    }

    #[track_caller]
    pub fn run_within(&self, command: &str, limit: Duration) -> Output {
        or_panic(self.try_run(command, limit))
    }

    pub fn try_run(&self, command: &str, limit: Duration) -> Result<Output> {
        let process = self.try_spawn(command)?;
        let output = process.try_wait(limit)?;
        process.detach();
        Ok(output)
    }

    #[track_caller]
    pub fn spawn(&self, command: &str) -> Process {
        or_panic(self.try_spawn(command))
    }

    pub fn try_spawn(&self, command: &str) -> Result<Process> {
        Process::start(&self.channel, command)
    }

    /// Repeats a command until it succeeds: for a server that does not say when it is ready.
    #[track_caller]
    pub fn wait_until(&self, command: &str) {
        self.run(&format!("until {command}\ndo sleep 0.1; done")).success();
    }

    #[track_caller]
    pub fn wait_for_tcp_listener(&self, port: u16) {
        self.wait_until(&format!("[[ $(ss -Hltn sport = {port}) ]]"));
    }

    /// Waits until some process listens through rdma_cm.
    #[track_caller]
    pub fn wait_for_cm_listener(&self) {
        self.wait_until("[[ $(rdma resource show cm_id) == *LISTEN* ]]");
    }

    /// Counted from 1.
    pub fn number(&self) -> usize {
        self.channel.node
    }

    /// The host name, which resolves to the management address.
    pub fn name(&self) -> String {
        format!("node{}", self.number())
    }

    /// On eth0, under rxe0; GID 1.
    pub fn rdma_address(&self) -> Ipv4Addr {
        network::rdma_address(self.number())
    }

    /// On eth0, under rxe0; GID 2.
    pub fn rdma_address_v6(&self) -> Ipv6Addr {
        network::rdma_address_v6(self.number())
    }

    /// On eth1, which has no RDMA device.
    pub fn management_address(&self) -> Ipv4Addr {
        network::management_address(self.number())
    }

    /// What the guest's kernel and QEMU have printed.
    pub fn console(&self) -> String {
        self.channel.console()
    }
}

/// A command that lists the RDMA objects of one kind (`qp`, `cq`, `mr`, `cm_id`) that programs hold.
/// It goes by leaving out the kernel's, since an object loses its owner's name with its thread.
pub fn held_by_programs(kind: &str) -> String {
    format!("rdma resource show {kind} | grep -v 'comm \\['")
}

/// A command that returns once no program holds a queue pair, a region or an rdma_cm id.
pub fn until_all_is_freed() -> String {
    let held = ["qp", "cm_id", "mr"].map(held_by_programs).join("; ");
    format!("while [[ $({held}) ]]; do sleep 0.2; done")
}
