//! The output of `ibnetdiscover -p`: a line for each port, with its LID, number and GUID.
//!
//! ```text
//! CA   182  1 0x001175000077d284 4x QDR - SW    18 18 0x00066a00ec002dd9 ( 'node179 HCA-1' - 'leaf12' )
//! SW    18 35 0x00066a00ec002dd9 4x ???                                    'leaf12'
//! ```

use model::fabric::{Guid, Link, LinkEnd, NodeKind};

use super::builder::{FabricBuilder, named, split_at_quotes};

/// The four words that describe one end.
struct PortWords {
    kind: NodeKind,
    lid: u16,
    port: u8,
    guid: Guid,
}

fn kind(word: &str) -> Option<NodeKind> {
    match word {
        "SW" => Some(NodeKind::Switch),
        "CA" => Some(NodeKind::Adapter),
        "RT" => Some(NodeKind::Router),
        _ => None,
    }
}

fn port_words<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<PortWords> {
    Some(PortWords {
        kind: kind(words.next()?)?,
        lid: words.next()?.parse().ok()?,
        port: words.next()?.parse().ok()?,
        guid: words.next()?.strip_prefix("0x")?.parse().ok()?,
    })
}

pub(super) fn is_port_line(line: &str) -> bool {
    port_words(&mut line.split_whitespace()).is_some()
}

pub(super) fn read(lines: &[&str], builder: &mut FabricBuilder) {
    for (index, line) in lines.iter().enumerate() {
        let is_record = line.split_whitespace().next().and_then(kind).is_some();
        if is_record && read_line(line, builder).is_none() {
            builder.unread_lines.push(index);
        }
    }
}

fn read_line(line: &str, builder: &mut FabricBuilder) -> Option<()> {
    let (before, names, after) = split_at_quotes(line, '\'')?;
    let mut words = before.split_whitespace();
    let near = port_words(&mut words)?;
    let (width, speed) = (words.next()?.trim_end_matches('x'), words.next()?);
    if words.next().is_none() {
        builder.node(near.kind, named(Some(near.guid), names));
        return Some(());
    }
    let far = port_words(&mut words)?;
    let (near_name, far_name) = names.split_once("' - '").filter(|_| after.contains(')'))?;
    let [(near, from), (far, to)] = [(near, near_name), (far, far_name)].map(|(words, name)| {
        let node = builder.node(words.kind, named(Some(words.guid), name));
        let port_guid = (words.kind != NodeKind::Switch).then_some(words.guid);
        (node, LinkEnd { lid: Some(words.lid), port_guid, ..builder.end((node, words.port)) })
    });
    let link = Link { from, to, ..Link::default() };
    builder.link([near, far], link.with_rate(width.parse().ok(), speed.parse().ok()));
    Some(())
}
