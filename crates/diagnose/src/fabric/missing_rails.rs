//! Hosts that have fewer rails than the hosts of their kind. A dead leaf shows in this way too.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::fabric::FabricGraph;
use model::text::counted;
use model::{Cause, Confidence, Finding, shell};

use super::hosts::{Host, Hosts};
use super::located::Located;
use super::names::{family, host_list};

/// Hosts with half of the usual rails or fewer may be of another kind. They are at fault only if
/// the others are this many times as many.
const RARE: usize = 7;
/// This many hosts that lack the same rail on the same leaves share a finding.
const LEAST_FOR_A_GROUP: usize = 3;

pub(super) fn judge(graph: &FabricGraph<'_>, hosts: &Hosts<'_>) -> Vec<Located> {
    let mut kinds = BTreeMap::<_, Vec<&Host<'_>>>::new();
    hosts.all.iter().for_each(|it| kinds.entry((family(it.name), it.chip)).or_default().push(it));
    // The rail may be there after all, as an adapter that has no name or does not answer.
    let unnamed = graph.switches().filter(|&leaf| {
        graph.adapters_of(leaf).any(|it| graph.nodes[it.node].host_and_device().is_none())
    });
    let unsure: BTreeSet<usize> = unnamed
        .chain(graph.fabric.unanswered.iter().filter_map(|it| graph.node_at(&it.at)))
        .collect();
    let mut found = Vec::new();
    for kind in kinds.values() {
        let counts = kind.iter().map(|it| it.rails.len()).sorted().collect_vec();
        let usual = counts[counts.len() / 2];
        let (whole, far_fewer) = (
            counts.iter().filter(|&&it| it >= usual).count(),
            counts.iter().filter(|&&it| 2 * it <= usual).count(),
        );
        let lacks_rails = |it: &&&Host<'_>| {
            whole >= 2
                && it.rails.len() < usual
                && (2 * it.rails.len() > usual || far_fewer * RARE <= whole)
        };
        let mut groups = BTreeMap::<_, Vec<&Host<'_>>>::new();
        for host in kind.iter().filter(lacks_rails) {
            let lacking = lacking_leaves(hosts, host, usual);
            let has_shared_leaf = !host.leaves().all_unique();
            if !lacking
                .iter()
                .copied()
                .chain(host.leaves().filter(|_| has_shared_leaf))
                .any(|it| unsure.contains(&it))
            {
                groups
                    .entry((host.leaves().sorted().collect_vec(), lacking))
                    .or_default()
                    .push(host);
            }
        }
        for ((_, lacking), group) in groups {
            let size = if group.len() >= LEAST_FOR_A_GROUP { group.len() } else { 1 };
            found.extend(group.chunks(size).map(|it| finding(graph, it, kind, usual, &lacking)));
        }
    }
    found
}

/// The leaves that most of the whole hosts beside this one are on, and that it is not on.
fn lacking_leaves(hosts: &Hosts<'_>, host: &Host<'_>, usual: usize) -> Vec<usize> {
    let whole: Vec<_> =
        hosts.fellows(host).into_iter().filter(|it| it.rails.len() == usual).collect();
    let votes = whole.iter().flat_map(|it| it.leaves().unique()).counts();
    let lacking = votes
        .into_iter()
        .filter(|&(leaf, votes)| 2 * votes > whole.len() && !host.leaves().contains(&leaf));
    lacking.map(|it| it.0).sorted().collect()
}

fn finding(
    graph: &FabricGraph<'_>,
    group: &[&Host<'_>],
    kind: &[&Host<'_>],
    usual: usize,
    lacking: &[usize],
) -> Located {
    let (first, names) =
        (group[0], host_list(group.iter().map(|it| Some(it.name))).unwrap_or_default());
    let has = counted(first.rails.len() as u64, "rail");
    let summary = match group.len() {
        1 => format!("{names} has {has} in the fabric, where hosts like it have {usual}"),
        count => format!(
            "{count} hosts have {has} in the fabric, where hosts like them have {usual}: {names}"
        ),
    };
    let whole = || kind.iter().filter(|it| it.rails.len() == usual);
    let model = whole().find(|it| first.rails.keys().all(|rail| it.rails.contains_key(rail)));
    let absent = model.map(|it| {
        it.rails.keys().filter(|rail| !first.rails.contains_key(rail)).map(|it| it.0).join(", ")
    });
    let leaves = lacking.iter().map(|&it| graph.title(it)).join(", ");
    let is_leaf_gone = group.len() > 1 && lacking.is_empty() && first.leaves().all_unique();
    let finding = Finding::warning("fabric.missing-rail", Cause::LINK_DOWN, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(absent.map(|it| format!("not in the fabric: {it}")))
        .evidence_lines((!lacking.is_empty()).then(|| format!("the hosts on the same leaves are also on {leaves}")))
        .next_if(is_leaf_gone, "They are on the same leaves, and no host there has that rail. So look for a leaf that is off or cut off")
        .next_command(format!("See which port is down, and why. On {}", shell::name(first.name, "the host")), "rdmalens doctor");
    Located::at_switches(
        finding,
        if lacking.is_empty() { first.leaves().take(1).collect() } else { lacking.to_vec() },
    )
}
