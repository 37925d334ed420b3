//! Probes that fail, and whether the trouble is at the peer or here.
//!
//! The other peers decide that. If they answer on the same rail, our end of it works.

use std::time::Duration;

use itertools::Itertools;
use model::machine::PortName;
use model::monitor::condition::Condition;
use model::monitor::history::NodeHistory;
use model::monitor::probe::{PeerHistory, ProbeCounts, RailProbe};
use model::{Cause, Confidence, Finding, Observation, Severity, shell};

use super::event;
use crate::run::explain_faults;
use crate::run_context::RunContext;

/// A datagram may be dropped on a sound network, so loss counts only above this share, from this
/// many probes on, and in more than one round.
const MOST_LOSS: f64 = 0.02;
const LEAST_LOST: u64 = 3;

/// The loss toward one peer on one rail, from the first of its recent rounds that lost a probe.
struct Loss<'a> {
    peer: &'a str,
    since: Duration,
    sent: u64,
    lost: u64,
}

/// Judges the probes, which change only when a round ends.
pub fn judge_probes(history: &NodeHistory) -> Vec<Condition> {
    let mut found = Vec::new();
    for (name, peer) in &history.peers {
        let failures = unreachable(name, peer).into_iter().chain(failed_rails(name, peer));
        found.extend(failures.map(|it| of_peer(it, name)));
        let rails = peer.rounds.back().into_iter().flat_map(|it| &it.1.rails).map(|it| &it.0);
        found.extend(rails.filter_map(|rail| Some(blame(&loss(name, peer, rail)?, rail, history))));
    }
    // Each peer of a rail that loses toward all of them has given the same finding.
    found.into_iter().unique_by(|it| (it.finding.summary.clone(), it.peer.clone())).collect()
}

fn of_peer(finding: Finding, peer: &str) -> Condition {
    Condition { peer: Some(peer.to_owned()), ..event(finding, false) }
}

/// A failed probe is no fault of this node: it may be the peer's, or a limit of this process.
fn explained(lead: String, faults: &[Observation]) -> Option<Finding> {
    let finding = explain_faults(faults, &RunContext::default()).into_iter().next()?;
    // The reason may hold a count or a queue pair's number, which must not be in the summary.
    let evidence = [finding.summary].into_iter().chain(finding.evidence).collect();
    Some(Finding { summary: lead, evidence, severity: Severity::Warning, ..finding })
}

/// One failed round is passed over, since a server may just be restarting.
fn unreachable(name: &str, peer: &PeerHistory) -> Option<Finding> {
    let ((_, last), (_, before)) = peer.rounds.iter().rev().next_tuple()?;
    explained(format!("{name} cannot be probed"), &last.faults)
        .filter(|_| !before.faults.is_empty())
}

fn failed_rails(name: &str, peer: &PeerHistory) -> Vec<Finding> {
    let finding = |(rail, last): &(PortName, RailProbe)| {
        let (_, before) = peer.on_rail(rail).nth(1)?;
        let finding = match (last, before) {
            (RailProbe::Sent(_), _) | (_, RailProbe::Sent(_)) => return None,
            (RailProbe::Failed(faults), _) => {
                explained(format!("{name} cannot be probed from {rail}"), faults)?
            }
            (RailProbe::PeerUnready(state), _) => {
                let summary = format!("On {name}, the port that is on the rail of {rail} {state}");
                Finding::warning("probe.peer-port", Cause::PEER_UNREACHABLE, summary)
                    .next_command("To see its state, there", "rdmalens doctor")
            }
        };
        Some(finding.about(rail))
    };
    peer.rounds.back().iter().flat_map(|it| &it.1.rails).filter_map(finding).collect()
}

