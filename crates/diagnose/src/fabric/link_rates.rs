//! Which links are slower than they should be.
//!
//! A link between switches is compared with those between the same tiers and the same chips. A
//! host's link is compared with those of hosts that have the same kind of name and of adapter. So
//! a management host or a storage adapter that is slower by design has no like that is faster.

use std::collections::{BTreeMap, HashMap};

use model::fabric::{FabricGraph, LaneSpeed, Link, LinkRate};

use super::names::family_of;
use super::subnets::Subnets;

/// A host's rate is unusual if this many times as many of its like are faster.
const RARE: usize = 3;

/// No design puts the same adapters of like hosts at rates that differ by more than this factor.
const MOST_BY_DESIGN: u64 = 4;

/// The rate that a slow link should have, and how many links like it have that.
pub(super) type Shortfall = (LinkRate, usize);

/// How a link's rate compares.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RateVerdict {
    /// It should run at `expected`. `faster_likes` links like it do, which may be none.
    Slow { expected: LinkRate, faster_likes: usize },
    /// Some of its like have this rate, or both ends allow it, but it may be meant to be slower.
    CouldBeFaster(LinkRate),
}

/// What links that should be equally fast have in common.
#[derive(PartialEq, Eq, Hash, Clone)]
enum Likeness<'a> {
    /// The subnet, and the tier and the generation of each end.
    Tiers(usize, [(u8, Generation); 2]),
    SameSwitches([usize; 2]),
    /// The family of the host's name, and the adapter's chip.
    Hosts(String, Option<u16>),
    /// The same, and the host's name for the adapter and its port.
    Rail(String, Option<u16>, &'a str, u8),
}

/// A switch's chip or, where the source does not tell it, the best speed on any of its links.
type Generation = (Option<u16>, Option<LaneSpeed>);

/// How many links of a group have each rate.
#[derive(Default)]
struct RateCounts(BTreeMap<LinkRate, usize>);

/// A link's place in its group.
#[derive(Clone, Copy)]
struct Standing {
    all: usize,
    /// This counts the link itself.
    as_fast: usize,
    faster: usize,
    /// The most common of the faster rates, with its count.
    usual: Option<(LinkRate, usize)>,
}

impl RateCounts {
    fn standing(&self, own: LinkRate) -> Standing {
        let all = self.0.iter().map(|(&rate, &count)| (rate, count));
        let faster = all.clone().filter(|it| it.0.capacity() > own.capacity());
        Standing {
            all: self.0.values().sum(),
            as_fast: all.filter(|it| it.0.capacity() == own.capacity()).map(|it| it.1).sum(),
            faster: faster.clone().map(|it| it.1).sum(),
            usual: faster.max_by_key(|it| it.1),
        }
    }
}

impl Standing {
    /// The usual faster rate, if no design would explain the gap to it.
    fn far_faster(self, own: LinkRate) -> Option<(LinkRate, usize)> {
        self.usual.filter(|it| it.1 >= 2 && it.0.capacity() > MOST_BY_DESIGN * own.capacity())
    }

    fn is_rare(self) -> bool {
        self.faster >= 2 && (self.as_fast == 1 || self.as_fast * RARE <= self.faster)
    }
}

