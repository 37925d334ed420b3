//! A flame graph's SVG, as flamegraph.pl and inferno write it. It is often all that was kept of a
//! profile.

use std::fmt::Write;
use std::io::{self, Read};

use itertools::Itertools;
use roxmltree::{Document, Node, ParsingOptions};

const LARGEST_BYTES: u64 = 64 << 20;
const MOST_ELEMENTS: u32 = 2_000_000;
/// The XML parser calls itself for each level, so deeper nesting is refused before it starts.
const DEEPEST_ELEMENT: i32 = 64;
const DEEPEST_STACK: usize = 1000;
/// What floating-point sums of positions may be off by.
const ROUNDING: f64 = 1e-9;

/// One rectangle of the graph.
struct Block<'a> {
    name: &'a str,
    samples: u64,
    x: f64,
    y: f64,
}

pub(super) fn is_start(text: &str) -> bool {
    text.trim_start().starts_with('<') && text.contains("<svg")
}

/// Reads a group such as `<g><title>main (1,024 samples, 50%)</title><rect x="10" y="37"/></g>`.
fn block<'a>(group: Node<'a, '_>) -> Option<Block<'a>> {
    let child = |name: &str| group.children().find(|it| it.tag_name().name() == name);
    let (name, counts) = child("title")?.text()?.rsplit_once(" (")?;
    let samples = counts.split(' ').next()?.replace(',', "").parse().ok()?;
    let rect = child("rect")?;
    let number = |name| rect.attribute(name)?.trim_end_matches('%').parse::<f64>().ok();
    Some(Block { name, samples, x: number("x")?, y: number("y")? })
}

fn is_too_deep(text: &str) -> bool {
    let change = |tag: &str| match tag.split_once('>').map_or(tag, |it| it.0) {
        tag if tag.starts_with('/') => -1,
        tag => i32::from(tag.starts_with(char::is_alphabetic) && !tag.ends_with('/')),
    };
    let mut depths = text.split('<').map(change).scan(0, |depth, change| {
        *depth = (*depth + change).max(0);
        Some(*depth)
    });
    depths.any(|depth| depth > DEEPEST_ELEMENT)
}

/// Returns the graph as folded stacks. A frame that was too narrow to draw counts for its caller.
pub(super) fn as_folded(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if input.take(LARGEST_BYTES).read_to_end(&mut bytes)? as u64 == LARGEST_BYTES {
        return Err(io::Error::other("a flame graph may have 64 MiB"));
    }
    let text = String::from_utf8_lossy(&bytes);
    if is_too_deep(&text) {
        return Err(io::Error::other("its SVG is nested too deeply to be a flame graph"));
    }
    let options =
        ParsingOptions { allow_dtd: true, nodes_limit: MOST_ELEMENTS, ..Default::default() };
    let document = Document::parse_with_options(text.trim_start(), options)
        .map_err(|error| io::Error::other(format!("its SVG is cut short or damaged: {error}")))?;
    let mut blocks: Vec<Block<'_>> = document.descendants().filter_map(block).collect();
    let widest = blocks.iter().max_by_key(|it| (it.samples, it.name == "all"));
    let root_y = widest.ok_or_else(|| io::Error::other("it is SVG, and no flame graph"))?.y;
    // The root is at the bottom or at the top.
    let height = |it: &Block<'_>| (it.y - root_y).abs();
    blocks.sort_by(|a, b| height(a).total_cmp(&height(b)).then(a.x.total_cmp(&b.x)));

    // For each block: its caller, and the samples that none of its callees has.
    let mut tree: Vec<(Option<usize>, u64)> = Vec::new();
    let mut callers = 0..0;
    for row in blocks.chunk_by(|a, b| height(a) == height(b)).take(DEEPEST_STACK) {
        let start = tree.len();
        for block in row {
            let after = blocks[callers.clone()].partition_point(|it| it.x <= block.x + ROUNDING);
            let caller = after.checked_sub(1).map(|at| callers.start + at);
            caller.into_iter().for_each(|at| tree[at].1 = tree[at].1.saturating_sub(block.samples));
            tree.push((caller, block.samples));
        }
        callers = start..tree.len();
    }
    let mut folded = String::new();
    for (at, (_, samples)) in tree.iter().enumerate().filter(|(_, it)| it.1 > 0) {
        let path = std::iter::successors(Some(at), |&at| tree[at].0).collect_vec();
        let mut names =
            path.iter().rev().map(|&at| blocks[at].name.replace([';', '\n', '\r'], " "));
        let _ = writeln!(folded, "{} {samples}", names.join(";"));
        if folded.len() as u64 > 4 * LARGEST_BYTES {
            return Err(io::Error::other("its stacks have more than 256 MiB"));
        }
    }
    Ok(folded)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn svg(blocks: &[(&str, u64, u32, u32)]) -> String {
        let group = |(name, samples, x, y): &(&str, u64, u32, u32)| {
            format!(
                r#"<g><title>{name} ({samples} samples, 1%)</title><rect x="{x}%" y="{y}"/></g>"#
            )
        };
        format!("<svg>{}</svg>", blocks.iter().map(group).join(""))
    }

    #[test]
    fn a_graph_gives_back_its_stacks() {
        let blocks =
            [("b&lt;T&gt;", 3, 50, 1), ("main", 9, 10, 2), ("all", 10, 0, 3), ("a", 4, 10, 1)];
        let folded = as_folded(svg(&blocks).as_bytes()).unwrap();
        assert_eq!(folded, "all 1\nall;main 2\nall;main;a 4\nall;main;b<T> 3\n");
        assert!(as_folded("<g>".repeat(100_000).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_blocks_give_stacks_and_a_cut_file_gives_an_error(
            blocks in prop::collection::vec((Just("f"), 1..u64::MAX, 0..5u32, 0..5u32), 1..20),
            cut in 1..30usize,
        ) {
            let text = svg(&blocks);
            prop_assert!(as_folded(text.as_bytes()).unwrap().ends_with('\n'));
            prop_assert!(as_folded(&text.as_bytes()[..text.len() - cut]).is_err());
        }
    }
}
