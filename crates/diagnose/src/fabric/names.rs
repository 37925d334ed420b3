//! How findings name links and hosts.

use itertools::Itertools;
use model::fabric::{FabricGraph, LinkEnd};
use model::hostlist;
use model::text::counted;

/// The most characters of a list of hosts.
const LONGEST_LIST: usize = 200;

/// `gpu05 mlx5_0 port 1 and leaf1 port 5`, with the lower end first.
pub(crate) fn both_ends(graph: &FabricGraph<'_>, link: usize) -> String {
    lower_first(graph, link).map(|end| graph.end_title(end)).join(" and ")
}

pub(super) fn lower_first<'a>(graph: &FabricGraph<'a>, link: usize) -> [&'a LinkEnd; 2] {
    let mut ends = graph.fabric.links[link].ends();
    ends.sort_by_key(|end| graph.node_at(end).map(|node| graph.tier(node)));
    ends
}

/// A line with the hosts beneath a switch, or `None` if it has none or is an adapter.
pub(super) fn hosts_behind(graph: &FabricGraph<'_>, node: usize) -> Option<String> {
    let adapters = graph.is_switch(node).then(|| graph.adapters_below(node))?;
    let hosts = adapters.iter().map(|&it| Some(graph.nodes[it].host_and_device()?.0));
    Some(format!("behind {}: {}", graph.title(node), host_list(hosts)?))
}

/// `gpu[01-16], and 2 adapters without a host's name`. Each item is an adapter's host, if known.
pub(super) fn host_list<'a>(hosts: impl Iterator<Item = Option<&'a str>>) -> Option<String> {
    let (named, unnamed): (Vec<_>, Vec<_>) = hosts.partition(Option::is_some);
    let named: Vec<&str> = named.into_iter().flatten().unique().collect();
    let mut list = hostlist::compress(named.iter().copied());
    if let Some((end, _)) = list.char_indices().nth(LONGEST_LIST) {
        list.truncate(list[..end].rfind(',').unwrap_or(end));
        list += &format!(",… ({})", counted(named.len() as u64, "host"));
    }
    let unnamed = (!unnamed.is_empty())
        .then(|| format!("{} without a host's name", counted(unnamed.len() as u64, "adapter")));
    let list = Some(list).filter(|it| !it.is_empty()).into_iter().chain(unnamed).join(", and ");
    Some(list).filter(|it| !it.is_empty())
}

/// What the names of hosts of one kind have in common: `gpu#` for gpu07, `ufm-#` for ufm-2.
///
/// Numbers are left out. So are words that look like part of a serial number or a hash.
pub(super) fn family(host: &str) -> String {
    let word = |word: &str| {
        let is_hex = |text: &str| text.len() >= 4 && text.bytes().all(|it| it.is_ascii_hexdigit());
        // Such a number may follow one letter, as in n623a9b. It then counts as part of it.
        let is_serial = word.bytes().any(|it| it.is_ascii_digit())
            && (is_hex(word) || word.get(1..).is_some_and(|it| is_hex(it) && it.len() >= 6));
        let marked = word.chars().map(|it| if it.is_ascii_digit() || is_serial { '#' } else { it });
        marked.dedup_by(|a, b| (*a, *b) == ('#', '#')).collect::<String>()
    };
    host.split('.').next().unwrap_or_default().split(['-', '_']).map(word).join("-")
}

/// The family of an adapter's host. Adapters that name no host are of a family by their description.
pub(super) fn family_of(graph: &FabricGraph<'_>, adapter: usize) -> String {
    let node = graph.nodes[adapter];
    node.host_and_device().map_or_else(|| node.name.clone(), |(host, _)| family(host))
}

/// `port 9`, or `ports 9, 10`.
pub(crate) fn ports(numbers: &[u8]) -> String {
    format!("port{} {}", if numbers.len() == 1 { "" } else { "s" }, numbers.iter().join(", "))
}

/// The arguments with which the stock tools address a port. Unlike a LID, a GUID is still right
/// when a file is old.
pub(super) fn address(end: &LinkEnd) -> Option<String> {
    Some(format!("-G {} {}", end.port_guid.or(end.guid)?, end.port))
}

#[test]
fn hosts_of_one_kind_are_of_one_family() {
    assert_eq!(family("a08-p1-dgx-04-c01.example.org"), "a#-p#-dgx-#-c#");
    assert_eq!(family("gpu-3fa9c2"), family("gpu-b00e17"));
    assert_eq!(family("n623a9b"), family("n100271"));
    assert_ne!(family("login01"), family("node01"));
}
