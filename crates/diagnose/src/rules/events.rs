//! Events: the connection manager's, uDAPL's, asynchronous ones, and drivers' complaints.

use model::codes::cm::{self, CONSUMER_DEFINED, INVALID_SERVICE_ID};
use model::codes::{errno, events};
use model::fault::errno::{ECONNREFUSED, ECONNRESET, ENODEV, ETIMEDOUT};
use model::symptom::{Complaint, Symptom};
use model::{Cause, Confidence, Finding, Severity};

use super::silence::{self, Stage, unreachable};
use super::{FailureContext, calls};
use crate::port_faults::{self, DownPort, KnownOfPort, PortNeed};

/// A refused UD request comes as `UNREACHABLE`, with one of these.
const SIDR_UNSUPPORTED: i32 = 1;
const SIDR_REJECT: i32 = 2;
/// What librdmacm passes on when it could not bring up its own queue pair.
const BARE_FAILURE: i32 = -1;

pub(super) fn cm(event: &str, status: i32, context: &FailureContext<'_>) -> Finding {
    let who = context.here.subject();
    let bare_failure = Symptom::Cm { event: "CONNECT_ERROR".into(), status: BARE_FAILURE };
    match (event, status) {
        ("REJECTED", INVALID_SERVICE_ID) | ("UNREACHABLE", SIDR_UNSUPPORTED) => {
            no_listener(context)
        }
        ("REJECTED", CONSUMER_DEFINED) if context.symptoms.contains(&bare_failure) => {
            rejected(context).confidence(Confidence::Possible)
        }
        ("REJECTED", CONSUMER_DEFINED) | ("UNREACHABLE", SIDR_REJECT) => rejected(context),
        // iWARP says this of a refusal too.
        ("REJECTED", _) if status == -ECONNREFUSED => {
            no_listener(context).confidence(Confidence::Possible)
        }
        ("REJECTED", _) if status == -ECONNRESET => rejected(context),
        ("REJECTED", reason) => rejected_for(reason, context),
        ("ADDR_ERROR", _) if status == -ENODEV => Finding::new(
            "TODO",
            Cause::NO_RDMA_PATH,
            format!(
                "{who} routes the other end's address through an interface with no RDMA device"
            ),
        )
        .next("Compare: ip route get ADDRESS; rdma link"),
        ("ADDR_ERROR", _) if status == -ETIMEDOUT => {
            unreachable(format!("{who} got no answer to ARP or neighbour discovery"), context)
        }
        ("ADDR_ERROR", _) => {
            let why = (status != 0).then(|| format!(" ({})", errno::text(status.saturating_abs())));
            let why = why.unwrap_or_default();
            unreachable(format!("{who} could not resolve the other end's address{why}"), context)
        }
        ("ROUTE_ERROR", _) => {
            unreachable(format!("{who} got no path record for the other end"), context)
        }
        ("CONNECT_ERROR", BARE_FAILURE) => gave_up(context),
        ("UNREACHABLE" | "CONNECT_ERROR", _) => {
            unreachable(format!("{who} could not finish the handshake"), context)
        }
        ("DEVICE_REMOVAL", _) => Finding::new(
            "TODO",
            Cause::NO_RDMA_DEVICE,
            format!("{who} lost its RDMA device during the run"),
        )
        .next("See why: dmesg | tail"),
        _ => unexpected(event, context),
    }
}

fn unexpected(event: &str, context: &FailureContext<'_>) -> Finding {
    let summary = format!("{} got the unexpected event {event}", context.here.subject());
    Finding::new("TODO", Cause::CALL_FAILED, summary)
        .next("See whether the kernel says why: dmesg | tail")
}

fn gave_up(context: &FailureContext<'_>) -> Finding {
    let rejection = Symptom::Cm { event: "REJECTED".into(), status: CONSUMER_DEFINED };
    let cause = if context.symptoms.contains(&rejection) {
        Cause::REJECTED_BY_PEER
    } else {
        Cause::CALL_FAILED
    };
    let who = &context.here.name;
    Finding::new(
        "TODO",
        cause,
        format!("librdmacm on {who} could not bring up its queue pair, and gave up"),
    )
    .confidence(Confidence::Likely)
    .next(format!(
        "Check there that the libraries suit the driver, and compare MTUs: {}",
        context.doctor()
    ))
}