/// The counts on a rail, each with its time, the latest first.
fn counts<'a>(
    peer: &'a PeerHistory,
    rail: &'a PortName,
) -> impl Iterator<Item = (Duration, ProbeCounts)> {
    peer.on_rail(rail).filter_map(|(at, probe)| match probe {
        RailProbe::Sent(counts) => Some((at, *counts)),
        _ => None,
    })
}

fn sums_since(since: Duration, peer: &PeerHistory, rail: &PortName) -> (u64, u64) {
    let recent = counts(peer, rail).take_while(|(at, _)| *at >= since);
    recent.fold((0, 0), |(sent, lost), (_, it)| (sent + it.sent, lost + it.lost))
}

/// Returns `None` unless the latest round lost probes too.
fn loss<'a>(name: &'a str, peer: &PeerHistory, rail: &PortName) -> Option<Loss<'a>> {
    let (_, RailProbe::Sent(ProbeCounts { lost: 1.., .. })) = peer.on_rail(rail).next()? else {
        return None;
    };
    let (since, _) = counts(peer, rail).filter(|(_, it)| it.lost > 0).skip(1).last()?;
    let (sent, lost) = sums_since(since, peer, rail);
    let is_much = lost >= LEAST_LOST && lost as f64 > MOST_LOSS * sent as f64;
    is_much.then_some(Loss { peer: name, since, sent, lost })
}

fn blame(loss: &Loss<'_>, rail: &PortName, history: &NodeHistory) -> Condition {
    let others = history.peers.iter().filter(|(name, _)| *name != loss.peer);
    let others = others.map(|(name, peer)| (name, sums_since(loss.since, peer, rail)));
    let (sound, lossy): (Vec<_>, Vec<_>) =
        others.filter(|(_, (sent, _))| *sent > 0).partition(|(_, (_, lost))| *lost == 0);
    // Had our own end lost this share, the sound peers would have lost three probes between them.
    let answered: u64 = sound.iter().map(|(_, (sent, _))| sent).sum();
    let is_our_end_sound =
        answered * loss.lost >= LEAST_LOST * loss.sent && sound.len() >= lossy.len();
    let all: Vec<_> =
        history.peers.iter().filter_map(|(name, peer)| self::loss(name, peer, rail)).collect();
    if sound.is_empty() && all.len() > 1 {
        return our_rail(&all, rail);
    }
    let (peer, host) = (loss.peer, shell::name(loss.peer, "HOST"));
    let (summary, confidence, evidence) = match is_our_end_sound {
        true => (
            format!("{peer} loses packets on the rail of {rail}, and this node does not"),
            Confidence::Likely,
            format!("meanwhile other peers answered all {answered} probes on that rail"),
        ),
        false => (
            format!("Packets are lost between {rail} and {peer}"),
            Confidence::Possible,
            "too few probes of other peers were answered to tell at which end".to_owned(),
        ),
    };
    let finding = Finding::warning("probe.loss", Cause::PACKET_LOSS, summary)
        .confidence(confidence)
        .about(rail)
        .evidence_lines([counted(loss), evidence])
        .next_if(is_our_end_sound, format!("Check the cable and the switch port of {peer} on that rail, and the switches on the way"))
        .next_command("Compare both ends", format!("rdmalens doctor {host}"));
    of_peer(finding, peer)
}

fn counted(loss: &Loss<'_>) -> String {
    format!("{} of the last {} probes to {} got no answer", loss.lost, loss.sent, loss.peer)
}

/// It does not condemn the node. The peers may share a switch that has failed, and then every node
/// that probes them would be drained.
fn our_rail(losses: &[Loss<'_>], rail: &PortName) -> Condition {
    let summary = format!("{rail} loses packets toward every peer");
    let finding = Finding::warning("probe.own-rail", Cause::PACKET_LOSS, summary)
        .confidence(Confidence::Possible)
        .about(rail)
        .evidence_lines(losses.iter().take(8).map(counted))
        .next("If other nodes report the same rail, look at its switches. If not, check this port's cable and its switch port");
    event(finding, false)
}
