//! Faults that rdmalens itself recognised, and that need only words and a next step.

use std::io;
use std::net::{IpAddr, SocketAddr};

use model::fault::errno::*;
use model::limits::Limit;
use model::serve_flags::ServeFlags;
use model::{Cause, Confidence, Fault, Finding, NextStep, Role, shell};

use super::ssh;
use crate::advice::{Audience, package};
use crate::capital;
use crate::port_faults::{DownPort, KnownOfPort, PortNeed, dead_management_queue, port_down};
use crate::rules::{FailureContext, calls};
use crate::run_context::RunContext;

pub(super) fn explain(
    fault: &Fault,
    failure: &FailureContext<'_>,
    role: Role,
    context: &RunContext<'_>,
) -> Finding {
    let (who, other) = (context.who(role), context.who(role.other()));
    let has_our_flags = failure.has_our_flags();
    let plain = |cause| Finding::new("TODO", cause, capital(&fault.to_string()));
    // It is a line for the shell, so it must be the user's own, and never come from a peer's fault.
    let ssh = context.ssh_command.filter(|command| *command != "ssh");
    match fault {
        Fault::Dial { address, errno } => dial(address, *errno, failure, context),
        Fault::SshEnded { host, status, last_words } => ssh::ended(host, ssh, *status, last_words),
        Fault::SshSilent { host, ns, last_words } => ssh::silent(host, ssh, *ns, last_words),
        Fault::NotInstalled { host, binary, systems } => {
            ssh::not_installed(host, binary, ssh, systems)
        }
        Fault::UnknownHost { host, error } => {
            Finding::new("TODO", Cause::UNKNOWN_HOST, format!("The name {host} does not resolve"))
                .evidence(error)
                .next(match context.audience {
                    Audience::OurCommand => "Check the spelling, or give an address. A port goes in --port, not in HOST",
                    Audience::DropIn => "Check the spelling, or give an address",
                })
        }
        Fault::WrongKey { from } => {
            Finding::new("TODO", Cause::WRONG_KEY, format!("{} holds a different key", capital(&other)))
                .evidence(format!("the {role}'s key came from {from}"))
                .next("Copy the server's key file here (`serve` prints where it is), or set RDMALENS_KEY to the same value at both ends")
                .next("Or add --ssh, which starts a server with a key of its own for this run")
        }
        Fault::KeyUnusable { .. } => {
            plain(Cause::KEY_UNUSABLE).next("Give both ends the same key, in the key file or in RDMALENS_KEY")
        }
        // Both have proved the key and said who they are, so it is the right program.
        Fault::Protocol { reason } if context.hosts.len() > 1 => {
            Finding::new("TODO", Cause::PROTOCOL_ERROR, format!("{} sent a control message that makes no sense", capital(&other)))
                .evidence(reason)
                .next("Compare `rdmalens --version` at the two ends, and look for a proxy or tunnel between them")
        }
        Fault::Protocol { reason } => {
            Finding::new("TODO", Cause::PROTOCOL_ERROR, format!("{} does not answer as it should", capital(&other)))
                .evidence(reason)
                .next("Check that the right program listens on that port, and is not stopped: ss -tlnp")
        }
        Fault::OverLimit { limit, in_use, .. } => over_limit(fault, *limit, *in_use, &who),
        Fault::PeerLost { how } => {
            let finding = Finding::new("TODO", Cause::PEER_LOST, format!("{} went away during the run", capital(&other)))
                .evidence(format!("{role}: {}", how.strip_prefix("it ").map_or(how.clone(), |rest| format!("the {} {rest}", role.other()))))
                .next("See whether it was killed, stopped or cut off: its output, and dmesg there");
            match how.starts_with("it said nothing") {
                true => finding.next("If it was only held up, give it longer: --timeout 60s"),
                false => finding,
            }
        }
        Fault::Interrupted if role == Role::Server && context.host(Role::Client).is_some() => {
            Finding::new("TODO", Cause::PEER_LOST, format!("{} was shut down during the run", capital(&who)))
                .evidence("server: interrupted by a signal")
                .next(restart_step(context))
        }
        Fault::Interrupted => Finding::new("TODO", Cause::INTERRUPTED, "The run was interrupted"),
        Fault::NoDevice { .. } => plain(Cause::NO_RDMA_DEVICE)
            .next("List the devices and their ports there: ibv_devinfo; rdma link"),
        Fault::NoPath { ports, .. } => Finding { evidence: ports.clone(), ..plain(Cause::NO_RDMA_PATH) }
            .next_if(has_our_flags, "If a router joins them, name the pair: --device NAME --peer-device NAME")
            .next_if(has_our_flags, NextStep::with_command("Or measure TCP", format!("{} --via tcp", context.rerun("connect")))),
        Fault::BadGid { usable, .. } => Finding { evidence: usable.clone(), ..plain(Cause::GID_UNUSABLE) }
            .next_steps(failure.gid_step()),
        Fault::Library { library, error } => {
            Finding::new("TODO", Cause::UNSUPPORTED, format!("{library} cannot be loaded on {who}"))
                .evidence(error)
                .next(format!("Install it there. On Debian and Ubuntu: apt install {}", package(library)))
        }
        Fault::DatConf { problem, fix } => {
            Finding::new("TODO", Cause::DAT_CONF, format!("On {who}, {problem}")).next(fix.as_str())
        }
        Fault::Unsupported { .. } => plain(Cause::UNSUPPORTED),
        Fault::Corrupt { what } => Finding::new("TODO", Cause::DATA_CORRUPT, format!("Data arrived damaged: {what}"))
            .evidence(format!("seen by {who}, and the request had completed without error"))
            .next("Trust no data on this path until it is explained. Compare the two ends' MTUs and firmware, and look for PCIe or memory errors: dmesg"),
        Fault::LinkDown { port, state } => port_down(DownPort {
            summary: format!("On {who}, {port} {state}"),
            need: PortNeed::Essential,
            known: KnownOfPort::Reported,
        }),
        Fault::ManagementQueueDead { port } => {
            let soft_roce = context.host(role).filter(|host| host.is_software_device());
            let names = soft_roce.and_then(|host| {
                let interface = shell::name(host.interface.as_deref().unwrap_or_default(), "INTERFACE");
                Some((host.device.as_deref()?, interface.into_owned()))
            });
            dead_management_queue(&format!("{port} on {who}"), names)
        }
        Fault::TooLarge { most, .. } => plain(Cause::MESSAGE_TOO_LARGE).next(format!("Use a --size of at most {most}")),
        Fault::AllLost { .. } => plain(Cause::PACKET_LOSS)
            .evidence("the transport is unreliable, and one lost packet loses a whole message")
            .next("Send more slowly with --rate, or use a smaller --size")
            .next(format!("See whether a reliable transport has to retry: {}", context.rerun("bandwidth"))),
        Fault::SizesDiffer { ours, theirs, theirs_is_larger, status } => {
            sizes_differ(*ours, *theirs, *theirs_is_larger, *status, role)
        }
        _ => Finding::new("TODO", Cause::CALL_FAILED, format!("{} reported {fault}", capital(&who))),
    }
}

