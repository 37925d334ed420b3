//! The other end does not answer. That has many causes, so they are ranked by what else is known.

use std::net::Ipv6Addr;

use model::codes::{events, status};
use model::machine::LinkKind;
use model::symptom::{Complaint, Symptom};
use model::{Cause, Confidence, Finding};

use super::{FailureContext, Program};

/// Whether packets were sent and lost, or the other end's address was never resolved.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    SetUp,
    Transfer,
}

struct Suspect {
    /// What points to it, if anything does.
    grounds: Option<Grounds>,
    step: String,
}

struct Grounds {
    /// 3 is all but proof, 1 a hint.
    weight: u8,
    /// Follows "most likely".
    verdict: String,
    evidence: String,
}

fn grounds(weight: u8, verdict: impl Into<String>, evidence: impl Into<String>) -> Option<Grounds> {
    Some(Grounds { weight, verdict: verdict.into(), evidence: evidence.into() })
}

pub(super) fn unreachable(summary: String, context: &FailureContext<'_>) -> Finding {
    at_stage(summary, Stage::SetUp, context)
}

pub(super) fn at_stage(summary: String, stage: Stage, context: &FailureContext<'_>) -> Finding {
    let mut finding = Finding::new("TODO", Cause::PEER_UNREACHABLE, summary);
    if context.program == Program::Ours {
        return with_path_checks(finding, context);
    }
    let is_infiniband = context.here.link == Some(LinkKind::InfiniBand);
    let is_transfer = stage == Stage::Transfer;
    let mut suspects: Vec<Suspect> = [
        Some(dead_peer(context)),
        changed_fabric(context),
        (!is_infiniband).then(|| wrong_gid(context)),
        Some(rails(context)),
        (is_transfer && !is_infiniband).then(|| mtu(context)),
        is_transfer.then(|| congestion(context)),
    ]
    .into_iter()
    .flatten()
    .collect();
    let weight = |suspect: &Suspect| suspect.grounds.as_ref().map_or(0, |grounds| grounds.weight);
    suspects.sort_by_key(|suspect| std::cmp::Reverse(weight(suspect)));
    match &suspects[0].grounds {
        Some(Grounds { weight: 2.., verdict, .. }) => {
            finding.summary += &format!(": most likely {verdict}");
            finding.confidence = Confidence::Likely;
        }
        Some(Grounds { verdict, .. }) => {
            finding.summary += &format!(": perhaps {verdict}");
            finding.confidence = Confidence::Possible;
        }
        None if context.symptoms.is_empty() => {}
        None => finding.summary += ", and nothing else here says why",
    }
    for Suspect { grounds, step } in suspects {
        finding.evidence.extend(grounds.map(|grounds| grounds.evidence));
        finding.next_steps.push(step.into());
    }
    finding.next(context.retest_step())
}

/// Our own run knows that the peer lives, and chose the GIDs itself.
fn with_path_checks(mut finding: Finding, context: &FailureContext<'_>) -> Finding {
    if let (Some(from), Some(to)) = (context.here.address, context.there.address) {
        let who = &context.here.name;
        finding = finding.next(format!("Check IP on that path, from {who}: ping -I {from} {to}"));
    }
    match context.here.link {
        Some(LinkKind::InfiniBand) => {
            finding.next("Check the ports, subnet manager and partition: ibstat; sminfo")
        }
        Some(LinkKind::Roce) => finding
            .next("Check that both ports are up (rdma link) and that nothing drops UDP port 4791"),
        _ => finding.next(
            "Check the link, and for a firewall: data connections use ports that the kernel picks",
        ),
    }
}

fn dead_peer(context: &FailureContext<'_>) -> Suspect {
    let mut place = context.there.name.clone();
    let is_other_error = |symptom: &&Symptom| match symptom {
        Symptom::Completion(other) => ![status::RETRY_EXC, status::FLUSH].contains(&other.status),
        Symptom::Async(event) => ["_FATAL", "CQ_ERR", "ACCESS_ERR", "REQ_ERR"]
            .iter()
            .any(|end| events::name(*event).ends_with(end)),
        Symptom::Complaint(complaint) => {
            matches!(complaint, Complaint::QueueOverrun | Complaint::AdapterFailure)
        }
        _ => false,
    };
    let grounds = if let Some(crash) = &context.log_facts.crash {
        let is_peer = crash.host.is_some() && crash.host == context.there.host;
        let is_ours = crash.host.is_some() && crash.host == context.here.host;
        let verdict = match &crash.host {
            Some(host) => format!("a process on {host} died first"),
            None => "a process died first".to_owned(),
        };
        place = crash.host.clone().filter(|_| !is_ours).unwrap_or(place);
        // Anything else may be another program's, or weeks old.
        let is_of_job =
            crash.is_kill || (crash.host.is_some() && context.program == Program::Nccl && !is_ours);
        grounds(if is_peer { 3 } else { 1 + u8::from(is_of_job) }, verdict, &crash.evidence)
    } else if let Some(other) = context.symptoms.iter().find(is_other_error) {
        let evidence = format!(
            "a queue pair that fails stops answering, and this is logged too: {}",
            other.title()
        );
        grounds(2, "another error came first", evidence)
    } else if context.hosts_sharing_peer > 1 {
        let evidence = format!("all {} hosts name that one peer", context.hosts_sharing_peer);
        grounds(2, "that peer, or its link, is at fault", evidence)
    } else {
        None
    };
    let step = format!(
        "A dead peer: read the program's first error on {place}, and there run: dmesg -T | grep -i -E 'oom|xid|segfault|link down'"
    );
    Suspect { grounds, step }
}

