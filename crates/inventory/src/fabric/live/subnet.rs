//! One subnet as it was read, and its way into the result.

use std::time::{Duration, Instant};

use model::Fault;
use model::fabric::{
    CounterCoverage, FabricNode, Link, LinkEnd, SubnetManager, UnansweredPort, is_unicast_lid,
};

use super::attributes::{self, PortInfo, Rates};
use super::counters::{self, CounterReading};
use super::querier::Querier;
use super::query::Attribute;
use super::walk::{Walk, WalkedNode, WalkedPort};
use super::{detours, silent};
use crate::fabric::builder::{FabricBuilder, PortOf, named};

pub(super) struct Subnet {
    pub walk: Walk,
    querier: Querier,
    unanswered: Vec<(PortOf, UnansweredPort)>,
    first: CounterReading,
    first_began: Instant,
    second: CounterReading,
    interval: Option<Duration>,
}

impl Subnet {
    /// Completes the walk, and takes the first reading of the counters.
    pub fn new(mut walk: Walk, mut querier: Querier) -> Result<Self, Fault> {
        detours::take(&mut walk, &mut querier)?;
        let unanswered = silent::identify(&mut walk, &mut querier)?;
        walk.read_fdr10(&mut querier)?;
        // Counters are asked for by LID, so our port needs one.
        let own = (0, walk.nodes[0].info.port);
        let first_began = Instant::now();
        let first = match walk.lid(own).is_some_and(is_unicast_lid) {
            true => counters::read_all(&walk, &mut querier)?,
            false => CounterReading::new(),
        };
        Ok(Self {
            walk,
            querier,
            unanswered,
            first,
            first_began,
            second: CounterReading::new(),
            interval: None,
        })
    }

    /// Reads the counters again once `interval` has passed: all of them, or only on the ports that
    /// had counted something. If none had, there is nothing to wait for.
    pub fn read_counters_again(&mut self, interval: Duration, is_all: bool) -> Result<(), Fault> {
        let counted: Vec<PortOf> =
            self.first.iter().filter(|it| !it.1.is_empty()).map(|it| *it.0).collect();
        if self.first.is_empty() || (counted.is_empty() && !is_all) {
            return Ok(());
        }
        std::thread::sleep(interval.saturating_sub(self.first_began.elapsed()));
        self.second = match is_all {
            true => counters::read_all(&self.walk, &mut self.querier)?,
            false => counters::read(&self.walk, &counted, &mut self.querier)?,
        };
        // This is the longest that any port's two readings can be apart, so no rate is overstated.
        self.interval = Some(self.first_began.elapsed());
        Ok(())
    }

    pub fn add_to(
        mut self,
        builder: &mut FabricBuilder,
        coverage: &mut CounterCoverage,
    ) -> Result<(), Fault> {
        let nodes: Vec<usize> =
            self.walk.nodes.iter().map(|it| builder.node(it.info.kind, describe(it))).collect();
        let end = |builder: &FabricBuilder, at: PortOf| LinkEnd {
            port_guid: self.walk.port(at).guid,
            lid: self.walk.lid(at),
            ..builder.end((nodes[at.0], at.1))
        };
        for (at, port) in self.walk.ports() {
            let Some(peer) = port.peer else { continue };
            *match self.first.contains_key(&at) {
                true => &mut coverage.ports_read,
                false => &mut coverage.ports_unread,
            } += 1;
            if at <= peer {
                let [from, to] = [at, peer].map(|it| self.with_counters(it, end(builder, it)));
                let far = self.walk.port(peer);
                let loses_queries = port.is_lossy || far.is_lossy;
                let link = Link { from, to, loses_queries, ..rates([port.info, far.info]) };
                builder.link([nodes[at.0], nodes[peer.0]], link);
            }
        }
        coverage.interval_ns = coverage.interval_ns.max(self.interval.map(model::units::nanos));

        for (at, port) in std::mem::take(&mut self.unanswered) {
            builder.unanswered.push(UnansweredPort { at: end(builder, at), ..port });
        }

        let has_manager = |(at, port): &(PortOf, &WalkedPort)| {
            let is_own = at.1 == 0 || !self.walk.nodes[at.0].info.is_switch();
            is_own && port.info.is_some_and(|it| it.capabilities.has_subnet_manager())
        };
        for (at, port) in self.walk.ports().filter(has_manager) {
            // A program answers this, and not the firmware. In a sweep it may be slow to.
            let mut ask = || self.querier.ask(port.route.ask(Attribute::SmInfo, 0)).transpose();
            let answer = ask().or_else(&mut ask).or_else(ask).transpose()?;
            let (state, priority) = answer.map(|it| attributes::manager_state(&it)).unzip();
            let manager = SubnetManager { at: end(builder, at), state: state.flatten(), priority };
            builder.subnet_managers.get_or_insert_default().push(manager);
        }
        log::debug!("{} nodes were read with {} datagrams", nodes.len(), self.querier.sent());
        Ok(())
    }

    fn with_counters(&self, at: PortOf, end: LinkEnd) -> LinkEnd {
        let Some(first) = self.first.get(&at) else { return end };
        let end = LinkEnd { counters: self.second.get(&at).unwrap_or(first).clone(), ..end };
        LinkEnd { rises: end.rises_since(first), ..end }
    }
}

fn describe(node: &WalkedNode) -> FabricNode {
    FabricNode {
        device_id: Some(node.info.device_id),
        ports: Some(node.info.ports),
        answers_in_part: node.answers_in_part(),
        ..named(Some(node.info.guid), node.description.as_deref().unwrap_or_default())
    }
}

/// A link's rates and state, from the PortInfo of whichever of its ends answered.
fn rates(ends: [Option<PortInfo>; 2]) -> Link {
    let up = || ends.iter().flatten().filter(|it| it.has_link);
    let width = up().find_map(|it| it.active.width(u8::MAX));
    let link = Link::default().with_rate(width, up().filter_map(|it| it.active.speed()).max());
    let best =
        |of: fn(&PortInfo) -> Rates| of(&ends[0]?).shared_with(of(&ends[1]?)).best(link.rate()?);
    Link {
        supported: best(|it| it.supported),
        enabled: best(|it| it.enabled.shared_with(it.supported)),
        is_active: up().map(|it| it.is_active).min(),
        ..link
    }
}
