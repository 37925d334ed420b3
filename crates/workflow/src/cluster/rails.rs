//! The cluster's rails, each of which is measured in turn, and each node's port on them. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::checkup::Checkup;
use model::machine::{Port, is_software_driver};
use model::path::DeviceRequest;
use model::readiness::Unready;
use model::{Job, Machine};

use crate::path::matching::{match_ports, rails_like, share_subnet};

/// What one node has on a rail.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Attachment {
    Up(DeviceRequest),
    /// With the port in words.
    Unready(Unready, String),
    /// It should have a port there, and has none.
    Missing,
    /// It is not up, or is another kind of machine, which has fewer rails.
    NotExpected,
}

#[derive(Default)]
pub(super) struct Rail {
    /// As most nodes call their port. None where there is only the one path.
    pub name: Option<Arc<str>>,
    /// The same, also where it is the only one. None for sockets.
    pub port_name: Option<DeviceRequest>,
    /// By node. Empty for sockets, which choose their own route.
    pub attachments: Vec<Attachment>,
    /// As most nodes' ports report it.
    pub bits_per_second: Option<u64>,
    /// The same, or what PCIe or a bond's member allows if that is less.
    pub usable_bits_per_second: Option<u64>,
    pub is_hardware: bool,
}

impl Rail {
    pub fn has(&self, node: usize) -> bool {
        self.attachments.is_empty() || self.port(node).is_some()
    }

    fn port(&self, node: usize) -> Option<&DeviceRequest> {
        match self.attachments.get(node)? {
            Attachment::Up(port) => Some(port),
            _ => None,
        }
    }

    pub fn ports(&self, from: usize, to: usize) -> Option<[DeviceRequest; 2]> {
        Some([self.port(from)?.clone(), self.port(to)?.clone()])
    }

    /// `attachment` is asked for each node.
    fn new(
        name: &DeviceRequest,
        ports: &[Option<&Port>],
        attachment: impl Fn(usize) -> Attachment,
    ) -> Self {
        let active = || ports.iter().flatten().filter(|port| port.is_active());
        Self {
            name: Some(name.to_string().into()),
            port_name: Some(name.clone()),
            attachments: (0..ports.len()).map(attachment).collect(),
            bits_per_second: commonest(active().filter_map(|port| port.bits_per_second)),
            usable_bits_per_second: commonest(
                active().filter_map(|it| it.usable_bits_per_second()),
            ),
            is_hardware: active().all(|port| !is_software_driver(port.driver.as_deref())),
        }
    }
}

/// Of equals, the greatest.
fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(item, _)| item)
}

/// A node that is not up has no checkup. Fails if `--device` names what no node has.
pub(super) fn of(nodes: &[Option<&Checkup>], job: &Job) -> Result<Vec<Rail>, String> {
    let machines = || nodes.iter().flatten().map(|it| &it.machine);
    let named: Vec<&DeviceRequest> =
        job.path.client.device.iter().chain(&job.named_ports).collect();
    let is_rdma = job.path.via.is_none_or(model::Via::is_rdma);
    if machines().next().is_none() || (!is_rdma && named.is_empty() && !job.every_rail) {
        return Ok(vec![Rail::default()]);
    }
    for wanted in named.iter().copied().chain(&job.excluded_ports) {
        if !machines().flat_map(|it| &it.ports).any(|port| wanted.matches(&port.name)) {
            return Err(format!("--device names {wanted}, which no node has"));
        }
    }
    let mut rails =
        if job.every_rail || named.is_empty() { matched(nodes, job) } else { Vec::new() };
    for rail in named.into_iter().flat_map(|wanted| by_name(nodes, wanted)) {
        if rails.iter().all(|known| known.name != rail.name) {
            rails.push(rail);
        }
    }
    match &mut rails[..] {
        [] if job.excluded_ports.is_empty() => {
            return Err("No rail is up on half of the nodes".into());
        }
        [] => return Err("--device leaves out every rail".into()),
        [only] => only.name = None,
        _ => {}
    }
    rails.iter_mut().for_each(|rail| rail.is_hardware &= is_rdma);
    Ok(rails)
}

/// A device's name stands for those of its ports that are up on most nodes, or else for its first.
fn by_name(nodes: &[Option<&Checkup>], wanted: &DeviceRequest) -> Vec<Rail> {
    let numbers = |checkup: &&Checkup| -> Vec<u8> {
        let ports = checkup.machine.active_ports().filter(|port| wanted.matches(&port.name));
        ports.map(|port| port.name.port).collect()
    };
    let usual = commonest(nodes.iter().flatten().map(numbers).filter(|it| !it.is_empty()));
    let rail = |number| {
        let name = DeviceRequest { port: Some(number), ..wanted.clone() };
        let ports: Vec<Option<&Port>> = nodes
            .iter()
            .map(|node| (*node)?.machine.ports.iter().find(|port| name.matches(&port.name)))
            .collect();
        // A port that is named is used even with no address.
        Rail::new(&name, &ports, |node| match (nodes[node], ports[node]) {
            (None, _) => Attachment::NotExpected,
            (_, None) => Attachment::Missing,
            (_, Some(port)) if port.is_active() => Attachment::Up((&port.name).into()),
            (_, Some(port)) => Attachment::Unready(Unready::Down, port.to_string()),
        })
    };
    usual.unwrap_or(vec![wanted.port.unwrap_or(1)]).into_iter().map(rail).collect()
}

