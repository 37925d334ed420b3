//! The cluster's rails, each of which is measured in turn, and each node's port on them. No I/O.

use std::sync::Arc;

use diagnose::rails::WhyFewerRails;
use model::machine::Port;
use model::path::DeviceRequest;
use model::readiness::Unready;
use model::{Job, Machine};

use super::typical::{commonest, typical};
use session::path::matching::{match_ports, rails_like, share_subnet};

/// What one node has on a rail.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Attachment {
    Up(DeviceRequest),
    /// With the port in words.
    Unready(Unready, String),
    /// It should have a port there, and has none.
    Missing,
    /// It has fewer rails than the others, for a reason that is no fault.
    Excused(WhyFewerRails),
    /// The node is not up.
    Absent,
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
    /// It is down on most nodes, and may be a spare port. It is reported, and not measured.
    pub is_doubtful: bool,
}

impl Rail {
    pub fn has(&self, node: usize) -> bool {
        self.attachments.is_empty() || self.port(node).is_some()
    }

    pub fn port(&self, node: usize) -> Option<&DeviceRequest> {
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
            is_hardware: active().all(|port| !port.is_software()),
            is_doubtful: false,
        }
    }
}

/// A node that is not up has no machine. Fails if `--device` names what no node has.
pub(super) fn of(nodes: &[Option<&Machine>], job: &Job) -> Result<Vec<Rail>, String> {
    let machines = || nodes.iter().flatten();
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
        rails.retain(|known| !(known.is_doubtful && known.name == rail.name));
        if rails.iter().all(|known| known.name != rail.name) {
            rails.push(rail);
        }
    }
    match &mut rails.iter_mut().filter(|rail| !rail.is_doubtful).collect::<Vec<_>>()[..] {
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
fn by_name(nodes: &[Option<&Machine>], wanted: &DeviceRequest) -> Vec<Rail> {
    let numbers = |machine: &&Machine| -> Vec<u8> {
        let ports = machine.active_ports().filter(|port| wanted.matches(&port.name));
        ports.map(|port| port.name.port).collect()
    };
    let usual = commonest(nodes.iter().flatten().map(numbers).filter(|it| !it.is_empty()));
    let rail = |number| {
        let name = DeviceRequest { port: Some(number), ..wanted.clone() };
        let ports: Vec<Option<&Port>> = nodes
            .iter()
            .map(|node| (*node)?.ports.iter().find(|port| name.matches(&port.name)))
            .collect();
        // A port that is named is used even with no address.
        Rail::new(&name, &ports, |node| match (nodes[node], ports[node]) {
            (None, _) => Attachment::Absent,
            (_, None) => Attachment::Missing,
            (_, Some(port)) if port.is_active() => Attachment::Up((&port.name).into()),
            (_, Some(port)) => Attachment::Unready(Unready::Down, port.to_string()),
        })
    };
    usual.unwrap_or(vec![wanted.port.unwrap_or(1)]).into_iter().map(rail).collect()
}

/// The typical node's rails, each with the port that matches it on every node.
fn matched(nodes: &[Option<&Machine>], job: &Job) -> Vec<Rail> {
    let machines: Vec<&Machine> = nodes.iter().flatten().copied().collect();
    let Some(model) = typical(&machines) else { return Vec::new() };
    let usual = model.rails();
    let matches: Vec<Vec<Option<&Port>>> = nodes
        .iter()
        .map(|node| {
            node.map_or(vec![None; usual.len()], |it| match_ports(&usual, &rails_like(it, model)))
        })
        .collect();
    let attachment = |node: usize, port: Option<&Port>, usual: &Port| match (nodes[node], port) {
        (None, _) => Attachment::Absent,
        (Some(machine), Some(port)) => match machine.unready(port, Some(usual)) {
            Some(why) => Attachment::Unready(why, port.to_string()),
            None => Attachment::Up((&port.name).into()),
        },
        // A node that is on no rail at all is at fault, whatever kind it is.
        (Some(machine), None) => match WhyFewerRails::of(machine, model) {
            why @ (WhyFewerRails::Withheld | WhyFewerRails::OtherKind)
                if matches[node].iter().any(Option::is_some) =>
            {
                Attachment::Excused(why)
            }
            _ => Attachment::Missing,
        },
    };
    let is_shared_subnet = |place: usize| {
        let mut ports = matches.iter().filter_map(|ports| ports[place]);
        ports.any(|it| !std::ptr::eq(it, usual[place]) && share_subnet(it, usual[place]))
    };
    let is_routed = !(0..usual.len()).any(is_shared_subnet);
    let rail = |(place, usual): (usize, &&Port)| {
        let ports: Vec<Option<&Port>> = matches.iter().map(|ports| ports[place]).collect();
        let rail =
            Rail::new(&(&usual.name).into(), &ports, |node| attachment(node, ports[node], usual));
        // As between two hosts, a sound port on a subnet of its own leads elsewhere, such as to storage.
        let is_sound = rail.attachments.iter().all(|it| !matches!(it, Attachment::Unready(..)));
        let is_alone = !is_routed && !is_shared_subnet(place);
        let leads_elsewhere = is_sound && is_alone && !usual.adapter.beside_gpu;
        if leads_elsewhere || job.excluded_ports.iter().any(|it| it.matches(&usual.name)) {
            return None;
        }
        // Each node where the port is down says whether it may never have had a cable.
        let down = nodes.iter().zip(&ports).filter_map(|(machine, port)| machine.zip(*port));
        let down: Vec<_> = down.filter(|(_, port)| !port.is_active()).collect();
        let uncabled = down.iter().filter(|(machine, port)| machine.may_be_uncabled(port)).count();
        let may_be_uncabled = 2 * uncabled > down.len();
        let is_doubtful = !is_in_use(&rail, model.serves_a_gpu(usual), may_be_uncabled);
        let is_spare = is_doubtful && (down.is_empty() || may_be_uncabled);
        (!is_spare).then_some(Rail { is_doubtful, ..rail })
    };
    usual.iter().enumerate().filter_map(rail).collect()
}

/// Whether a rail is meant to be up. A spare port of the same model is up on few nodes, if on any.
fn is_in_use(rail: &Rail, serves_a_gpu: bool, may_be_uncabled: bool) -> bool {
    let is_expected = |it: &&Attachment| !matches!(it, Attachment::Excused(_) | Attachment::Absent);
    let expected = rail.attachments.iter().filter(is_expected);
    let up = expected.clone().filter(|it| matches!(it, Attachment::Up(_))).count();
    match (serves_a_gpu, may_be_uncabled) {
        (true, false) => true,
        (false, true) => 2 * up > expected.count(),
        _ => 2 * up >= expected.count(),
    }
}
