//! The usual output of ibnetdiscover, which ibsim and ibdiagnet write and read too.
//!
//! ```text
//! devid=0xd2f0
//! Switch  41 "S-0c42a10300a9b026"  # "leaf1" enhanced port 0 lid 3 lmc 0
//! [1]  "H-1c34da03005503dc"[1](1c34da03005503dc)  # "gpu01 mlx5_0" lid 12 4xHDR
//!
//! Ca  1 "H-1c34da03005503dc"  # "gpu01 mlx5_0"
//! [1](1c34da03005503dc)  "S-0c42a10300a9b026"[1]  # lid 12 lmc 0 "leaf1" lid 3 4xHDR
//! ```

use std::collections::HashMap;

use model::fabric::{FabricNode, Guid, Link, LinkEnd, NodeKind};

use super::builder::{FabricBuilder, PortOf, named, split_at_quotes};

/// The line that opens a node's record.
struct NodeLine<'a> {
    kind: NodeKind,
    ports: u8,
    id: &'a str,
    description: &'a str,
    lid: Option<u16>,
}

/// A line of one port that has a link.
struct PortLine<'a> {
    port: u8,
    port_guid: Option<Guid>,
    lid: Option<u16>,
    far_id: &'a str,
    far_description: &'a str,
    far: LinkEnd,
    rate: &'a str,
}

pub(super) fn is_node_line(line: &str) -> bool {
    node_line(line).is_some()
}

fn node_line(line: &str) -> Option<NodeLine<'_>> {
    let (word, rest) = line.split_once([' ', '\t'])?;
    let kind = match word {
        "Switch" => NodeKind::Switch,
        "Ca" | "Hca" => NodeKind::Adapter,
        "Rt" => NodeKind::Router,
        _ => return None,
    };
    let (ports, rest) = rest.split_once('"')?;
    let (id, comment) = rest.split_once('"')?;
    let (_, description, after) = split_at_quotes(comment, '"').unwrap_or(("", id, ""));
    Some(NodeLine { kind, ports: ports.trim().parse().ok()?, id, description, lid: lid(after) })
}

fn port_line(line: &str) -> Option<PortLine<'_>> {
    let (near, rest) = line.split_once('"')?;
    let (far_id, rest) = rest.split_once('"')?;
    let (far, comment) = rest.split_once('#').unwrap_or((rest, ""));
    let (before, far_description, after) = match comment.contains('"') {
        true => split_at_quotes(comment, '"')?,
        false => ("", far_id, comment),
    };
    let is_rate = |word: &&str| word.contains('x') || word.starts_with("??");
    let far = LinkEnd {
        port: between(far, '[', ']')?.parse().ok()?,
        port_guid: between(far, '(', ')').and_then(|it| it.parse().ok()),
        lid: lid(after),
        ..LinkEnd::default()
    };
    Some(PortLine {
        port: between(near, '[', ']')?.parse().ok()?,
        port_guid: between(near, '(', ')').and_then(|it| it.parse().ok()),
        lid: lid(before),
        far_id,
        far_description,
        far,
        rate: after.split_whitespace().find(is_rate).unwrap_or_default(),
    })
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// A LID counts only if a word follows it. At the end of a file that was cut, it may lack digits.
fn lid(text: &str) -> Option<u16> {
    text.split_once("lid ")?.1.trim_start().split_once(' ')?.0.parse().ok()
}

/// The kind and the GUID in an id such as `S-0c42a10300a9b026`. A file for ibsim may have any id.
fn kind_and_guid(id: &str) -> Option<(NodeKind, Guid)> {
    let (letter, digits) = id.split_once('-').filter(|it| it.1.len() == 16)?;
    let kind = match letter {
        "S" => NodeKind::Switch,
        "H" => NodeKind::Adapter,
        "R" => NodeKind::Router,
        _ => return None,
    };
    Some((kind, digits.parse().ok()?))
}

/// The nodes of a file, by the ids with which its lines refer to them.
#[derive(Default)]
struct NodeIds<'a> {
    first: HashMap<&'a str, usize>,
    /// Two nodes with one GUID have one id, and differ only in their descriptions.
    exact: HashMap<(&'a str, &'a str), usize>,
}

