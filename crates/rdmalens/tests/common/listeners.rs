//! Checks on which addresses a process listens.

use std::net::Ipv4Addr;

use crate::harness::eventually;

/// Returns each TCP listener of a process: its address as /proc/net/tcp writes it, and its port.
pub fn tcp_listeners(process: u32) -> Vec<(String, u16)> {
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let own: Vec<_> = files.filter_map(|file| std::fs::read_link(file.path()).ok()).collect();
    let tables = ["tcp", "tcp6"].map(|it| std::fs::read_to_string(format!("/proc/net/{it}")));
    let listener = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let (address, port) = fields[1].split_once(':')?;
        (fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]).into()))
            .then(|| (address.to_owned(), u16::from_str_radix(port, 16).unwrap()))
    };
    tables.iter().flatten().flat_map(|table| table.lines().skip(1)).filter_map(listener).collect()
}

#[track_caller]
pub fn assert_loopback_only(processes: impl Fn() -> Vec<u32>, listeners: usize) {
    let loopback = format!("{:08X}", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    let mut found = Vec::new();
    eventually(|| {
        found = processes().into_iter().flat_map(tcp_listeners).collect();
        found.len() >= listeners
    });
    assert!(found.iter().all(|(address, _)| *address == loopback), "{found:?}");
}
