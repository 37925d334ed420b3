//! How the counters of one end of a path moved during a test.

use model::machine::{Counters, Port, PortName};
use model::path::PathEnd;
use model::{Fault, Finding, Host, Observation, Path, Role, Via};

pub struct CounterWatch<'a> {
    end: &'a PathEnd,
    via: Via,
    before: Counters,
}

fn read(end: &PathEnd, via: Via) -> Counters {
    let mut counters = match &end.rdma {
        Some(rdma) => inventory::counters(&rdma.name),
        None => inventory::ip_counters()
            .into_iter()
            .filter(|(name, _)| name.starts_with(via.name()))
            .collect(),
    };
    counters.extend(
        end.address.iter().flat_map(|address| inventory::interface_counters(&address.interface)),
    );
    counters
}

impl<'a> CounterWatch<'a> {
    pub fn start(path: &'a Path, role: Role) -> Self {
        let (end, via) = (path.end(role), path.via);
        Self { end, via, before: read(end, via) }
    }

    /// Whether the port has counters whose names begin so.
    pub fn has(&self, prefix: &str) -> bool {
        self.before.keys().any(|name| name.starts_with(prefix))
    }

    /// What rose, and what is wrong with the port.
    pub fn finish(&self, has_failed: bool) -> (Counters, Option<Fault>) {
        let changes = inventory::rises(&self.before, &read(self.end, self.via));
        let suspects_cm = has_failed && self.via == Via::Cm;
        let port = self.end.rdma.as_ref();
        let fault = port.and_then(|rdma| port_fault(&rdma.name, &changes, suspects_cm));
        (changes, fault)
    }
}

/// No completion says that the link went down, and an unreliable one does not even fail.
fn port_fault(name: &PortName, changes: &Counters, suspects_cm: bool) -> Option<Fault> {
    let port = name.to_string();
    if inventory::is_down(name) {
        Some(Fault::LinkDown { port, state: "is down".into() })
    } else if changes.contains_key("link_downed") {
        Some(Fault::LinkDown { port, state: "went down and came up again".into() })
    } else {
        let is_dead = suspects_cm && inventory::is_management_queue_dead(name);
        is_dead.then_some(Fault::ManagementQueueDead { port })
    }
}

/// For a drop-in, which has no path, and may not know which port its library will choose.
pub struct PortsWatch<'a>(Vec<(&'a Port, Counters)>);

impl<'a> PortsWatch<'a> {
    pub fn start(ports: impl Iterator<Item = &'a Port>) -> Self {
        Self(ports.map(|port| (port, inventory::port_counters(port))).collect())
    }

    /// Added up over the ports of `device`, or of all.
    pub fn changes(&self, device: Option<&str>) -> Counters {
        let mut sum = Counters::new();
        for (port, before) in
            self.0.iter().filter(|(port, _)| device.is_none_or(|name| port.name.device == name))
        {
            for (name, rise) in inventory::rises(before, &inventory::port_counters(port)) {
                *sum.entry(name).or_default() += rise;
            }
        }
        sum
    }

    /// The findings of a run, failed or not, with what the ports have to add.
    pub fn explain(
        &self,
        mut host: Host,
        mut seen: Vec<Observation>,
        used_cm: bool,
    ) -> Vec<Finding> {
        if seen.is_empty() && self.0.len() > 1 {
            // Another port's trouble has no bearing on a run that succeeded.
            return Vec::new();
        }
        host.counters = self.changes(None);
        // Among several, one that went down may not be the one in use.
        if let ([(port, _)], false) = (&self.0[..], seen.is_empty()) {
            let fault = port_fault(&port.name, &host.counters, used_cm);
            seen.extend(fault.map(|fault| Observation { role: host.role, fault, count: 1 }));
            (host.link, host.driver) = (Some(port.kind), port.driver.clone());
            host.device = Some(port.name.device.clone());
            host.interface = port.addresses.first().map(|address| address.interface.clone());
        }
        let hosts = &[host];
        let context = &diagnose::Context { hosts, drop_in: true, ..Default::default() };
        let mut findings = diagnose::findings(&seen, context);
        if seen.iter().all(|seen| seen.fault != Fault::Interrupted) {
            let mut of_counters = diagnose::counters(hosts);
            of_counters.extend(diagnose::cm_retries(hosts, context).1.filter(|_| used_cm));
            // Those steps name our own commands' flags.
            of_counters
                .iter_mut()
                .for_each(|it| it.next_steps.retain(|step| !step.to_string().contains("--")));
            findings.append(&mut of_counters);
            diagnose::fold_retries(&mut findings);
        }
        findings
    }
}
