//! The output of iblinkinfo, with or without `--line`.
//!
//! ```text
//! Switch: 0x0000000000200000 leaf1:
//!     2    5[  ] ==( 4X  25.78125 Gbps Active/  LinkUp)==>  8    1[  ] "gpu05 mlx5_0" ( Could be 53.125 Gbps)
//!     2    6[  ] ==(                     Down/ Polling)==>        [  ] "" ( )
//! CA: gpu05 mlx5_0:
//!     0x0000000000100009  8    1[  ] ==( 4X  25.78125 Gbps Active/  LinkUp)==>  2    5[  ] "leaf1" ( )
//! ```
//!
//! Without `--line`, the far end has no GUID. It is found as the port whose own line leads back.

use std::collections::{HashMap, HashSet};

use model::fabric::{
    Guid, LaneSpeed, Link, LinkEnd, LinkRate, NodeKind, UnansweredPort, is_unicast_lid,
};

use super::builder::{FabricBuilder, named, split_at_quotes};

/// No adapter has a port with a higher number, and every switch has.
const MOST_ADAPTER_PORTS: u8 = 4;
/// Some chips claim 8 or 12 lanes, although their connectors have 4.
const CONNECTOR_LANES: u8 = 4;

/// What both of a link's lines say about one of its ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PortKey<'a> {
    name: &'a str,
    lid: u16,
    port: u8,
}

struct PortLine<'a> {
    kind: Option<NodeKind>,
    guid: Guid,
    near: PortKey<'a>,
    far: Option<(Option<Guid>, PortKey<'a>)>,
    /// Its rates and its state, without its ends. `None` if the port has no link.
    link: Option<Link>,
}

type Header<'a> = (NodeKind, Option<Guid>, &'a str);

pub(super) fn is_port_line(line: &str) -> bool {
    line.contains("] ==(")
}

fn header(line: &str) -> Option<Header<'_>> {
    let (word, rest) = line.strip_suffix(':')?.split_once(':')?;
    match word.split_once(' ').unwrap_or((word, "")) {
        ("CA", _) => Some((NodeKind::Adapter, None, rest)),
        ("Router", _) => Some((NodeKind::Router, None, rest)),
        ("Switch", _) => {
            let (guid, name) = rest.trim_start().split_once(' ')?;
            Some((NodeKind::Switch, Some(guid.parse().ok()?), name))
        }
        _ => None,
    }
}

/// Reads `0x0000000000100009  8  1[  ]`, in which the GUID is optional.
fn port_key<'a>(text: &str, name: &'a str) -> Option<(Option<Guid>, PortKey<'a>)> {
    let mut words = text.split_once('[')?.0.split_whitespace().rev();
    let (port, lid) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let guid = words.next().and_then(|it| it.parse().ok());
    Some((guid, PortKey { name: name.trim(), lid, port }))
}

/// The speed whose lanes signal at the rate in `text`, such as `53.125 Gbps`.
fn speed(text: &str) -> Option<LaneSpeed> {
    use LaneSpeed::*;
    const SIGNALLING: [(&str, LaneSpeed); 8] = [
        ("2.5", Sdr),
        ("5.0", Ddr),
        ("10.0", Qdr),
        ("14.0625", Fdr),
        ("25.78125", Edr),
        ("53.125", Hdr),
        ("106.25", Ndr),
        ("212.5", Xdr),
    ];
    let known = |word| SIGNALLING.iter().find(|it| it.0 == word).map(|it| it.1);
    text.contains("FDR10").then_some(Fdr10).or(text.split_whitespace().find_map(known))
}

fn width(text: &str) -> Option<u8> {
    text.split([' ', ')']).find_map(|word| word.strip_suffix('X')?.parse().ok())
}

fn port_line<'a>(line: &'a str, header: Option<Header<'a>>) -> Option<PortLine<'a>> {
    let (left, rest) = line.split_once(" ==(")?;
    let (state, right) = rest.split_once("==>")?;
    let (kind, guid, near) = match split_at_quotes(left, '"') {
        Some((guid, name, after)) => (None, guid.trim().parse().ok(), port_key(after, name)?.1),
        None => {
            let (kind, switch_guid, name) = header?;
            let (guid, near) = port_key(left, name)?;
            (Some(kind), guid.or(switch_guid), near)
        }
    };
    let (far_words, far_name, remark) = split_at_quotes(right, '"')?;
    let far = port_key(far_words, far_name);
    if far.is_some() && !remark.contains(')') {
        return None;
    }
    let mut link = Link::default().with_rate(width(state), speed(state));
    link.is_active = Some(state.contains("Active/"));
    // The remark names what both ends support, if that is more than the link runs at.
    link.supported = link.rate().map(|rate| LinkRate {
        width: width(remark).map_or(rate.width, |it| it.min(CONNECTOR_LANES).max(rate.width)),
        speed: speed(remark).map_or(rate.speed, |it| it.max(rate.speed)),
    });
    let link = (!state.contains("Down/")).then_some(link);
    Some(PortLine { kind, guid: guid?, near, far, link })
}

