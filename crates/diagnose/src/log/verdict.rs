//! From groups of failures to findings, the first error first.

use std::collections::BTreeMap;

use model::machine::LinkKind;
use model::symptom::Symptom;
use model::text::counted;
use model::{Cause, Confidence, Finding, Severity, units};

use super::sighting::LoggedFailure;
use super::tally::{Group, Quote, Tally};
use crate::rules::{self, EndFacts, FailureContext, LogFacts, RelatedLine};

const HOSTS_NAMED: usize = 8;

/// How far down the chain of events a cause usually is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Root,
    /// Often the effect of a failure at the other end, and sometimes all there is.
    Symptom,
    /// Never more than an effect.
    Aftermath,
    Flush,
}

fn stage(cause: &Cause) -> Stage {
    let symptoms = [
        Cause::NO_LISTENER,
        Cause::REJECTED_BY_PEER,
        Cause::PEER_UNREACHABLE,
        Cause::REMOTE_OPERATION,
        Cause::CALL_FAILED,
    ];
    match cause {
        _ if *cause == Cause::FLUSHED_ONLY => Stage::Flush,
        _ if *cause == Cause::PEER_LOST => Stage::Aftermath,
        _ if symptoms.contains(cause) => Stage::Symptom,
        _ => Stage::Root,
    }
}

pub(super) fn findings(tally: &Tally) -> Vec<Finding> {
    let signs: Vec<Symptom> = tally.groups.iter().map(|group| group.sign.clone()).collect();
    let mut each: Vec<Finding> =
        tally.groups.iter().map(|group| finding(group, &signs, tally)).collect();
    // In one file the groups are in the order of time. Between files nothing tells that order.
    if tally.groups.iter().any(|group| group.first.file != tally.groups[0].first.file) {
        model::finding::rank(&mut each);
    }
    each.sort_by_key(|finding| (finding.severity, stage(&finding.cause)));
    let mut merged: Vec<Finding> = Vec::new();
    for mut finding in each {
        let is_effect = stage(&finding.cause) >= Stage::Aftermath;
        let takes_it = |earlier: &&mut Finding| {
            is_effect
                || (earlier.cause == finding.cause
                    && (finding.cause != Cause::CALL_FAILED || earlier.summary == finding.summary))
        };
        let Some(earlier) = merged.iter_mut().find(takes_it) else {
            merged.push(finding);
            continue;
        };
        if earlier.cause == finding.cause && finding.confidence < earlier.confidence {
            std::mem::swap(earlier, &mut finding);
        }
        let effect = if earlier.cause == finding.cause { "" } else { "; only an effect" };
        earlier.evidence.extend(finding.evidence.first().map(|line| format!("{line}{effect}")));
    }
    merged.extend(tally.explanation.files.iter().filter_map(|file| {
        let summary = format!(
            "Only the first {} of {} could be read",
            counted(file.lines, "line"),
            file.name
        );
        let finding =
            Finding::new("TODO", Cause::LOG_CUT_SHORT, summary).severity(Severity::Warning);
        Some(finding.evidence(file.cut_short.as_ref()?).next("Fetch the file again"))
    }));
    merged.extend(tally.ungrouped.as_ref().map(|(first, count)| {
        let summary = format!(
            "Only the first {} kinds of failure were judged, which leaves out {}",
            super::tally::MOST_GROUPS,
            counted(*count, "report")
        );
        let file = &tally.explanation.files[first.file].name;
        Finding::new("TODO", Cause::LOG_CUT_SHORT, summary)
            .severity(Severity::Warning)
            .evidence(format!("the first that is left out is at {file}:{}", first.line))
            .next("Give fewer files at a time, or only the lines from there on.")
    }));
    merged
}

fn finding(group: &Group, signs: &[Symptom], tally: &Tally) -> Finding {
    let mut finding = rules::judge(&group.sign, &scene(group, signs, tally));
    if group.first.is_loose {
        finding.confidence = finding.confidence.max(Confidence::Likely);
    }
    let mut told = vec![told(&group.first, tally)];
    told.extend(echoes(&group.first, tally));
    told.extend(group.others.iter().map(|other| self::told(other, tally)));
    if group.count > 1 + group.others.len() as u64 || group.hosts.len() > 1 {
        let on = (!group.hosts.is_empty())
            .then(|| format!(", on {}", list(&group.hosts, "host", tally)));
        let towards = (!group.peers.is_empty())
            .then(|| format!(", towards {}", list(&group.peers, "peer", tally)));
        let times = format!("{} such reports in all", units::grouped(group.count));
        told.push([Some(times), on, towards].into_iter().flatten().collect());
    }
    finding.evidence.splice(..0, told);
    finding
}

fn place(file: usize, line: u64, tally: &Tally) -> String {
    match tally.explanation.files.as_slice() {
        [_] => format!("line {line}"),
        files => format!("{}:{line}", files[file].name),
    }
}