/// How a symptom could explain silence, if it is a change to the fabric.
pub(crate) fn change_of_fabric(symptom: &Symptom) -> Option<&'static str> {
    match symptom {
        Symptom::Complaint(Complaint::PortDown) => Some("a port went down"),
        Symptom::Async(event) => match events::name(*event) {
            "PORT_ERR" => Some("a port went down"),
            "PKEY_CHANGE" | "LID_CHANGE" | "GID_CHANGE" => {
                Some("a port's address or partition changed")
            }
            _ => None,
        },
        _ => None,
    }
}

fn changed_fabric(context: &FailureContext<'_>) -> Option<Suspect> {
    let (verdict, evidence) = context.log_facts.fabric_event.as_ref()?;
    Some(Suspect {
        grounds: grounds(2, *verdict, evidence),
        step: "A change to the fabric: read the subnet manager's or the switch's log for that time"
            .into(),
    })
}

fn wrong_gid(context: &FailureContext<'_>) -> Suspect {
    let (ours, theirs) = (context.here.gid, context.there.gid);
    let is_ipv4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
    let verdict = "the GID is the wrong one";
    let link_local = ours.into_iter().chain(theirs).find(Ipv6Addr::is_unicast_link_local);
    let grounds = match (ours, theirs, link_local) {
        (Some(ours), Some(theirs), _) if is_ipv4(ours) != is_ipv4(theirs) => {
            grounds(3, verdict, format!("of the GIDs {ours} and {theirs}, only one is IPv4"))
        }
        // Only a hint: it works within one segment, and every InfiniBand GID looks like that.
        (.., Some(gid)) => grounds(
            1,
            verdict,
            format!("the GID {gid} is link-local: on RoCE, no router passes it"),
        ),
        (None, ..)
            if context.here.link == Some(LinkKind::Roce) && context.here.gid_index == Some(0) =>
        {
            grounds(1, verdict, "GID 0 is in use, which on most adapters is link-local RoCE v1")
        }
        _ => None,
    };
    let scope = if context.here.link.is_some() { "" } else { ", if this is RoCE" };
    Suspect {
        grounds,
        step: format!("A wrong GID{scope}. {}", context.gid_step().unwrap_or_default()),
    }
}

fn rails(context: &FailureContext<'_>) -> Suspect {
    let ipv4 = |gid: Option<Ipv6Addr>| gid?.to_ipv4_mapped();
    let pair = ipv4(context.here.gid).zip(ipv4(context.there.gid));
    let apart = pair.filter(|(ours, theirs)| ours.octets()[..3] != theirs.octets()[..3]);
    let grounds = apart.and_then(|(ours, theirs)| {
        let evidence = format!("{ours} and {theirs} seem to lie in different subnets");
        grounds(1, "nothing routes between the two ports", evidence)
    });
    let check = match pair {
        Some((ours, theirs)) => format!("ping -I {ours} {theirs}"),
        None if context.here.link == Some(LinkKind::InfiniBand) => {
            format!("{}; sminfo", context.doctor())
        }
        None => context.doctor(),
    };
    let setting = match context.program {
        Program::Nccl => {
            ". Keep to one rail with NCCL_CROSS_NIC=0, or list the ports in NCCL_IB_HCA"
        }
        Program::Ucx => ". List ports that reach each other in UCX_NET_DEVICES",
        Program::OpenMpi => ". List ports that reach each other in btl_openib_if_include",
        _ => "",
    };
    Suspect {
        grounds,
        step: format!("No route between the two ports{setting}. Check with: {check}"),
    }
}

fn mtu(context: &FailureContext<'_>) -> Suspect {
    let step =
        format!("A path MTU below the ports', if only large messages fail: {}", context.doctor());
    Suspect { grounds: None, step }
}

fn congestion(context: &FailureContext<'_>) -> Suspect {
    /// Each step doubles the wait: this is 17 s, and NCCL's own default is 18 or 20.
    const PATIENT: u32 = 22;
    let timeout = context.log_facts.timeout.filter(|_| context.program == Program::Nccl);
    let (longer, class) = match context.program {
        Program::Nccl => ("NCCL_IB_TIMEOUT=22", "NCCL_IB_TC"),
        Program::Ucx => ("UCX_RC_TIMEOUT=5s", "UCX_IB_TRAFFIC_CLASS"),
        Program::OpenMpi => ("--mca btl_openib_ib_timeout 22", ""),
        _ => ("", ""),
    };
    let mut step = "Congestion or a bad cable, if it fails only under load: run `rdmalens doctor` during the job, for counters that rise".to_owned();
    if !longer.is_empty() && timeout.is_none_or(|set| (1..PATIENT).contains(&set)) {
        step += &format!(". {longer} waits longer");
    }
    if !class.is_empty() && context.here.link != Some(LinkKind::InfiniBand) {
        step += &format!(". On RoCE, {class} must name a lossless class");
    }
    let grounds = timeout.filter(|set| (1..16).contains(set)).and_then(|set| {
        let wait = model::units::time(4096 << set);
        grounds(
            1,
            "the timeout is too short",
            format!("NCCL_IB_TIMEOUT={set} waits only {wait} for each answer"),
        )
    });
    Suspect { grounds, step }
}
