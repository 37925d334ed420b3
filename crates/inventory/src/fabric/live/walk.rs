//! Finds every node and link of a subnet, one hop further at a time.

use std::collections::{BTreeMap, HashMap};

use model::Fault;
use model::fabric::{Guid, LaneSpeed};

use super::attributes::{self, NodeInfo, PortInfo};
use super::querier::Querier;
use super::query::{Attribute, Route};
use crate::fabric::builder::PortOf;

/// The most switches that are followed although their GUID has been seen on another switch.
const MOST_DUPLICATE_SWITCHES: usize = 16;

pub(super) struct WalkedNode {
    /// Its `port` is the one at which the walk first arrived.
    pub info: NodeInfo,
    pub route: Route,
    /// `None` if the node did not answer.
    pub description: Option<String>,
    /// A switch has port 0 and all others. An adapter has those that lead to this subnet.
    pub ports: BTreeMap<u8, WalkedPort>,
}

impl WalkedNode {
    /// Whether it left a query about itself unanswered.
    pub fn answers_in_part(&self) -> bool {
        self.description.is_none() || self.ports.values().any(|it| it.info.is_none())
    }
}

#[derive(Default)]
pub(super) struct WalkedPort {
    /// `None` if the node did not answer.
    pub info: Option<PortInfo>,
    /// Its own GUID, on an adapter.
    pub guid: Option<Guid>,
    /// The way to ask about it. An adapter answers only for the port at which a query arrives.
    pub route: Route,
    pub peer: Option<PortOf>,
    /// The answer from its other end, if that gave the GUID of a switch that was known already.
    far_answer: Option<NodeInfo>,
    /// Whether the last query through it got no answer.
    pub is_unanswered: bool,
    /// Whether its link loses queries that other links to the same switch deliver.
    pub is_lossy: bool,
}

/// The nodes of one subnet. The first is this machine's own adapter.
#[derive(Default)]
pub(super) struct Walk {
    pub nodes: Vec<WalkedNode>,
    by_guid: HashMap<Guid, Vec<usize>>,
    /// The nodes that have been reached and not yet asked about, each with the port of arrival.
    pub arrivals: Vec<PortOf>,
}

impl Walk {
    /// `None` if this machine's own adapter does not answer.
    pub fn run(querier: &mut Querier) -> Result<Option<Self>, Fault> {
        let Some(own) = querier.ask(Route::default().ask(Attribute::NodeInfo, 0))? else {
            return Ok(None);
        };
        let mut walk = Self::default();
        walk.add_node(NodeInfo::parse(&own), Route::default());
        walk.go_on(querier)?;
        Ok(Some(walk))
    }

    /// Reads the nodes in `arrivals`, and all that can be reached from them.
    pub fn go_on(&mut self, querier: &mut Querier) -> Result<(), Fault> {
        for _ in 0..=MOST_DUPLICATE_SWITCHES {
            while !self.arrivals.is_empty() {
                let ports = self.read_arrivals(querier)?;
                self.look_through(&ports, querier)?;
            }
            if !self.join_known_switches(querier)? {
                break;
            }
        }
        Ok(())
    }

    pub fn port(&self, (node, port): PortOf) -> &WalkedPort {
        &self.nodes[node].ports[&port]
    }

    pub fn port_mut(&mut self, (node, port): PortOf) -> &mut WalkedPort {
        let WalkedNode { ports, route, .. } = &mut self.nodes[node];
        ports
            .entry(port)
            .or_insert_with(|| WalkedPort { route: route.clone(), ..Default::default() })
    }

