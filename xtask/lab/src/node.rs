//! One guest, as a test sees it.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::channel::Channel;
use crate::process::{DEFAULT_LIMIT, or_panic};
use crate::{GuestOutput, Process, network};

/// One guest. Its commands run in bash, as root, with nothing on standard input.
pub struct Node {
    pub(crate) channel: Arc<Channel>,
}

impl Node {
    /// Runs a command to its end, whatever its status. Panics at the default limit.
    #[track_caller]
    pub fn run(&self, command: &str) -> GuestOutput {
        self.run_within(command, DEFAULT_LIMIT)
    }

    /// Runs a command to its end, and panics if that takes longer than `limit`.
    #[track_caller]
    pub fn run_within(&self, command: &str, limit: Duration) -> GuestOutput {
        or_panic(self.try_run(command, limit))
    }

    /// Is like [`Node::run_within`], but returns an error instead of panicking.
    pub fn try_run(&self, command: &str, limit: Duration) -> Result<GuestOutput> {
        let process = self.try_spawn(command)?;
        let output = process.try_wait(limit)?;
        process.detach();
        Ok(output)
    }

    /// Starts a command and returns at once. Panics if the guest cannot start it.
    #[track_caller]
    pub fn spawn(&self, command: &str) -> Process {
        or_panic(self.try_spawn(command))
    }

    /// Is like [`Node::spawn`], but returns an error instead of panicking.
    pub fn try_spawn(&self, command: &str) -> Result<Process> {
        Process::start(&self.channel, command)
    }

    /// Repeats a command until it succeeds. Use it for a server that does not say when it is ready.
    #[track_caller]
    pub fn wait_until(&self, command: &str) {
        self.run(&format!("until {command}\ndo sleep 0.1; done")).success();
    }

    /// Waits until some process in this guest listens on `port`.
    #[track_caller]
    pub fn wait_for_tcp_listener(&self, port: u16) {
        self.wait_until(&format!("[[ $(ss -Hltn sport = {port}) ]]"));
    }

    /// Waits until some process listens through rdma_cm.
    #[track_caller]
    pub fn wait_for_cm_listener(&self) {
        self.wait_until("[[ $(rdma resource show cm_id) == *LISTEN* ]]");
    }

    /// Returns the guest's number, counted from 1.
    pub fn number(&self) -> usize {
        self.channel.node
    }

    /// The host name, which resolves to the management address.
    pub fn name(&self) -> String {
        format!("node{}", self.number())
    }

    /// Returns the IPv4 address of eth0, the interface of rxe0. It is GID 1.
    pub fn rdma_address(&self) -> Ipv4Addr {
        network::rdma_address(self.number())
    }

    /// Returns the IPv6 address of eth0, the interface of rxe0. It is GID 2.
    pub fn rdma_address_v6(&self) -> Ipv6Addr {
        network::rdma_address_v6(self.number())
    }

    /// Returns the address of eth1, which has no RDMA device.
    pub fn management_address(&self) -> Ipv4Addr {
        network::management_address(self.number())
    }

    /// What the guest's kernel and QEMU have printed.
    pub fn console(&self) -> String {
        self.channel.console()
    }
}

/// Returns a command that lists the RDMA objects of one kind (`qp`, `cq`, `mr`, `cm_id`) that
/// programs hold. It filters out the kernel's objects and does not match on the owner's name,
/// because that name disappears when the owning thread ends.
pub fn held_by_programs(kind: &str) -> String {
    format!("rdma resource show {kind} | grep -v 'comm \\['")
}

/// A command that returns once no program holds a queue pair, a region or an rdma_cm id.
pub fn until_all_is_freed() -> String {
    let held = ["qp", "cm_id", "mr"].map(held_by_programs).join("; ");
    format!("while [[ $({held}) ]]; do sleep 0.2; done")
}
