//! Work requests that failed.

use model::codes::status::*;
use model::codes::vendor::{self, Maker};
use model::fault::Side;
use model::symptom::{Completion, Symptom};
use model::{Cause, Confidence, Finding, Severity};

use super::silence::{self, Stage};
use super::{FailureContext, Program, events};

pub(super) fn judge(completion: &Completion, context: &FailureContext<'_>) -> Finding {
    let mut finding = by_status(completion, context);
    let Some(code) = completion.vendor_err.filter(|&code| code != 0) else { return finding };
    let maker = context.here.maker;
    let is_receive = completion.side.map(|side| side == Side::Recv);
    finding.evidence.push(vendor::describe(code, completion.status, maker, is_receive));
    if let Some(hardware) = completion.hardware_syndrome
        && let Some(meaning) = vendor::with_hardware_syndrome(code, hardware)
    {
        finding.evidence.push(format!(
            "with hardware syndrome {hardware:#04x}, Mellanox's engineers have read it as: {meaning}"
        ));
    }
    finding
}

fn by_status(completion: &Completion, context: &FailureContext<'_>) -> Finding {
    let (who, other) = (&context.here.name, &context.there.name);
    let is_soft_roce = context.here.is_soft_roce;
    match (completion.status, completion.side) {
        (LOC_LEN, _) => length(completion, context),
        // Soft-RoCE's receiver says this where hardware says LOC_LEN_ERR.
        (LOC_QP_OP, Some(Side::Recv)) if is_soft_roce || context.saw_status(REM_OP) => too_small(who, completion.qpn, context)
            .confidence(Confidence::Likely)
            .evidence("Soft-RoCE reports a receive buffer with a bad local key in the same way"),
        (LOC_QP_OP, _) => Finding::new("TODO", 
            Cause::INVALID_REQUEST,
            format!("The adapter on {who} found a request malformed, or wrong for its queue pair"),
        )
        .next("Check the opcode, the number of scatter entries and the inline size against the queue pair's")
        .next("Check that no two threads post to one queue pair without a lock")
        .next("If the program is sound, the library and firmware may not match: rdmalens doctor"),
        (LOC_PROT, _) => protection(completion, context),
        (FLUSH, _) => flushed(completion, context),
        (MW_BIND, _) => Finding::new("TODO", 
            Cause::REGISTRATION_FAILED,
            format!("The adapter on {who} refused to bind or update a memory key"),
        )
        .next("The request's author must mend this, not the network: update the kernel or library that made it, and the firmware"),
        (BAD_RESP, _) => Finding::new("TODO", 
            Cause::INVALID_REQUEST,
            format!("{} got an answer that does not fit its request", context.here.subject()),
        )
        .next("Check that both ends name each other's queue pair and sequence number, and use one path MTU"),
        (LOC_ACCESS, _) => Finding::new("TODO", 
            Cause::REMOTE_ACCESS,
            format!("An RDMA write from {other} broke the rights on the memory of {who}"),
        )
        .next(REMOTE_KEY_STEP),
        (REM_INV_REQ | REM_OP, _) if saw_short_receive(context) => {
            too_small(other, None, context).confidence(Confidence::Likely)
        }
        (REM_INV_REQ, _) if is_soft_roce => {
            Finding::new("TODO", Cause::MTU_MISMATCH, "The two ends' queue pairs have different path MTUs")
                .confidence(Confidence::Likely)
                .next("Give both ends the same --mtu")
        }
        (REM_INV_REQ, _) => Finding::new("TODO", 
            Cause::INVALID_REQUEST,
            format!("{} refused a request as invalid", context.there.subject()),
        )
        .next(format!("Read the log of {other}: status 1 there means that its receive buffer was too short"))
        .next(format!("Compare the two ends' path MTUs, which must be equal: {}", context.doctor()))
        .next("For reads, writes and atomics, check qp_access_flags and max_dest_rd_atomic there"),
        (REM_ACCESS, _) => Finding::new("TODO", 
            Cause::REMOTE_ACCESS,
            format!("{} refused access to its memory", context.there.subject()),
        )
        .next(format!("See whether {other} failed or freed the memory first: read its log"))
        .next(REMOTE_KEY_STEP),
        (REM_OP, _) => {
            let finding = Finding::new("TODO", 
                Cause::REMOTE_OPERATION,
                format!("A valid request failed on {other}, whose log has the reason"),
            )
            .next("Look there for status 4 (a bad receive buffer) or 1 (one too short), and explain both logs together");
            match is_soft_roce {
                true => finding.evidence("on Soft-RoCE, a receive buffer that is too short does this"),
                false => finding,
            }
        }
        (RETRY_EXC, _) => {
            let summary = match context.there.host {
                Some(_) => format!("{} got no answer from {other}", context.here.subject()),
                None => format!("{} sent a packet again and again with no answer", context.here.subject()),
            };
            silence::at_stage(summary, Stage::Transfer, context)
        }
        (RNR_RETRY_EXC, _) => Finding::new("TODO", 
            Cause::RECEIVER_NOT_READY,
            format!("{} posted no receive in time", context.there.subject()),
        )
        .next("See whether the program there is stuck or slow; it must post receives before the sends arrive")
        .next(match context.program {
            Program::OpenMpi => "To wait for ever instead: --mca btl_openib_ib_rnr_retry 7",
            Program::Ucx => "To wait for ever instead: UCX_RC_RNR_RETRY_COUNT=7",
            _ => "To wait for ever instead, the sender sets rnr_retry to 7",
        }),
        (REM_ABORT, _) => Finding::new("TODO", Cause::REMOTE_OPERATION, "The operation was aborted")
            .next(format!("Read the log of {other}, and the kernel's at both ends: dmesg | tail")),
        (FATAL, _) => events::adapter_failure(context).confidence(Confidence::Likely),
        (RESP_TIMEOUT, _) => {
            silence::unreachable(format!("{} got no answer in time", context.here.subject()), context)
        }
        (status, _) => Finding::new("TODO", 
            Cause::CALL_FAILED,
            format!("A request on {who} failed with {}", name(status)),
        )
        .next("See whether the kernel at either end says why: dmesg | tail"),
    }
}