    /// Every port of every node.
    pub fn ports(&self) -> impl Iterator<Item = (PortOf, &WalkedPort)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(node, it)| it.ports.iter().map(move |(&port, it)| ((node, port), it)))
    }

    /// A port's LID. All ports of a switch have that of its port 0.
    pub fn lid(&self, (node, port): PortOf) -> Option<u16> {
        let node = &self.nodes[node];
        Some(node.ports.get(&if node.info.is_switch() { 0 } else { port })?.info?.lid)
    }

    /// The ports whose link is up, and whose other end did not answer.
    pub fn unanswered(&self) -> impl Iterator<Item = PortOf> {
        self.ports()
            .filter(|&(at, port)| is_open(at, port) && port.far_answer.is_none())
            .map(|it| it.0)
    }

    fn add_node(&mut self, info: NodeInfo, route: Route) -> PortOf {
        let node = self.nodes.len();
        self.by_guid.entry(info.guid).or_default().push(node);
        let (description, ports) = Default::default();
        self.nodes.push(WalkedNode { info, route: route.clone(), description, ports });
        self.add_arrival(node, info, route)
    }

    fn add_arrival(&mut self, node: usize, info: NodeInfo, route: Route) -> PortOf {
        let port = self.port_mut((node, info.port));
        (port.guid, port.route) = ((!info.is_switch()).then_some(info.port_guid), route);
        self.arrivals.push((node, info.port));
        (node, info.port)
    }

    pub fn join(&mut self, one: PortOf, other: PortOf) {
        self.port_mut(one).peer = Some(other);
        self.port_mut(other).peer = Some(one);
    }

    /// Asks the new nodes for their descriptions and ports, and returns the ports to go on from.
    fn read_arrivals(&mut self, querier: &mut Querier) -> Result<Vec<PortOf>, Fault> {
        let arrivals = std::mem::take(&mut self.arrivals);
        let ask = |&at: &PortOf| self.port(at).route.ask(Attribute::NodeDescription, 0);
        let answers = querier.ask_all(&arrivals.iter().map(ask).collect::<Vec<_>>())?;
        for (&(node, _), answer) in arrivals.iter().zip(answers) {
            answer.inspect(|it| self.nodes[node].description = Some(attributes::description(it)));
        }
        // Port 0 of a switch says how to read the others. If it is silent, they are not waited for.
        let is_switch = |node: usize| self.nodes[node].info.is_switch();
        let first: Vec<PortOf> = arrivals
            .iter()
            .map(|&(node, port)| (node, if is_switch(node) { 0 } else { port }))
            .collect();
        self.read_ports(&first, querier)?;
        let switches = first.iter().filter(|&&at| at.1 == 0 && self.port(at).info.is_some());
        let mut ports: Vec<PortOf> = switches
            .flat_map(|&(node, _)| (1..=self.nodes[node].info.ports).map(move |port| (node, port)))
            .collect();
        self.read_ports(&ports, querier)?;
        // No other adapter passes a query on.
        ports.extend(first.iter().filter(|at| at.0 == 0));
        Ok(ports)
    }

    /// Reads those of `ports` that are not yet known to have a link.
    fn read_ports(&mut self, ports: &[PortOf], querier: &mut Querier) -> Result<(), Fault> {
        let mut ports = ports.to_vec();
        ports.retain(|&at| self.port_mut(at).info.is_none_or(|it| !it.has_link));
        let queries: Vec<_> =
            ports.iter().map(|&at| self.port(at).route.ask(Attribute::PortInfo, at.1)).collect();
        for (at, answer) in ports.into_iter().zip(querier.ask_all(&queries)?) {
            let port_zero = self.nodes[at.0].ports.get(&0).and_then(|it| it.info);
            let of_switch = port_zero.filter(|_| at.1 > 0).map(|it| it.capabilities);
            answer.inspect(|it| self.port_mut(at).info = Some(PortInfo::parse(it, of_switch)));
        }
        Ok(())
    }

    /// Asks what is at the other end of each of `ports` that has a link.
    fn look_through(&mut self, ports: &[PortOf], querier: &mut Querier) -> Result<(), Fault> {
        let open = ports.iter().filter(|&&at| is_open(at, self.port(at)));
        let routes: Vec<(PortOf, Route)> =
            open.filter_map(|&at| Some((at, self.port(at).route.through(at.1)?))).collect();
        let queries: Vec<_> = routes.iter().map(|it| it.1.ask(Attribute::NodeInfo, 0)).collect();
        for ((from, route), answer) in routes.into_iter().zip(querier.ask_all(&queries)?) {
            self.port_mut(from).is_unanswered = answer.is_none();
            let Some(info) = answer.map(|it| NodeInfo::parse(&it)) else { continue };
            let known = self.by_guid.get(&info.guid).map_or(&[][..], |it| it);
            let mut alike =
                known.iter().copied().filter(|&it| self.nodes[it].info.kind == info.kind);
            if info.is_switch() && alike.clone().next().is_some() {
                self.port_mut(from).far_answer = Some(info);
                continue;
            }
            // If that port of the adapter has been reached before, another adapter has its GUID.
            let to = match alike.find(|&it| !self.nodes[it].ports.contains_key(&info.port)) {
                Some(node) => self.add_arrival(node, info, route),
                None => self.add_node(info, route),
            };
            self.join(from, to);
        }
        Ok(())
    }

    /// Makes links to the switches that were known already. Returns true as soon as one turns out to be of a second
    /// switch with a known GUID, which must be walked before the rest can be settled.
    fn join_known_switches(&mut self, querier: &mut Querier) -> Result<bool, Fault> {
        let far_answers: Vec<(PortOf, NodeInfo)> =
            self.ports().filter_map(|(at, port)| Some((at, port.far_answer?))).collect();
        // Nearly all links are seen from both ends, and need no further query.
        for &(from, seen) in &far_answers {
            let own = (self.nodes[from.0].info.guid, from.1);
            let looks_back = |node: &&usize| {
                let port = self.nodes[**node].ports.get(&seen.port).filter(|it| it.peer.is_none());
                port.and_then(|it| it.far_answer).is_some_and(|it| (it.guid, it.port) == own)
            };
            if let Some(&node) = self.by_guid[&seen.guid].iter().find(looks_back) {
                self.join(from, (node, seen.port));
            }
        }
        for (from, seen) in far_answers {
            let port = self.port(from);
            let Some(route) = port.route.through(from.1).filter(|_| port.peer.is_none()) else {
                continue;
            };
            let Some(node) = self.identify(seen, &route, querier)? else {
                let to = self.add_node(seen, route);
                self.join(from, to);
                return Ok(true);
            };
            // If that port has another link, the cable was moved during the walk.
            if self.port_mut((node, seen.port)).peer.is_none() {
                self.join(from, (node, seen.port));
                self.read_ports(&[(node, seen.port)], querier)?;
            }
        }
        Ok(false)
    }

    /// Which known switch is at the end of `route`. A link that came up during the walk is seen
    /// from one end only, just as a link to a second switch with the same GUID is. The switch is
    /// the known one if the port by which that was first reached leads to the same neighbour.
    fn identify(
        &self,
        seen: NodeInfo,
        route: &Route,
        querier: &mut Querier,
    ) -> Result<Option<usize>, Fault> {
        for &node in self.by_guid[&seen.guid].iter().filter(|&&it| self.nodes[it].info.is_switch())
        {
            let entry = self.nodes[node].info.port;
            let known = self.port((node, entry)).peer.zip(route.through(entry));
            let Some(((parent, parent_port), back)) = known else { return Ok(Some(node)) };
            let is_same = match querier.ask(back.ask(Attribute::NodeInfo, 0))? {
                Some(answer) => {
                    let found = NodeInfo::parse(&answer);
                    (found.guid, found.port) == (self.nodes[parent].info.guid, parent_port)
                }
                // Either that port has no link on this switch, or queries are being lost.
                None => {
                    let port = querier.ask(route.ask(Attribute::PortInfo, entry))?;
                    port.is_none_or(|it| PortInfo::parse(&it, None).has_link)
                }
            };
            if is_same {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// Asks the ports that seem to run at QDR whether it is FDR10.
    pub fn read_fdr10(&mut self, querier: &mut Querier) -> Result<(), Fault> {
        let may_be_fdr10 = |(at, port): &(PortOf, &WalkedPort)| {
            let is_qdr = port.info.is_some_and(|it| it.active.speed() == Some(LaneSpeed::Qdr));
            is_qdr && port.peer.is_some() && self.nodes[at.0].info.may_have_fdr10()
        };
        let ask = |(at, port): (PortOf, &WalkedPort)| {
            (at, port.route.ask(Attribute::MellanoxExtendedPortInfo, at.1))
        };
        let (ports, queries): (Vec<_>, Vec<_>) = self.ports().filter(may_be_fdr10).map(ask).unzip();
        for (at, answer) in ports.into_iter().zip(querier.ask_all(&queries)?) {
            if let Some((info, answer)) = self.port_mut(at).info.as_mut().zip(answer) {
                info.add_fdr10(&answer);
            }
        }
        Ok(())
    }
}

/// Whether the port has a link whose other end is not known yet.
fn is_open((_, number): PortOf, port: &WalkedPort) -> bool {
    number > 0 && port.peer.is_none() && port.info.is_some_and(|it| it.has_link)
}