fn no_listener(context: &FailureContext<'_>) -> Finding {
    Finding::new("TODO", 
        Cause::NO_LISTENER,
        format!("Nothing on {} listens on that RDMA address and port", context.there.name),
    )
    .confidence(Confidence::Likely)
    .next("See what does listen there: rdma resource show cm_id")
    .next("With several ports on one subnet, another may have answered ARP: set arp_ignore=1 and arp_announce=2 there")
}

fn rejected(context: &FailureContext<'_>) -> Finding {
    let other = &context.there.name;
    Finding::new(
        "TODO",
        Cause::REJECTED_BY_PEER,
        format!("The program on {other} refused the connection, or exited before it accepted"),
    )
    .next("Read that program's output")
}

fn rejected_for(reason: i32, context: &FailureContext<'_>) -> Finding {
    let why = match cm::reject_reason(reason) {
        Some(name) => format!(", with reason {reason} ({name})"),
        None if reason == 0 => String::new(),
        None => format!(", with status {reason}"),
    };
    let step = match cm::reject_reason(reason).unwrap_or_default() {
        "stale conn" => {
            "It still holds an old connection to this queue pair: try again in a minute"
        }
        "timeout" => "It waited too long for this end: see whether either host is overloaded",
        "no resources" | "no QP" => "See what it has run out of: rdma resource show",
        "invalid GID" | "invalid LID" => {
            "It does not know the address used. See its addresses, there: rdmalens doctor"
        }
        "invalid MTU" => "Give both ports the same MTU",
        "insufficient resp resources" => "Ask for a lower initiator_depth",
        _ => "Read the program's output there, and the kernel's log: dmesg | tail",
    };
    let summary = format!("{} rejected the connection{why}", context.there.subject());
    Finding::new("TODO", Cause::REJECTED_BY_PEER, summary).next(step)
}

pub(super) fn dat(event: &str, context: &FailureContext<'_>) -> Finding {
    let name = event.trim_start_matches("DAT_CONNECTION_EVENT_");
    match name.trim_start_matches("DAT_ASYNC_ERROR_") {
        "NON_PEER_REJECTED" => no_listener(context),
        "PEER_REJECTED" => rejected(context),
        "UNREACHABLE" | "TIMED_OUT" => unreachable(
            format!("{} got no answer to a connection request", context.here.subject()),
            context,
        ),
        "BROKEN" | "DISCONNECTED" | "ACCEPT_COMPLETION_ERROR" | "EP_BROKEN" => Finding::new(
            "TODO",
            Cause::PEER_LOST,
            format!("A connection to {} broke", context.there.name),
        )
        .next("Look for the first error in the output of both ends"),
        "EVD_OVERFLOW" => overrun(context),
        "IA_CATASTROPHIC" => adapter_failure(context),
        _ => unexpected(event, context),
    }
}

pub(super) fn asynchronous(event: u32, context: &FailureContext<'_>) -> Finding {
    let who = &context.here.name;
    match events::name(event) {
        "CQ_ERR" => overrun(context).confidence(Confidence::Likely),
        "DEVICE_FATAL" => adapter_failure(context),
        "PORT_ERR" => port_down(context),
        "QP_REQ_ERR" => {
            Finding::new("TODO", Cause::INVALID_REQUEST, format!("A peer sent {who} an invalid request"))
                .next("Find status 9 in the peer's log, and compare the two ends' path MTUs and message sizes")
        }
        "QP_ACCESS_ERR" => Finding::new("TODO", 
            Cause::REMOTE_ACCESS,
            format!("A peer tried to reach memory on {who} with a bad key, range or right"),
        )
        .confidence(Confidence::Likely)
        .next("See whether memory was freed here while the peer, whose log has status 10, still used it"),
        name @ ("LID_CHANGE" | "PKEY_CHANGE" | "SM_CHANGE" | "GID_CHANGE" | "DEVICE_SPEED_CHANGE") => {
            let what = match name {
                "LID_CHANGE" => "LID",
                "PKEY_CHANGE" => "partition table",
                "SM_CHANGE" => "subnet manager",
                "GID_CHANGE" => "GID table",
                _ => "speed",
            };
            Finding::new("TODO", Cause::FABRIC_CHANGED, format!("The {what} of a port on {who} changed"))
                .severity(Severity::Warning)
                .next("If connections failed then, see who changed it: the subnet manager's log, or on RoCE the host's network service")
        }
        name @ ("QP_FATAL" | "SRQ_ERR") => {
            let queue = if name == "QP_FATAL" { "queue pair" } else { "shared receive queue" };
            Finding::new("TODO", Cause::CALL_FAILED, format!("The adapter of {who} shut a {queue} down, and did not say why"))
                .next("See whether the kernel says why: dmesg | tail")
        }
        name => unexpected(&format!("IBV_EVENT_{name}"), context),
    }
}