const REMOTE_KEY_STEP: &str = "Check the rkey, address and length against the region, and that it was registered with IBV_ACCESS_REMOTE_READ, _WRITE or _ATOMIC";

fn saw_short_receive(context: &FailureContext<'_>) -> bool {
    context.symptoms.iter().any(|symptom| match symptom {
        Symptom::Completion(seen) if seen.side != Some(Side::Send) => {
            seen.status == LOC_LEN
                || (seen.status == LOC_QP_OP
                    && (context.here.is_soft_roce || seen.side == Some(Side::Recv)))
        }
        _ => false,
    })
}

fn length(completion: &Completion, context: &FailureContext<'_>) -> Finding {
    let who = &context.here.name;
    let receive = too_small(who, completion.qpn, context);
    let points_to_receive =
        completion.vendor_err == Some(vendor::RECEIVE_OVERFLOW) || context.saw_status(REM_INV_REQ);
    match completion.side {
        Some(Side::Recv) => receive,
        Some(Side::Send) => Finding::new(
            "TODO",
            Cause::MESSAGE_TOO_LARGE,
            format!("A request on {who} was longer than the port allows, or than its own buffers"),
        )
        .confidence(Confidence::Likely)
        .next("Compare its length with max_msg_sz (ibv_devinfo -v), or on UD with the MTU"),
        None if points_to_receive => receive.confidence(Confidence::Likely),
        None => receive.confidence(Confidence::Possible).evidence(
            "the queue is not told; on a send, this status means a message past max_msg_sz",
        ),
    }
}