fn port_lines<'a>(lines: &[&'a str], unread: &mut Vec<usize>) -> Vec<PortLine<'a>> {
    let (mut current, mut ports) = (None, Vec::new());
    for (index, line) in lines.iter().enumerate() {
        if is_port_line(line) {
            let parsed = port_line(line, current);
            unread.extend(parsed.is_none().then_some(index));
            ports.extend(parsed);
        } else if ["Switch", "CA:", "Router:"].iter().any(|it| line.starts_with(it)) {
            current = header(line);
        }
    }
    ports
}

pub(super) fn read(lines: &[&str], builder: &mut FabricBuilder) {
    let ports = port_lines(lines, &mut builder.unread_lines);
    // A far end that has no lines of its own is a switch if one LID has several ports.
    let mut first_ports = HashMap::new();
    let far_keys =
        ports.iter().filter_map(|it| Some(it.far?.1)).filter(|it| is_unicast_lid(it.lid));
    let has_other_port =
        |key: &PortKey<'_>| *first_ports.entry(key.lid).or_insert(key.port) != key.port;
    let shared_lids: HashSet<u16> = far_keys.filter(has_other_port).map(|it| it.lid).collect();
    let kind_of =
        |key: PortKey<'_>| match key.port > MOST_ADAPTER_PORTS || shared_lids.contains(&key.lid) {
            true => NodeKind::Switch,
            false => NodeKind::Adapter,
        };
    // The builder keeps the kind with which a node is first added, so the switches go first.
    let ends = ports.iter().flat_map(|it| [Some((Some(it.guid), it.near)), it.far]).flatten();
    for (guid, key) in ends.filter(|it| it.0.is_some() && it.1.port > MOST_ADAPTER_PORTS) {
        builder.node(NodeKind::Switch, named(guid, key.name));
    }
    // `None` stands for several nodes that cannot be told apart, as when none has a LID or a name.
    let (mut by_link, mut by_lid) = (HashMap::new(), HashMap::new());
    let mut nodes = Vec::new();
    for line in &ports {
        let kind = line.kind.unwrap_or(NodeKind::Adapter);
        let node = builder.node(kind, named(Some(line.guid), line.near.name));
        let keep_if_same = |known: &mut Option<usize>| *known = known.filter(|&it| it == node);
        let link = (line.near, line.far.map(|it| it.1));
        by_link.entry(link).and_modify(keep_if_same).or_insert(Some(node));
        by_lid
            .entry((line.near.name, line.near.lid))
            .and_modify(keep_if_same)
            .or_insert(Some(node));
        nodes.push(node);
    }
    builder.lists_only_switches = nodes.iter().all(|&node| builder.is_switch(node));
    let mut is_ambiguous = false;
    for (line, node) in ports.iter().zip(nodes) {
        let Some(link) = line.link.clone() else { continue };
        let from = end(builder, node, line.near);
        let Some((far_guid, far_key)) = line.far else {
            builder.unanswered.push(UnansweredPort { at: from, ..UnansweredPort::default() });
            continue;
        };
        let listed =
            by_link.get(&(far_key, Some(line.near))).or(by_lid.get(&(far_key.name, far_key.lid)));
        let far = match listed.filter(|_| far_guid.is_none()) {
            Some(Some(far)) => *far,
            Some(None) => {
                is_ambiguous = true;
                continue;
            }
            None => builder.node(kind_of(far_key), named(far_guid, far_key.name)),
        };
        let to = end(builder, far, far_key);
        builder.link([node, far], Link { from, to, ..link });
    }
    builder.has_ambiguous_links = is_ambiguous;
}

fn end(builder: &FabricBuilder, node: usize, key: PortKey<'_>) -> LinkEnd {
    let end = builder.end((node, key.port));
    LinkEnd { lid: Some(key.lid), port_guid: end.guid.filter(|_| !builder.is_switch(node)), ..end }
}