pub(super) fn complaint(complaint: Complaint, context: &FailureContext<'_>) -> Finding {
    let who = context.here.subject();
    match complaint {
        Complaint::QueueOverrun => overrun(context),
        Complaint::AdapterFailure => adapter_failure(context),
        Complaint::PortDown => port_down(context),
        Complaint::LockedMemory => calls::memlock(context),
        Complaint::NoAnswer => {
            let summary = format!("{who} timed out waiting for {}", context.there.name);
            silence::at_stage(summary, Stage::Transfer, context)
        }
        Complaint::NoServer => Finding::new("TODO", Cause::NO_LISTENER, format!("{who} could not reach the server's TCP port"))
            .confidence(Confidence::Likely)
            .next("Start the same command on the server first, with no address. If it is running, look for a firewall"),
        Complaint::UnusedDevice => Finding::new("TODO", Cause::NO_RDMA_DEVICE, format!("{who} did not use an RDMA device, and may have fallen back to TCP"))
            .severity(Severity::Warning)
            .confidence(Confidence::Possible)
            .next("See whether the device can be used, in the same container or job: rdmalens doctor"),
        Complaint::NoDevice => {
            Finding::new("TODO", Cause::NO_RDMA_DEVICE, format!("{who} found no RDMA device"))
                .next("See what is missing, in the same container or job: rdmalens doctor")
        }
        Complaint::NoProvider => Finding::new("TODO", 
            Cause::SOFTWARE_MISSING,
            format!("{who} lacks the provider library for an adapter, or has one of another version"),
        )
        // It is said of adapters that the program never wanted, too.
        .severity(if context.symptoms.contains(&Symptom::Complaint(Complaint::NoDevice)) {
            Severity::Error
        } else {
            Severity::Info
        })
        .next("If that is the adapter you use, install libibverbs and its providers from one source. On Debian and Ubuntu: apt install ibverbs-providers"),
    }
}

fn overrun(context: &FailureContext<'_>) -> Finding {
    Finding::new(
        "TODO",
        Cause::QUEUE_OVERRUN,
        format!(
            "A completion queue on {} overflowed, which stops its queue pairs",
            context.here.name
        ),
    )
    .next("Make it as deep as all the send and receive queues that feed it, or poll it sooner")
}

pub(super) fn adapter_failure(context: &FailureContext<'_>) -> Finding {
    Finding::new("TODO", Cause::ADAPTER_FAILURE, format!("The adapter on {} failed", context.here.name))
        .next("Keep the driver's report, for the maker: dmesg -T")
        .next("Reload the driver or reboot. If it comes back, check cooling, the PCIe slot and the firmware")
}

/// Alone, it may be a spare port.
fn port_down(context: &FailureContext<'_>) -> Finding {
    let is_alone = !context.symptoms.iter().any(|symptom| {
        !matches!(symptom, Symptom::Async(_) | Symptom::Complaint(Complaint::PortDown))
    });
    let device = context.here.device.as_deref().unwrap_or("an adapter");
    port_faults::port_down(DownPort {
        summary: format!("A port of {device} on {} was down", context.here.name),
        need: if is_alone { PortNeed::Expected } else { PortNeed::LikelyEssential },
        known: KnownOfPort::Reported,
    })
}