fn too_small(receiver: &str, qpn: Option<u32>, context: &FailureContext<'_>) -> Finding {
    let size = context.log_facts.size.map(|bytes| format!("{bytes}-byte ")).unwrap_or_default();
    let place = match qpn {
        Some(qpn) => format!("queue pair {qpn:#x} of {receiver}"),
        None => receiver.to_owned(),
    };
    let summary = format!("A message longer than the {size}receive buffer arrived on {place}");
    let finding = Finding::new("TODO", Cause::RECEIVE_TOO_SMALL, summary);
    match (context.program, context.log_facts.size) {
        (Program::Pingpong, Some(bytes)) => finding
            .next(format!("Give both ends the same --size: --size={bytes} at the other end too. It is 4096 if not given")),
        (Program::Pingpong | Program::Perftest, _) => finding.next("Give both ends the same --size"),
        (Program::Nccl, _) => finding.next(
            "Check that every rank calls the same collective with the same count, version and NCCL_ settings",
        ),
        _ => finding.next(
            "Make the receive buffers as long as the longest message, and on UD 40 bytes longer",
        ),
    }
}

fn protection(completion: &Completion, context: &FailureContext<'_>) -> Finding {
    let who = &context.here.name;
    let mut finding = Finding::new(
        "TODO",
        Cause::LOCAL_PROTECTION,
        format!("The device on {who} could not use the memory of a request"),
    );
    if let Some(fault) = &context.log_facts.iommu_fault {
        finding.summary += ": most likely the IOMMU blocked it";
        return finding
            .confidence(Confidence::Likely)
            .evidence(&fault.evidence)
            .next("Update the kernel: a driver may have unmapped a buffer that was still posted")
            .next("To confirm, boot with iommu=pt, which gives up that protection");
    }
    let may_be_gpu = context.log_facts.uses_gpu_memory
        || context.program == Program::Nccl
        || completion.vendor_err == Some(vendor::GPU_BUFFER);
    if may_be_gpu {
        finding = finding.next(
            "If it is GPU memory, PCIe ACS or the IOMMU is the usual cause; as root: rdmalens doctor",
        );
        match context.program {
            Program::Nccl => {
                finding = finding.next("To confirm, run without GPUDirect: NCCL_NET_GDR_LEVEL=0")
            }
            Program::Ucx => {
                finding =
                    finding.next("To confirm, run without GPUDirect: UCX_IB_GPU_DIRECT_RDMA=no")
            }
            _ => {}
        }
    }
    if !matches!(context.program, Program::Ours | Program::Nccl | Program::Perftest) {
        finding = finding.next("Check the lkey, address and length against the region, and that it was not deregistered first");
    }
    finding.next("Look for IOMMU or driver errors there: dmesg | tail")
}

fn flushed(completion: &Completion, context: &FailureContext<'_>) -> Finding {
    let is_mellanox = context.here.maker == Some(Maker::Mellanox);
    if is_mellanox && completion.vendor_err == Some(vendor::INTERNAL_ERROR_FLUSH) {
        return events::adapter_failure(context).confidence(Confidence::Likely);
    }
    if context.log_facts.has_disconnected && context.symptoms.len() == 1 {
        let summary = "Requests were flushed when the connection was closed, as they always are";
        return Finding::new("TODO", Cause::FLUSHED_ONLY, summary)
            .severity(Severity::Info)
            .confidence(Confidence::Likely)
            .next("If it was closed too soon, read the other end's log");
    }
    let who = &context.here.name;
    let mut finding = Finding::new(
        "TODO",
        Cause::FLUSHED_ONLY,
        format!("A queue pair on {who} went into the error state, and no request says why"),
    );
    if context.program != Program::Ours {
        finding = finding
            .evidence("a flush follows an earlier error, and also an ordinary disconnect")
            .next("Find the first error, higher up or at the other end: rdmalens explain ALL-THE-LOGS");
        finding
            .evidence
            .extend(context.log_facts.crash.as_ref().map(|crash| crash.evidence.clone()));
    }
    finding = finding
        .next("Check that the link is up, and read the kernel's log: rdma link; dmesg | tail");
    match (context.here.is_soft_roce, context.program) {
        (true, Program::Ours) => finding.next("Soft-RoCE also does this when its own interface drops a packet: lower --qps or --depth, or set a --rate"),
        (true, _) => finding.next("Soft-RoCE also does this for a send with a bad local key"),
        (false, _) => finding,
    }
}
