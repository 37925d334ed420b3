//! Flame graphs, with the root on top. They need the script only for zooming.

use std::collections::BTreeMap;

use itertools::Itertools;
use maud::{Markup, html};
use model::profile::{Frame, Layer, Stack, Time};
use model::text::printable;
use model::{Report, units};

use super::blocks::colour;
use crate::page::shortened;

/// The most frames in all graphs together. This and `LONGEST_NAME` keep a page small enough to mail.
const MOST_FRAMES: usize = 6000;
const LONGEST_NAME: usize = 120;
/// The name of a stack without frames. A saved result adds up each layer's rarest stacks into one.
const FOLDED: &str = "(rare stacks, added up)";
const ROW: usize = 18;
/// A frame with less than this share of the width shows its name only when it is zoomed.
const NAMED: f64 = 0.02;

/// A function on one path from the root, with the time of all stacks that pass through it.
#[derive(Default)]
struct FlameNode<'a> {
    function: &'a str,
    module: &'a str,
    layer: &'a str,
    ns: u64,
    children: BTreeMap<(&'a str, &'a str), usize>,
}

/// A node with its position in the graph.
struct Placed<'a> {
    node: &'a FlameNode<'a>,
    depth: usize,
    /// This and `width` are shares of the graph's width.
    left: f64,
    width: f64,
}

/// Divides `MOST_FRAMES` among the graphs. Each end of a test has its own; a job's ranks share theirs.
pub(super) fn frames_per_graph(report: &Report) -> usize {
    let parts = report.profile.iter().flat_map(|profile| &profile.parts);
    MOST_FRAMES / Time::ALL.len() / parts.filter(|part| part.role.is_some()).count().max(1)
}

/// The layer that colours a frame. As in the table of layers, general code such as `memcpy` counts
/// for the RDMA layer that called it.
fn inherited<'a>(own: &'a str, callers: &'a str) -> &'a str {
    let priority = |name| match Layer::named(name) {
        Some(Layer::Application | Layer::OtherKernel | Layer::Unknown) => 0,
        None if name.is_empty() => 0,
        Some(Layer::Network) => 1,
        _ => 2,
    };
    if priority(callers) > priority(own) { callers } else { own }
}

/// Merges the stacks of one kind of time into a tree. The root is the first node.
fn tree<'a>(lists: &[(&'a [Frame], &'a [Stack])], time: Time) -> Vec<FlameNode<'a>> {
    let mut nodes = vec![FlameNode { function: "all", ..FlameNode::default() }];
    for &(all_frames, stacks) in lists {
        for stack in stacks.iter().filter(|stack| stack.time == time) {
            let mut at = 0;
            nodes[0].ns = nodes[0].ns.saturating_add(stack.ns);
            let frames = stack.frames.iter().filter_map(|&index| all_frames.get(index as usize));
            let folded = stack.frames.is_empty().then_some((FOLDED, &*stack.layer, &*stack.layer));
            let names = frames.map(|it| (&*it.function, &*it.module, &*it.layer));
            for (function, module, own) in names.chain(folded) {
                let (next, layer) = (nodes.len(), inherited(own, nodes[at].layer));
                at = *nodes[at].children.entry((function, module)).or_insert(next);
                if at == next {
                    nodes.push(FlameNode { function, module, layer, ..FlameNode::default() });
                }
                nodes[at].ns = nodes[at].ns.saturating_add(stack.ns);
            }
        }
    }
    nodes
}

/// Places the `most` widest nodes. A caller is at least as wide as what it calls, so it is kept too.
fn place<'a>(nodes: &'a [FlameNode<'a>], most: usize) -> Vec<Placed<'a>> {
    let mut placed = Vec::new();
    let mut waiting = vec![Placed { node: &nodes[0], depth: 0, left: 0.0, width: 1.0 }];
    while let Some(parent) = waiting.pop() {
        let mut left = parent.left;
        for node in parent.node.children.values().map(|&index| &nodes[index]) {
            let width = node.ns as f64 / nodes[0].ns as f64;
            waiting.push(Placed { node, depth: parent.depth + 1, left, width });
            left += width;
        }
        placed.push(parent);
    }
    placed.sort_by_key(|it| (std::cmp::Reverse(it.node.ns), it.depth));
    placed.truncate(most);
    placed
}

pub(super) fn draw(lists: &[(&[Frame], &[Stack])], most_frames: usize) -> Markup {
    let kinds = [
        (Time::Cpu, "on CPU"),
        (Time::Wait, "blocked"),
        (Time::Outside, "in kernel workers and interrupts"),
    ];
    let trees = kinds.map(|(time, title)| (tree(lists, time), title));
    let largest = trees.iter().map(|(nodes, _)| nodes[0].ns).max().unwrap_or(0);
    html! {
        @for (nodes, title) in trees.iter().filter(|(nodes, _)| nodes[0].ns > 0) {
            // A graph with little of the time is closed at first.
            details.flames open[nodes[0].ns >= largest / 10] {
                summary { "Flame graph: " (units::time(nodes[0].ns)) " " (title) ", over the whole run" }
                (graph(nodes, most_frames))
            }
        }
    }
}

fn graph(nodes: &[FlameNode<'_>], most_frames: usize) -> Markup {
    let placed = place(nodes, most_frames);
    let rows = placed.iter().map(|it| it.depth + 1).max().unwrap_or(1);
    let layers = placed.iter().map(|it| it.node.layer).filter(|it| !it.is_empty());
    let layers = layers.unique().sorted_by_key(|name| (Layer::order(name), *name));
    let percent = |share: f64| format!("{}%", (share * 1e6).round() / 1e4);
    html! {
        p.legend { @for name in layers { span class=(colour(name)) { i.key {} (printable(name)) } } }
        svg.flame width="100%" height=(rows * ROW) role="img" aria-label="Flame graph" {
            @for Placed { node, depth, left, width } in &placed {
                @let name = shortened(&printable(node.function), LONGEST_NAME);
                svg class=(colour(node.layer)) x=(percent(*left)) y=(depth * ROW) width=(percent(*width)) height=(ROW - 1) {
                    title {
                        (name) "\n" (units::time(node.ns)) (format!(", {:.1}%", width * 100.0))
                        @if *depth > 0 { ", " (shortened(&printable(node.module), 40)) ", " (shortened(&printable(node.layer), 20)) }
                    }
                    rect {}
                    text x="4" y="13" { @if *width >= NAMED { (name) } }
                }
            }
        }
        p.legend {
            "Width is time, and callers are above. "
            @if placed.len() < nodes.len() {
                "The " (units::grouped((nodes.len() - placed.len()) as u64)) " narrowest frames are left out; --folded has them. "
            }
            span.screen { "Click a frame to zoom in, and the top one to zoom out." }
        }
    }
}