/// The links that are not simply as fast as they should be, by their indexes.
pub(super) fn judge(graph: &FabricGraph<'_>, subnets: &Subnets) -> BTreeMap<usize, RateVerdict> {
    let links = &graph.fabric.links;
    let generation = |switch: usize| match graph.nodes[switch].device_id {
        Some(chip) => (Some(chip), None),
        None => (None, graph.neighbours[switch].iter().filter_map(|it| links[it.link].speed).max()),
    };
    let generations: Vec<Generation> = graph.switches().map(generation).collect();
    let groups_of = |link: usize| {
        let mut ends = graph.link_nodes[link]?;
        ends.sort_by_key(|&it| (graph.tier(it), it));
        if ends.iter().all(|&it| graph.is_switch(it)) {
            let mut kinds = ends.map(|it| (graph.tier(it), generations[it]));
            kinds.sort();
            return Some([
                Likeness::Tiers(subnets.of_link[link], kinds),
                Likeness::SameSwitches(ends),
            ]);
        }
        let adapter = ends.into_iter().find(|&it| graph.is_host_adapter(it))?;
        let (node, family) = (graph.nodes[adapter], family_of(graph, adapter));
        let device = node.host_and_device().map_or("", |it| it.1);
        let port = graph.neighbours[adapter].iter().find(|it| it.link == link)?.port;
        let rail = Likeness::Rail(family.clone(), node.device_id, device, port);
        Some([Likeness::Hosts(family, node.device_id), rail])
    };
    let known: Vec<_> = (0..links.len())
        .filter_map(|link| Some((link, links[link].rate()?, groups_of(link)?)))
        .collect();
    let mut counts = HashMap::<&Likeness<'_>, RateCounts>::new();
    let mut by_chip = HashMap::<u16, RateCounts>::new();
    for (_, rate, groups) in &known {
        if let Likeness::Hosts(_, Some(chip)) = groups[0] {
            *by_chip.entry(chip).or_default().0.entry(*rate).or_default() += 1;
        }
        for group in groups {
            *counts.entry(group).or_default().0.entry(*rate).or_default() += 1;
        }
    }
    // The planes of XDR have one lane each. In any other fabric, one lane is what is left of four.
    let is_four_lanes_usual =
        2 * links.iter().filter(|it| it.width == Some(1)).count() < links.len();
    let judged = known.iter().filter_map(|(link, rate, groups)| {
        let [wide, narrow] = [0, 1].map(|it| counts[&groups[it]].standing(*rate));
        let is_of_host = matches!(groups[0], Likeness::Hosts(..));
        let has_lost_lanes = is_four_lanes_usual && rate.width == 1 && rate.speed < LaneSpeed::Xdr;
        // SDR is what a link falls back to if it cannot train. No host of any kind is meant to have it.
        if let Likeness::Hosts(_, Some(chip)) = groups[0]
            && rate.speed == LaneSpeed::Sdr
            && let Some((expected, faster_likes)) = by_chip[&chip].standing(*rate).far_faster(*rate)
        {
            return Some((*link, RateVerdict::Slow { expected, faster_likes }));
        }
        Some((*link, verdict(&links[*link], is_of_host, has_lost_lanes, [wide, narrow])?))
    });
    judged.collect()
}

/// `wide` and `narrow` are the link's places in its larger and its smaller group.
fn verdict(
    link: &Link,
    is_of_host: bool,
    has_lost_lanes: bool,
    [wide, narrow]: [Standing; 2],
) -> Option<RateVerdict> {
    let rate = link.rate()?;
    let is_better = |it: &LinkRate| it.capacity() > rate.capacity();
    let slow = |(expected, faster_likes)| RateVerdict::Slow { expected, faster_likes };
    // The same adapter being slower on most hosts is a design, such as one for storage.
    let is_usual_for_rail = narrow.all > 1 && 2 * narrow.as_fast > narrow.all;
    let usual = match is_of_host {
        true if narrow.is_rare() => narrow.usual,
        true if narrow.far_faster(rate).is_some() => narrow.usual,
        true => wide.usual.filter(|_| wide.is_rare() && !is_usual_for_rail),
        false => [wide, narrow].iter().find(|it| it.faster >= it.as_fast).and_then(|it| it.usual),
    };
    let can_be_faster = link.supported.is_none_or(|it| is_better(&it));
    if let Some(usual) = usual {
        return Some(slow(usual));
    }
    let allowed = link.enabled.or(link.supported).filter(is_better);
    if has_lost_lanes && can_be_faster {
        return Some(slow((allowed.unwrap_or(LinkRate { width: 4, ..rate }), 0)));
    }
    let Some(allowed) = allowed else {
        return narrow.usual.filter(|_| can_be_faster).map(|it| RateVerdict::CouldBeFaster(it.0));
    };
    // A lone host at half the rate usually has the older cable, or a card that is sold at half.
    let is_far_below = !is_of_host || 2 * rate.capacity() < allowed.capacity();
    Some(match narrow.usual {
        Some(usual) if narrow.faster >= narrow.as_fast => slow(usual),
        _ if wide.all == 1 && is_far_below => slow((allowed, 0)),
        _ => RateVerdict::CouldBeFaster(allowed),
    })
}
