//! Routes and priority flow control.

use std::net::Ipv4Addr;

use super::{all, ask, attribute, number};

/// The index of the interface through which packets from `source` reach `destination`.
pub fn route(source: Ipv4Addr, destination: Ipv4Addr) -> Option<u32> {
    const ROUTE_TYPE_AT: usize = 7;
    // This is a `struct rtmsg` that asks about two whole addresses.
    let header = [libc::AF_INET as u8, 32, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let to = attribute(libc::RTA_DST, &destination.octets());
    let from = attribute(libc::RTA_SRC, &source.octets());
    let mut interface = None;
    let asked = ask(None, libc::RTM_GETROUTE, 0, &[&header[..], &to, &from].concat(), |body| {
        let is_unicast = body.get(ROUTE_TYPE_AT) == Some(&libc::RTN_UNICAST);
        let attributes = body.get(header.len()..).filter(|_| is_unicast);
        interface = attributes.and_then(|it| number(it, libc::RTA_OIF));
    });
    asked.unwrap_or_else(|error| log::debug!("netlink cannot read the route: {error}"));
    interface
}

/// The priorities that have priority flow control, as `dcb pfc show` prints them.
pub fn lossless_priorities(interface: &str) -> Option<Vec<u8>> {
    // From linux/rtnetlink.h and linux/dcbnl.h.
    const GET_DCB: u16 = 78;
    const IEEE_GET: u8 = 21;
    const INTERFACE_NAME: u16 = 1;
    const IEEE: u16 = 13;
    const IEEE_PFC: u16 = 2;

    let name = attribute(INTERFACE_NAME, &[interface.as_bytes(), &[0]].concat());
    let mut enabled = None;
    let asked = ask(None, GET_DCB, 0, &[&[0, IEEE_GET, 0, 0], &name[..]].concat(), |body| {
        let ieee = all(body.get(4..).unwrap_or_default(), IEEE);
        enabled = ieee.flat_map(|ieee| all(ieee, IEEE_PFC)).find_map(|pfc| pfc.get(1).copied());
    });
    asked.unwrap_or_else(|error| log::debug!("netlink cannot read priority flow control: {error}"));
    enabled.map(|bits| (0..8).filter(|priority| bits >> priority & 1 == 1).collect())
}
