//! Calls that failed.

use model::fault::errno::*;
use model::machine::LinkKind;
use model::{Cause, Confidence, Finding, Severity, units};

use super::{FailureContext, Program, silence};
use crate::advice::KEEP_MEMLOCK;

/// Each of these pins memory, at least on hardware.
const PINNING_CALLS: [&str; 4] = ["ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "ibv_create_srq"];

/// A log does not always give `errno`.
pub(crate) fn system(call: &str, errno: Option<i32>, context: &FailureContext<'_>) -> Finding {
    let addresses_peer = call.ends_with("to RTR") || call.starts_with("ibv_create_ah");
    match errno {
        Some(EMFILE | ENFILE) => Some(open_files(context)),
        Some(EOPNOTSUPP) => Some(Finding::new("TODO", 
            Cause::UNSUPPORTED,
            format!("The device on {} does not support this use of {call}", context.here.name),
        )),
        _ if PINNING_CALLS.contains(&call) || call == "ibv_reg_dmabuf_mr" => memory(call, errno, context),
        _ if addresses_peer || call == "ibv_modify_qp" => addressing(errno, addresses_peer, context),
        Some(ENOMEM) if call.starts_with("ibv_post") => Some(
            Finding::new("TODO", Cause::QUEUE_OVERRUN, format!("A work queue on {} was full", context.here.name))
                .confidence(Confidence::Likely)
                .next("Poll completions before posting more, signal some sends, or raise max_send_wr or max_recv_wr"),
        ),
        _ if matches!(call, "ibv_open_device" | "ibv_get_device_list") => Some(opening(errno, context)),
        Some(errno) => connecting(call, errno, context),
        None => None,
    }
    .unwrap_or_else(|| unexplained(call, context))
}

fn memory(call: &str, errno: Option<i32>, context: &FailureContext<'_>) -> Option<Finding> {
    let who = &context.here.name;
    let is_registration = call.starts_with("ibv_reg");
    let may_be_limited = context.here.memlock_bytes != Some(None);
    let is_limited = matches!(context.here.memlock_bytes, Some(Some(_)));
    let unregistered = || {
        Finding::new(
            "TODO",
            Cause::REGISTRATION_FAILED,
            format!("Memory on {who} could not be registered"),
        )
    };
    let gpu_step = "For GPU memory, load the peer-memory module (modprobe nvidia-peermem) or use dma-buf, and run: rdmalens doctor";
    match errno {
        Some(ENOMEM | EPERM) if is_limited => Some(memlock(context)),
        Some(ENOMEM) if may_be_limited && call == "ibv_create_qp" => Some(
            memlock(context)
                .confidence(Confidence::Possible)
                .next("Or ask for shorter queues, and compare them with: ibv_devinfo -v"),
        ),
        Some(ENOMEM) if may_be_limited => Some(memlock(context)),
        None if is_registration && context.log_facts.uses_gpu_memory => {
            Some(unregistered().next(gpu_step).next("Check the limit on locked memory: ulimit -l"))
        }
        None if is_registration && may_be_limited => {
            Some(memlock(context).confidence(Confidence::Possible).next(gpu_step))
        }
        None if may_be_limited => Some(memlock(context).confidence(Confidence::Possible)),
        Some(EFAULT) if is_registration => Some(
            unregistered()
                .evidence("the kernel could not pin that range")
                .next(gpu_step)
                .next("For host memory, check that the whole range is mapped, and writable if write access is asked for"),
        ),
        Some(ENOMEM) if is_registration && context.program != Program::Ours => Some(
            unregistered()
                .evidence("locked memory is not limited, so the host or the adapter ran out")
                .next("See how much is free and how many regions exist: free -h; rdma resource show")
                .next(gpu_step),
        ),
        _ if is_registration && context.program != Program::Ours => Some(
            unregistered()
                .next("Check the length, and the flags: remote write and atomic access need IBV_ACCESS_LOCAL_WRITE")
                .next(gpu_step)
                .next("See whether the kernel there says why: dmesg | tail"),
        ),
        _ => None,
    }
}

/// `is_certain`: the call is known to be the one that names the peer.
fn addressing(
    errno: Option<i32>,
    is_certain: bool,
    context: &FailureContext<'_>,
) -> Option<Finding> {
    let (here, who) = (&context.here, &context.here.name);
    let gid_finding = |summary: String| {
        Finding::new("TODO", Cause::GID_UNUSABLE, summary)
            .confidence(Confidence::Likely)
            .next_steps(context.gid_step())
    };
    let link_local = here.gid.filter(|gid| gid.is_unicast_link_local());
    let link_local = link_local.filter(|_| here.link != Some(LinkKind::InfiniBand));
    let is_empty = errno == Some(ENODATA) || here.gid.is_some_and(|gid| gid.is_unspecified());
    match (errno, link_local) {
        _ if is_empty => Some(gid_finding(format!("The GID in use on {who} is empty"))),
        // Elsewhere in our own runs, a timeout is the adapter's firmware.
        _ if !is_certain && context.program == Program::Ours => None,
        (Some(ETIMEDOUT | EHOSTUNREACH | ENETUNREACH | ENETDOWN), _) => Some(cannot_reach(context)),
        _ if context.program == Program::Ours => None,
        (None | Some(EINVAL), Some(gid)) => Some(
            gid_finding(format!(
                "The GID in use on {who} is link-local, and the peer cannot be reached from it"
            ))
            .evidence(format!("its GID is {gid}")),
        ),
        (None | Some(EINVAL | ENODEV), None) if is_certain || errno.is_some() => Some(
            gid_finding(format!(
                "A queue pair on {who} could not be connected, perhaps for its GID"
            ))
            .confidence(Confidence::Possible)
            .next("RoCE always needs a GID; and check that the path MTU is no more than the port's")
            .next(context.retest_step()),
        ),
        _ => None,
    }
}

fn cannot_reach(context: &FailureContext<'_>) -> Finding {
    let summary = format!("{} cannot reach the other end's address", context.here.subject());
    silence::unreachable(summary, context)
}

fn opening(errno: Option<i32>, context: &FailureContext<'_>) -> Finding {
    let who = context.here.subject();
    match errno {
        Some(ENOSYS) => Finding::new(
            "TODO",
            Cause::SOFTWARE_MISSING,
            format!("{who} has no verbs in its kernel"),
        )
        .confidence(Confidence::Likely)
        .next("Load them: modprobe ib_uverbs"),
        _ => Finding::new(
            "TODO",
            Cause::DEVICE_ACCESS,
            format!("{who} could not open its RDMA device"),
        )
        .confidence(match errno {
            Some(EACCES | EPERM) => Confidence::Likely,
            _ => Confidence::Possible,
        }),
    }
    .next("See what is missing, in the same container or job: rdmalens doctor")
}

fn connecting(call: &str, errno: i32, context: &FailureContext<'_>) -> Option<Finding> {
    let who = &context.here.name;
    let is_bind =
        call.starts_with("bind") || call.contains("listen") || call.ends_with("bind_addr");
    // Elsewhere a timeout is the adapter's firmware, not the network.
    let uses_network = call.starts_with("rdma_resolve")
        || matches!(call, "rdma_connect" | "connect" | "send" | "recv");
    Some(match errno {
        EADDRINUSE => Finding::new(
            "TODO",
            Cause::PORT_IN_USE,
            format!("The port is taken on {who}, or none is free"),
        )
        .next("See what holds it: ss -tlnp; rdma resource show cm_id")
        .next("Stop that program, or choose another port"),
        EADDRNOTAVAIL
            if context.program == Program::Ours
                && !call.starts_with("bind ")
                && (is_bind || call == "connect") =>
        {
            Finding::new(
                "TODO",
                Cause::PORT_IN_USE,
                format!("{} has no free port for another connection", context.here.subject()),
            )
            .confidence(Confidence::Likely)
            .next_if(
                context.has_our_flags(),
                "Lower --count, or widen the range: sysctl net.ipv4.ip_local_port_range",
            )
        }
        EADDRNOTAVAIL if is_bind => Finding::new(
            "TODO",
            Cause::CALL_FAILED,
            format!("That address does not belong to {who}"),
        )
        .next("List its addresses: ip -brief address"),
        ENODEV | EACCES | ENOENT if call == "rdma_create_event_channel" => {
            let finding = Finding::new(
                "TODO",
                Cause::UNSUPPORTED,
                format!("rdma_cm cannot be used on {who}"),
            )
            .next("Load its module (modprobe rdma_ucm), and check: ls -l /dev/infiniband/rdma_cm");
            finding.next_if(context.has_our_flags(), "Or do without it: --via verbs")
        }
        ENODEV if is_bind || call == "rdma_resolve_addr" => Finding::new(
            "TODO",
            Cause::NO_RDMA_DEVICE,
            format!("No RDMA device on {who} has that address, or a route to it"),
        )
        .next("List the devices and their interfaces: rdma link"),
        ETIMEDOUT | EHOSTUNREACH | ENETUNREACH | ENETDOWN if uses_network => cannot_reach(context),
        ECONNREFUSED if context.program != Program::Ours => Finding::new(
            "TODO",
            Cause::NO_LISTENER,
            format!("{} refused the connection", context.there.subject()),
        )
        .confidence(Confidence::Likely)
        .next("See what listens there: rdma resource show cm_id"),
        ECONNREFUSED => Finding::new(
            "TODO",
            Cause::NO_LISTENER,
            "The server's data port refused the connection",
        )
        .next("Data connections use ports that the kernel picks: check for a firewall or NAT"),
        ECONNRESET | EPIPE => Finding::new(
            "TODO",
            Cause::PEER_LOST,
            format!("{} reset a data connection", context.there.subject()),
        ),
        _ => return None,
    })
}

pub(super) fn dat(call: &str, code: &str, context: &FailureContext<'_>) -> Finding {
    let who = &context.here.name;
    let is_limited = matches!(context.here.memlock_bytes, Some(Some(_)));
    if code.contains("INSUFFICIENT_RESOURCES") {
        return match call.ends_with("lmr_create") && is_limited {
            true => memlock(context),
            false => Finding::new(
                "TODO",
                Cause::CALL_FAILED,
                format!("uDAPL on {who} ran out of a resource"),
            )
            .next(
                "Check the limits on locked memory and open files, inside the job: rdmalens doctor",
            )
            .next("See which resource: run again with DAPL_DBG_TYPE=0x3"),
        };
    }
    if code.contains("CONN_QUAL_IN_USE") {
        return system("dat_psp_create", Some(EADDRINUSE), context);
    }
    if code.contains("PROVIDER_NOT_FOUND")
        || (call == "dat_ia_open" && context.program == Program::OpenMpi)
    {
        let finding = Finding::new(
            "TODO",
            Cause::DAT_CONF,
            format!("uDAPL on {who} could not load the provider"),
        )
        .next("See why: run again with DAT_DBG_TYPE=0xff");
        return match context.program {
            Program::OpenMpi => finding.severity(Severity::Warning).evidence(
                "Open MPI tries every entry of dat.conf, so this is harmless if another opens",
            ),
            _ => finding,
        };
    }
    unexplained(call, context)
}

fn unexplained(call: &str, context: &FailureContext<'_>) -> Finding {
    let place = format!("failed on {}", context.here.name);
    Finding::new("TODO", Cause::CALL_FAILED, format!("{call} {place}"))
        .next("See whether the kernel there says why: dmesg | tail")
}

pub(super) fn memlock(context: &FailureContext<'_>) -> Finding {
    let summary = format!("{} may not lock enough memory", context.here.subject());
    let finding =
        Finding::new("TODO", Cause::MEMLOCK_LIMIT, summary).confidence(Confidence::Likely);
    match context.here.memlock_bytes.flatten() {
        Some(limit) => {
            // systemd's default of an eighth of memory is seldom what ran out.
            let confidence =
                if limit < 1 << 30 { Confidence::Likely } else { Confidence::Possible };
            finding
                .confidence(confidence)
                .evidence(format!("its limit on locked memory is {}", units::size(limit)))
        }
        None => finding
            .next("See the limit inside the job or container, not in a login shell: ulimit -l"),
    }
    .next("Raise the hard limit there, as root, and start it again: ulimit -l unlimited")
    .next(KEEP_MEMLOCK)
}

fn open_files(context: &FailureContext<'_>) -> Finding {
    let summary = format!("{} ran out of file descriptors", context.here.subject());
    let mut finding = Finding::new("TODO", Cause::OPEN_FILE_LIMIT, summary)
        .next("Raise the hard limit there, as root, and start it again: ulimit -n 65536")
        .next("Or ask for less: TCP takes a descriptor for each connection, RDMA a few for each thread");
    let limit = context.here.open_files;
    finding
        .evidence
        .extend(limit.map(|n| format!("its limit is {} open files", units::grouped(n))));
    finding
}
