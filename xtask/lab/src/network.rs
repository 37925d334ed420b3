//! The guests' two Ethernet links. QEMU carries each frame as one datagram on a unix socket.

use std::net::{Ipv4Addr, Ipv6Addr, Shutdown};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::net::{SendFlags, SocketAddrUnix, sendto};

/// The numbers of the two links, eth0 and eth1.
const LINKS: [u8; 2] = [0, 1];

// guest/setup.sh assigns these addresses.

pub(crate) fn rdma_address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, node as u8)
}

pub(crate) fn rdma_address_v6(node: usize) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, node as u16)
}

pub(crate) fn management_address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 51, 100, node as u8)
}

pub(crate) fn hosts_file(hosts: usize) -> String {
    let nodes = (1..=hosts).map(|node| format!("{} node{node}\n", management_address(node)));
    format!("127.0.0.1 localhost\n::1 localhost\n{}", nodes.collect::<String>())
}

fn mac_address(link: u8, node: usize) -> [u8; 6] {
    [0x52, 0x54, 0, 0, link, node as u8]
}

fn guest_socket(link: u8, node: usize) -> String {
    format!("eth{link}.node{node}")
}

fn switch_socket(link: u8, node: usize) -> String {
    format!("eth{link}.port{node}")
}

/// Returns whether the guests need no switch. Two guests send straight to each other, which keeps
/// this process out of a benchmark's path.
fn is_direct(hosts: usize) -> bool {
    hosts == 2
}

/// QEMU's options for a node's adapters, with paths relative to the lab's folder.
pub(crate) fn qemu_arguments(node: usize, hosts: usize) -> Vec<String> {
    let adapter = |link| {
        let local = guest_socket(link, node);
        let remote =
            if is_direct(hosts) { guest_socket(link, 3 - node) } else { switch_socket(link, node) };
        let ends =
            format!("local.type=unix,local.path={local},remote.type=unix,remote.path={remote}");
        let mac = mac_address(link, node).map(|byte| format!("{byte:02x}")).join(":");
        [
            "-netdev".to_owned(),
            format!("dgram,id=eth{link},{ends}"),
            "-device".to_owned(),
            format!("virtio-net-pci,netdev=eth{link},mac={mac},romfile="),
        ]
    };
    LINKS.into_iter().flat_map(adapter).collect()
}

/// The switches that `hosts` guests need: one for each link, or none.
pub(crate) fn start_switches(folder: &Path, hosts: usize) -> Result<Vec<Switch>> {
    let links = LINKS.into_iter().filter(|_| !is_direct(hosts));
    links.map(|link| Switch::start(folder, link, hosts)).collect()
}

pub(crate) struct Switch(Arc<[Port]>);

impl Switch {
    fn start(folder: &Path, link: u8, hosts: usize) -> Result<Switch> {
        let ports: Result<Arc<[Port]>> = (1..=hosts).map(|n| Port::open(folder, link, n)).collect();
        let ports = ports.with_context(|| format!("cannot bind in {}", folder.display()))?;
        for ingress in 0..hosts {
            let ports = Arc::clone(&ports);
            thread::spawn(move || forward(&ports, &ports[ingress]));
        }
        Ok(Switch(ports))
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        for port in self.0.iter() {
            // The shutdown ends the port's thread.
            let _ = port.socket.shutdown(Shutdown::Both);
        }
    }
}

fn forward(ports: &[Port], ingress: &Port) {
    let mut buffer = vec![0; 1 << 17];
    while let Ok(length @ 1..) = ingress.socket.recv(&mut buffer) {
        let frame = &buffer[..length];
        match ports.iter().find(|port| frame.starts_with(&port.mac)) {
            Some(port) => port.send(frame),
            None => ports.iter().filter(|p| p.mac != ingress.mac).for_each(|p| p.send(frame)),
        }
    }
}

struct Port {
    socket: UnixDatagram,
    guest: SocketAddrUnix,
    mac: [u8; 6],
    stalled: AtomicBool,
}

impl Port {
    fn open(folder: &Path, link: u8, node: usize) -> Result<Port> {
        let socket = UnixDatagram::bind(folder.join(switch_socket(link, node)))?;
        socket.set_write_timeout(Some(Duration::from_millis(500)))?;
        let guest = SocketAddrUnix::new(folder.join(guest_socket(link, node)))?;
        Ok(Port { socket, guest, mac: mac_address(link, node), stalled: AtomicBool::new(false) })
    }

    /// Sends a frame, and waits if the guest is slow, so that the switch adds no loss. If the guest
    /// has stopped reading, its frames are dropped so that the other guests are not held up.
    fn send(&self, frame: &[u8]) {
        let wait =
            if self.stalled.load(Relaxed) { SendFlags::DONTWAIT } else { SendFlags::empty() };
        self.stalled.store(sendto(&self.socket, frame, wait, &self.guest).is_err(), Relaxed);
    }
}