/// Machines of one kind should have the same rails.
fn gpus(checkup: &Checkup) -> Option<(u32, u32)> {
    checkup.gpus.as_ref().map(|gpus| (gpus.nvidia, gpus.amd))
}

/// A node whose rails are like most nodes', and of those the one with the most that are up.
fn typical<'a>(nodes: &[Option<&'a Checkup>]) -> Option<&'a Checkup> {
    let layout = |checkup: &'a Checkup| {
        let rails = checkup.machine.rails();
        let first = rails.first()?;
        let adapter = (first.adapter.model.as_deref(), first.kind.name());
        Some((first.adapter.beside_gpu, rails.len(), adapter))
    };
    let layouts: Vec<_> =
        nodes.iter().flatten().filter_map(|&it| Some((it, layout(it)?))).collect();
    // A node with no GPU may take its management port for its rail, when the real ones are down.
    let has_gpus = layouts.iter().any(|(_, (beside_gpu, ..))| *beside_gpu);
    let rate = |it: &Checkup| {
        let active = it.machine.rails().into_iter().filter(|port| port.is_active());
        active.filter_map(|port| port.bits_per_second).max()
    };
    let sure = layouts.iter().filter(|(_, (beside_gpu, ..))| *beside_gpu == has_gpus);
    let fastest = sure.clone().max_by_key(|(it, _)| rate(it))?.1.2;
    let sure = sure.filter(|(_, layout)| has_gpus || layout.2 == fastest);
    let usual = commonest(sure.clone().map(|(_, layout)| *layout))?;
    let alike: Vec<&Checkup> = sure.filter(|it| it.1 == usual).map(|it| it.0).collect();
    let names =
        |it: &'a Checkup| it.machine.rails().iter().map(|port| &port.name).collect::<Vec<_>>();
    let usual_names = commonest(alike.iter().map(|it| names(it)))?;
    let up = |it: &Checkup| it.machine.rails().iter().filter(|port| port.is_active()).count();
    alike.into_iter().rev().filter(|it| names(it) == usual_names).max_by_key(|it| up(it))
}

/// The typical node's rails, each with the port that matches it on every node.
fn matched(nodes: &[Option<&Checkup>], job: &Job) -> Vec<Rail> {
    let Some(model) = typical(nodes) else { return Vec::new() };
    let usual = model.machine.rails();
    let on_node = |checkup: &Checkup| {
        let own = rails_like(&checkup.machine, &model.machine);
        // A node with no such port at all is at fault, whatever kind it is.
        let is_alike = own.is_empty()
            || (gpus(checkup) == gpus(model)
                && checkup.machine.unusable.len() <= model.machine.unusable.len());
        let mut ports = match_ports(&usual, &own);
        for (port, rail) in ports.iter_mut().zip(&usual).filter(|_| !is_alike) {
            *port = port.or_else(|| own.iter().copied().find(|it| share_subnet(it, rail)));
        }
        (ports.into_iter().map(|port| port.map(|it| it.name.clone())).collect::<Vec<_>>(), is_alike)
    };
    let matches: Vec<_> = nodes.iter().map(|node| node.map(on_node)).collect();
    let ports_on = |place: usize| -> Vec<Option<&Port>> {
        let port =
            |node: usize| nodes[node]?.machine.port(matches[node].as_ref()?.0[place].as_ref()?);
        (0..nodes.len()).map(port).collect()
    };
    let is_shared_subnet = |place: usize| {
        let others = ports_on(place).into_iter().flatten();
        others
            .filter(|it| !std::ptr::eq(*it, usual[place]))
            .any(|it| share_subnet(it, usual[place]))
    };
    let is_routed = !(0..usual.len()).any(is_shared_subnet);
    let rail = |(place, usual): (usize, &&Port)| {
        let ports = ports_on(place);
        let rail =
            Rail::new(&(&usual.name).into(), &ports, |node| match nodes[node].zip(ports[node]) {
                Some((checkup, port)) => match checkup.machine.unready(port) {
                    Some(why) => Attachment::Unready(why, port.to_string()),
                    None => Attachment::Up((&port.name).into()),
                },
                None if matches[node].as_ref().is_some_and(|it| it.1) => Attachment::Missing,
                None => Attachment::NotExpected,
            });
        // As between two hosts, a sound port on a subnet of its own leads elsewhere, such as to storage.
        let is_sound = rail.attachments.iter().all(|it| !matches!(it, Attachment::Unready(..)));
        let is_alone = !is_routed && !is_shared_subnet(place);
        let leads_elsewhere = is_sound && is_alone && !usual.adapter.beside_gpu;
        let is_excluded = job.excluded_ports.iter().any(|it| it.matches(&usual.name));
        (!is_excluded && !leads_elsewhere && is_in_use(&rail, usual, &model.machine))
            .then_some(rail)
    };
    usual.iter().enumerate().filter_map(rail).collect()
}

/// Whether a rail is meant to be up. A spare port of the same model is up on few nodes, if on any.
fn is_in_use(rail: &Rail, port: &Port, machine: &Machine) -> bool {
    let expected = rail.attachments.iter().filter(|it| **it != Attachment::NotExpected);
    let up = expected.clone().filter(|it| matches!(it, Attachment::Up(_))).count();
    match (port.adapter.beside_gpu, machine.may_be_uncabled(port)) {
        (true, false) => true,
        (false, true) => 2 * up > expected.count(),
        _ => 2 * up >= expected.count(),
    }
}
