//! The kernel's RDMA devices and their queue pair 1. The numbers are from rdma/rdma_netlink.h.

use std::io;

use model::machine::PortName;
use netlink_packet_core::NLM_F_DUMP;

use super::{all, ask, attribute, number, text};

const DEVICE_GET: u16 = 1;
pub(super) const QUEUE_PAIR_GET: u16 = 10;

pub(super) const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;
pub(super) const QUEUE_PAIR_NUMBER: u16 = 21;
pub(super) const TYPE: u16 = 26;
const STATE: u16 = 27;

/// The type of queue pair 1. Only queue pair 0 has a lower one.
pub(super) const GENERAL_SERVICES: u32 = 1;

/// Sends an RDMA command whose attributes are all numbers.
pub(super) fn ask_rdma(
    command: u16,
    flags: u16,
    attributes: &[(u16, u32)],
    take: impl FnMut(&[u8]),
) -> io::Result<()> {
    const NLDEV: u16 = 5 << 10;
    let body = attributes.iter().flat_map(|(kind, value)| attribute(*kind, &value.to_ne_bytes()));
    ask(Some(rustix::net::netlink::RDMA), NLDEV | command, flags, &body.collect::<Vec<_>>(), take)
}

/// Each device's index and name.
pub fn devices() -> io::Result<Vec<(u32, String)>> {
    let mut devices = Vec::new();
    ask_rdma(DEVICE_GET, NLM_F_DUMP, &[], |body| {
        devices.extend(number(body, DEVICE_INDEX).zip(text(body, DEVICE_NAME)));
    })?;
    Ok(devices)
}

/// A queue pair's state, as `rdma resource show qp` prints it.
pub(super) fn state(queue_pair: &[u8]) -> Option<&'static str> {
    const STATES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];
    STATES.get(number(queue_pair, STATE)? as usize).copied()
}

/// The state of a port's queue pair 1. We ask for it alone, because a list of all queue pairs costs
/// a firmware command for each.
pub fn management_queue(name: &PortName) -> Option<&'static str> {
    let log =
        |error: &io::Error| log::debug!("netlink cannot read queue pair 1 of {name}: {error}");
    let (index, _) = devices().inspect_err(log).ok()?.into_iter().find(|it| it.1 == name.device)?;
    let (port, mut found) = (u32::from(name.port), None);
    let mut ask_for = |id| {
        let request = [(DEVICE_INDEX, index), (PORT, port), (QUEUE_PAIR_NUMBER, id)];
        ask_rdma(QUEUE_PAIR_GET, 0, &request, |body| {
            found = state(body).filter(|_| number(body, TYPE) == Some(GENERAL_SERVICES));
        })
    };
    // Every port has a queue pair 1, so newer kernels put the port into its id.
    ask_for(port << 24 | 1).or_else(|_| ask_for(1)).inspect_err(log).ok()?;
    found
}

/// The entries of a table, which is an attribute whose own attributes have the next number.
pub(super) fn entries(body: &[u8], table: u16) -> impl Iterator<Item = &[u8]> {
    all(body, table).flat_map(move |it| all(it, table + 1))
}