fn dial(
    address: &str,
    errno: i32,
    failure: &FailureContext<'_>,
    context: &RunContext<'_>,
) -> Finding {
    let evidence = format!("connecting to {address}: {}", io::Error::from_raw_os_error(errno));
    let finding = match errno {
        EMFILE | ENFILE => calls::system("socket", Some(errno), failure),
        _ if context.over_ssh => ssh::unreachable(address, context),
        ECONNREFUSED => {
            let finding = Finding::new("TODO", Cause::NO_LISTENER, format!("No server is listening at {address}"));
            let or_ssh = "Or add --ssh, which starts one there for this run";
            match context.server {
                Some(server) => finding.next(format!("Start one there: {}", serve_command(server, address))).next(or_ssh),
                None => finding.next("Start the server there first"),
            }
        }
        _ => Finding::new("TODO", Cause::PEER_UNREACHABLE, format!("{address} cannot be reached"))
            .confidence(if errno == ETIMEDOUT { Confidence::Likely } else { Confidence::Certain })
            .next("Check that the host is up and routed (ping), and that no firewall drops that TCP port"),
    };
    finding.evidence(evidence)
}

fn over_limit(fault: &Fault, limit: Limit, in_use: u64, who: &str) -> Finding {
    let finding = Finding::new(
        "TODO",
        Cause::SERVER_LIMIT,
        format!("The test is past the limit on {limit} of {who}"),
    )
    .evidence(fault.to_string());
    let finding = finding.next(format!("Start the server with a higher --max-{limit}"));
    match (in_use, limit) {
        (0, _) => finding.next("Or run a smaller test"),
        (_, Limit::Clients) => finding.next("Or try again when another has finished"),
        _ => finding
            .evidence(format!("others hold {}", limit.show(in_use)))
            .next("Or try again when they have finished"),
    }
}

/// A bare `rdmalens serve` would listen on every address, whatever the user had chosen.
fn restart_step(context: &RunContext<'_>) -> String {
    match context.serve_flags {
        _ if context.over_ssh => "Run this again".to_owned(),
        Some(flags) if flags.open => format!("Start it again: {}", flags.command()),
        Some(flags) => format!("Start it again, with the same key: {}", flags.command()),
        None => "Start it again, with the same flags and key as before".to_owned(),
    }
}

/// For only the address that was dialled, where the user typed it or it is loopback. Any other
/// that a name stands for may be a NAT's, which the server cannot listen on.
fn serve_command((host, port): (&str, u16), dialled: &str) -> String {
    let typed = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let loopback = dialled.parse::<SocketAddr>().ok().map(|it| it.ip()).filter(IpAddr::is_loopback);
    ServeFlags::at(typed.or(loopback), port).command()
}

fn sizes_differ(
    ours: u64,
    theirs: Option<u64>,
    is_larger: bool,
    status: Option<u32>,
    role: Role,
) -> Finding {
    let comparison = if is_larger { "larger" } else { "smaller" };
    let known = theirs.map_or(comparison.to_owned(), |bytes| bytes.to_string());
    let summary = format!(
        "The two ends' sizes differ: ours is --size={ours}, and the other end's is {known}"
    );
    let mut finding = Finding::new("TODO", Cause::RECEIVE_TOO_SMALL, summary)
        .next(format!("Give the other end the same: --size={ours}"))
        .next(match theirs {
            Some(bytes) => format!("Or give this end its size: --size={bytes}"),
            None if is_larger && ours < 4096 => {
                "Or give this end the other's --size, which is 4096 if it was given none".to_owned()
            }
            None => "Or give this end the other's --size".to_owned(),
        });
    if let Some(status) = status {
        finding = finding.evidence(format!(
            "{role}: a request completed with {}",
            model::codes::status::name(status)
        ));
    }
    // A send is refused in the same way for unequal path MTUs.
    match (is_larger, theirs) {
        (false, None) => {
            finding.confidence(Confidence::Likely).next("If they agree, check that --mtu does too")
        }
        _ => finding,
    }
}