impl<'a> NodeIds<'a> {
    fn add(&mut self, id: &'a str, description: &'a str, node: usize) -> usize {
        self.first.entry(id).or_insert(node);
        self.exact.insert((id, description.trim()), node);
        node
    }

    fn find(&self, id: &str, description: &str) -> Option<usize> {
        self.exact.get(&(id, description.trim())).or(self.first.get(id)).copied()
    }
}

/// Reads the nodes first, since a port's line may name a node whose record comes later.
pub(super) fn read(lines: &[&str], builder: &mut FabricBuilder) {
    let (mut ids, mut device_id, mut stated_guid) = (NodeIds::default(), None, None);
    for line in lines {
        if let Some(digits) = line.strip_prefix("devid=0x") {
            device_id = u16::from_str_radix(digits, 16).ok();
        } else if let Some(("switchguid" | "caguid" | "rtguid", value)) = line.split_once('=') {
            stated_guid = value.split(['(', ' ', '\t']).next().and_then(|it| it.parse().ok());
        } else if let Some(NodeLine { kind, ports, id, description, .. }) = node_line(line) {
            let mut node =
                named(kind_and_guid(id).map(|it| it.1).or(stated_guid.take()), description);
            // Without GUIDs, only their ids tell nodes with one description apart.
            if node.guid.is_none() && builder.has(&node) && ids.find(id, description).is_none() {
                node = FabricNode { description: Some(node.name), ..named(None, id) };
            }
            let node = builder.node(kind, FabricNode { device_id, ports: Some(ports), ..node });
            ids.add(id, description, node);
        }
    }
    // A file may hold one capture for each of a host's ports, and so the same subnet several times.
    // For each port, this is the capture that listed it first.
    let (mut capture, mut captures) = (0, HashMap::<PortOf, usize>::new());
    let mut current = None;
    for (index, line) in lines.iter().enumerate() {
        if line.starts_with("# Topology file") {
            capture += 1;
        } else if let Some(header) = node_line(line) {
            current = ids.find(header.id, header.description).map(|node| (node, header.lid));
        } else if ["vendid=", "Switch\t", "Ca\t"].iter().any(|it| line.starts_with(it)) {
            // If the next record's first line is damaged, its ports must not go to this node.
            current = None;
        } else if line.strip_prefix('[').is_some_and(is_port_number) {
            let Some(((node, switch_lid), line)) = current.zip(port_line(line)) else {
                builder.unread_lines.push(index);
                continue;
            };
            let far = ids.find(line.far_id, line.far_description).unwrap_or_else(|| {
                let (kind, guid) = kind_and_guid(line.far_id).unzip();
                let kind = kind.unwrap_or(NodeKind::Adapter);
                let node = builder.node(kind, named(guid, line.far_description));
                ids.add(line.far_id, line.far_description, node)
            });
            let ports = [(node, line.port), (far, line.far.port)];
            if ports.iter().all(|&port| *captures.entry(port).or_insert(capture) == capture) {
                let link = link(builder, ports, switch_lid, &line);
                builder.link([node, far], link);
            }
        }
    }
}

/// Tells `[12]` from the start of a prompt or of a kernel's message.
fn is_port_number(after_bracket: &str) -> bool {
    let digits = after_bracket.split(']').next().unwrap_or_default();
    digits.is_empty() || digits.parse::<u16>().is_ok()
}

fn link(
    builder: &FabricBuilder,
    ports: [PortOf; 2],
    switch_lid: Option<u16>,
    line: &PortLine<'_>,
) -> Link {
    let [near, far] = ports.map(|port| builder.end(port));
    // A file that was written for ibsim has other ids, and its LIDs are only placeholders.
    let known = |lid: Option<u16>| lid.filter(|_| kind_and_guid(line.far_id).is_some());
    let to = LinkEnd { lid: known(line.far.lid), port_guid: line.far.port_guid, ..far };
    let from = LinkEnd { lid: known(switch_lid.or(line.lid)), port_guid: line.port_guid, ..near };
    let (width, speed) =
        line.rate.split_once('x').unwrap_or(("", line.rate.trim_start_matches('?')));
    Link { from, to, ..Link::default() }.with_rate(width.parse().ok(), speed.parse().ok())
}
