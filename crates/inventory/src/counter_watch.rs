//! Reads counters before a run and after it, to see which of them rose.

use model::machine::{Counters, Port, PortName};
use model::path::PathEnd;
use model::snapshot::QUEUE_IN_ERROR;
use model::{Fault, Path, Role, Via};

use crate::counters::{interface_counters, port_counters, rises};
use crate::load::ip_counters;
use crate::netlink::management_queue;
use crate::tree::SystemTree;

/// Watches the counters of one end of a path during a test.
pub struct CounterWatch<'a> {
    end: &'a PathEnd,
    via: Via,
    before: Counters,
}

/// The counters of the RDMA port, or of TCP or UDP, together with those of the interface.
fn read(end: &PathEnd, via: Via) -> Counters {
    let mut counters = match &end.rdma {
        Some(rdma) => SystemTree::live().counters(&rdma.name),
        None => {
            ip_counters().into_iter().filter(|(name, _)| name.starts_with(via.name())).collect()
        }
    };
    counters.extend(end.address.iter().flat_map(|address| interface_counters(&address.interface)));
    counters
}

impl<'a> CounterWatch<'a> {
    /// Takes the first reading at the end of `path` that has `role`.
    pub fn start(path: &'a Path, role: Role) -> Self {
        let (end, via) = (path.end(role), path.via);
        Self { end, via, before: read(end, via) }
    }

    /// Reads no counter, now or at the end. Reading them all would cost more than a few probes do.
    pub fn unread(path: &'a Path, role: Role) -> Self {
        Self { end: path.end(role), via: path.via, before: Counters::new() }
    }

    /// Whether the name of any counter begins with `prefix`. Not every kernel has every counter.
    pub fn has(&self, prefix: &str) -> bool {
        self.before.keys().any(|name| name.starts_with(prefix))
    }

    /// Returns how far each counter rose, and a fault if the port itself has one.
    pub fn finish(&self, has_failed: bool) -> (Counters, Option<Fault>) {
        let now = if self.before.is_empty() { Counters::new() } else { read(self.end, self.via) };
        let rises = rises(&self.before, &now);
        let cm_failed = has_failed && self.via == Via::Cm;
        let fault = self.end.rdma.as_ref().and_then(|it| port_fault(&it.name, &rises, cm_failed));
        (rises, fault)
    }
}

/// We have to look at the port, because no completion says that the link went down. On an
/// unreliable transport, requests do not even fail.
fn port_fault(name: &PortName, rises: &Counters, cm_failed: bool) -> Option<Fault> {
    let port = name.to_string();
    if SystemTree::live().is_down(name) {
        Some(Fault::LinkDown { port, state: "is down".into() })
    } else if rises.contains_key("link_downed") {
        Some(Fault::LinkDown { port, state: "went down and came up again".into() })
    } else {
        // Queue pair 1 carries the connection manager's messages.
        let is_dead = cm_failed && management_queue(name) == Some(QUEUE_IN_ERROR);
        is_dead.then_some(Fault::ManagementQueueDead { port })
    }
}

/// Watches the counters of several ports. It serves a drop-in or a profiled program, for which we
/// may not know beforehand which port a library will choose.
#[derive(Default)]
pub struct PortsWatch<'a>(Vec<(&'a Port, Counters)>);

impl<'a> PortsWatch<'a> {
    /// Takes the first reading of each port.
    pub fn start(ports: impl Iterator<Item = &'a Port>) -> Self {
        Self(ports.map(|port| (port, port_counters(port))).collect())
    }

    /// The ports that were given to [`Self::start`].
    pub fn ports(&self) -> Vec<&'a Port> {
        self.0.iter().map(|(port, _)| *port).collect()
    }

    /// How far each counter has risen, added up over the ports of `device`, or over all ports.
    pub fn changes(&self, device: Option<&str>) -> Counters {
        let mut sum = Counters::new();
        let is_wanted = |port: &Port| device.is_none_or(|name| port.name.device == name);
        for (port, before) in self.0.iter().filter(|(port, _)| is_wanted(port)) {
            for (name, rise) in rises(before, &port_counters(port)) {
                *sum.entry(name).or_default() += rise;
            }
        }
        sum
    }

    /// The fault of the port, given its `rises`, if only one port is watched. Among several, a port
    /// that went down may not be the one in use. `cm_failed` says that a run over rdma_cm failed.
    pub fn fault(&self, rises: &Counters, cm_failed: bool) -> Option<Fault> {
        let [(port, _)] = self.0[..] else { return None };
        port_fault(&port.name, rises, cm_failed)
    }
}
