//! What a server says as it starts.

use std::net::SocketAddr;

use model::Machine;
use model::limits::{Limit, Limits};
use model::shell;

use super::{BOLD, Terminal};
use crate::page::Page;

const LABEL: usize = 7;

/// What a server prints as it starts: where it listens, its ports, its limits, and the command for
/// a client.
///
/// `key` says where the key came from, and is `None` for an open server. `columns` is as for
/// [`text`](crate::text).
pub fn banner(
    machine: &Machine,
    address: SocketAddr,
    key: Option<&str>,
    limits: &Limits,
    columns: Option<usize>,
) -> String {
    let mut page = Terminal::new(columns);
    let (place, host) = match address.ip() {
        ip if ip.is_unspecified() => ("every address".to_owned(), machine.name.clone()),
        ip => (ip.to_string(), ip.to_string()),
    };
    page.heading(&format!("Listening on port {} of {place}", address.port()));
    for port in &machine.ports {
        page.fact("RDMA", LABEL, &port.to_string());
    }
    if let Some(reason) = machine.no_rdma_because() {
        page.fact("RDMA", LABEL, &format!("none, so tests will use TCP: {reason}"));
    }
    let access = match key {
        Some(from) => format!("from {from}; the client needs the same"),
        None => "none: anyone who can reach this port may run tests".to_owned(),
    };
    page.fact("key", LABEL, &access);
    let limits = [
        Limit::Clients.show(limits.clients),
        Limit::Connections.show(limits.total.connections),
        Limit::Threads.show(limits.total.threads),
        Limit::Memory.show(limits.total.memory_bytes),
        format!("{} a test", Limit::Time.show(limits.time_ns)),
    ];
    page.fact("limits", LABEL, &limits.join(", "));
    page.gap();
    page.line("", "On the client, run:");
    let port = shell::server_flags(None, address.port());
    page.verbatim(BOLD, &format!("  rdmalens check {}{port}", shell::name(&host, "HOST")));
    page.finish()
}