fn told(sighting: &LoggedFailure, tally: &Tally) -> String {
    let teller = match (sighting.tellers[0].by, &sighting.origin.host) {
        ("", None) => String::new(),
        ("", Some(host)) => format!(" ({host})"),
        (by, None) => format!(" ({by})"),
        (by, Some(host)) => format!(" ({by} on {host})"),
    };
    let title = sighting.sign().map(|sign| sign.title()).unwrap_or_default();
    format!("{}{teller}: {title}", place(sighting.file, sighting.line, tally))
}

fn echoes(sighting: &LoggedFailure, tally: &Tally) -> Option<String> {
    let first = sighting.tellers[0].by;
    let others =
        sighting.tellers.iter().filter(|teller| teller.by != first && teller.line != sighting.line);
    let named = others.map(|teller| match teller.by {
        "" => place(sighting.file, teller.line, tally),
        by => format!("{} ({by})", place(sighting.file, teller.line, tally)),
    });
    let named: Vec<String> = named.collect();
    (!named.is_empty()).then(|| format!("{}: the same completion, told again", named.join(", ")))
}

/// Those named most often come first.
fn list(names: &BTreeMap<String, u64>, noun: &str, tally: &Tally) -> String {
    let mut sorted: Vec<_> = names.iter().collect();
    sorted.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let is_uneven = sorted.first().map(|first| first.1) != sorted.last().map(|last| last.1);
    let shown = sorted.iter().take(HOSTS_NAMED).map(|(name, count)| match is_uneven {
        true => format!("{} ×{}", peer_name(name, tally), units::grouped(**count)),
        false => peer_name(name, tally),
    });
    let shown = shown.collect::<Vec<_>>().join(", ");
    match names.len() {
        1 => shown,
        count @ ..=HOSTS_NAMED => format!("{count} {noun}s ({shown})"),
        count => {
            format!("{} ({shown} and {} more)", counted(count as u64, noun), count - HOSTS_NAMED)
        }
    }
}

fn peer_name(peer: &str, tally: &Tally) -> String {
    match tally.host_of_address.get(peer) {
        Some(host) => format!("{host} at {peer}"),
        None => peer.to_owned(),
    }
}

fn scene<'a>(group: &Group, signs: &'a [Symptom], tally: &Tally) -> FailureContext<'a> {
    let (sighting, fields) = (&group.first, &group.first.fields);
    let driver = fields.device.as_deref().or(sighting.driver());
    let here = EndFacts {
        name: sighting.origin.host.clone().unwrap_or_else(|| "this end".into()),
        host: sighting.origin.host.clone(),
        device: fields.device.clone(),
        maker: driver.and_then(model::codes::vendor::Maker::of_device),
        link: fields
            .gid
            .and_then(|gid| gid.to_ipv4_mapped())
            .map(|_| LinkKind::Roce)
            .or(fields.link),
        is_soft_roce: driver.is_some_and(|name| name.starts_with("rxe")),
        gid: fields.gid,
        gid_index: fields.gid_index,
        memlock_bytes: fields.memlock_bytes.or(tally.memlock_bytes),
        ..EndFacts::default()
    };
    let of_gid = fields.peer_gid.and_then(|gid| gid.to_ipv4_mapped()).map(|ip| ip.to_string());
    let peer = fields.peer.clone().or(of_gid);
    let there = EndFacts {
        name: peer.as_deref().map_or("the other end".into(), |peer| peer_name(peer, tally)),
        // A link-local address is no use without its scope, which differs between hosts.
        host: peer
            .map(|peer| tally.host_of_address.get(&peer).cloned().unwrap_or(peer))
            .filter(|peer| !peer.starts_with("fe80:")),
        gid: fields.peer_gid,
        ..EndFacts::default()
    };
    let clue = |quote: &Quote| RelatedLine {
        evidence: format!("{}: {}", place(quote.file, quote.line, tally), quote.text),
        host: quote.host.clone(),
        is_kill: quote.is_kill,
    };
    let on_peer =
        tally.crashes.iter().find(|crash| crash.host.is_some() && crash.host == there.host);
    let of_job = tally.crashes.iter().find(|crash| crash.is_kill);
    // An event on a third host says nothing of this path.
    let is_near = |other: &&Group| {
        let is_an_end =
            |host: &String| group.hosts.contains_key(host) || there.host.as_ref() == Some(host);
        other.hosts.is_empty() || group.hosts.is_empty() || other.hosts.keys().any(is_an_end)
    };
    let log_facts = LogFacts {
        crash: on_peer.or(of_job).or(tally.crashes.first()).map(clue),
        has_disconnected: tally.has_disconnected,
        timeout: fields.timeout,
        fabric_event: tally.groups.iter().filter(is_near).find_map(|other| {
            let change = rules::change_of_fabric(&other.sign)?;
            Some((change, told(&other.first, tally)))
        }),
        iommu_fault: tally.iommu_fault.as_ref().map(clue),
        uses_gpu_memory: tally.uses_gpu_memory,
        size: fields.size,
    };
    let hosts_sharing_peer =
        if group.peers.len() == 1 && group.peers.values().sum::<u64>() == group.count {
            group.hosts.len()
        } else {
            0
        };
    FailureContext {
        here,
        there,
        program: sighting.program(),
        symptoms: signs,
        log_facts,
        hosts_sharing_peer,
        ..FailureContext::default()
    }
}
