//! How programs report failed calls, events and trouble in words.

use model::codes::cm;
use model::fault::errno::{ENOMEM, ETIMEDOUT};
use model::symptom::Complaint;

use super::{Format, Value, Yields};
use crate::log::vocabulary::CALLS;

pub(super) fn all() -> Vec<Format> {
    [calls(), worded_calls(), connections(), events(), complaints(), network_direct()]
        .into_iter()
        .flatten()
        .collect()
}

/// The words come first: a number that follows `failed` may be the call's return value.
const ERRNO: [&str; 7] = [
    "failed with error {errno-text}",
    "failed with {n} {errno-text}",
    "failed: {errno-text}",
    "): {errno-text}",
    "errno {errno}",
    "errno({errno})",
    "error: {errno-text}",
];
const PATH: [&str; 8] = [
    "on dev {device}:{n}",
    "failed on {device}:",
    "local GID index {gid-index}",
    "sgid_index={gid-index}",
    "local GID {gid}",
    "remote GID {peer-gid}",
    "dgid={peer-gid}",
    "(current: {memlock-kib} kbytes)",
];

fn calls() -> Vec<Format> {
    let shapes = |call: &'static str| {
        let known =
            |by, shape: String| Format::new(by, Yields::Call, &shape).implies(Value::Call(call));
        let formats = [
            known("NCCL", format!("Call to {call}{{variant}} failed")),
            known("", format!("{call}{{variant}}({{..}}) failed on {{device}}: {{errno-text}}")),
            known("", format!("{call}{{variant}}({{..}}) failed")),
            known("", format!("{call}{{variant}}({{..}}) on {{device}}:{{n}} failed")),
            known("", format!("{call}{{variant}}({{..}}) for {{..}} on {{device}} failed")),
            known("", format!("{call}{{variant}} {{failed}} {{errno-text}}")),
            known("", format!("{call}{{variant}} {{failed}}")),
            // As perror prints it.
            known("", format!("{call}{{variant}}: {{errno-text}}")),
        ];
        formats.map(|format| format.extras(&ERRNO).extras(&PATH))
    };
    CALLS.into_iter().flat_map(shapes).collect()
}

fn worded_calls() -> Vec<Format> {
    let call = |by, shape, call| Format::new(by, Yields::Call, shape).implies(Value::Call(call));
    let to_rtr = "ibv_modify_qp to RTR";
    vec![
        call(
            "Mooncake",
            "Failed to modify QP to RTR, check mtu, gid, peer lid, peer qp num: {errno-text}",
            to_rtr,
        ),
        call("", "Failed to modify QP to RTR", to_rtr),
        call("perftest", "Failed to modify QP {n} to RTR", to_rtr),
        call("", "failed to modify QP state to RTR", to_rtr),
        call("Open MPI", "error modifing QP to RTR errno says {errno-text}", to_rtr),
        call("pingpong", "Couldn't register MR", "ibv_reg_mr"),
        call("perftest", "Couldn't allocate MR", "ibv_reg_mr").extras(&["with error={errno}"]),
        call("Mooncake", "Failed to register memory {n}: {errno-text}", "ibv_reg_mr"),
        call("Soft-RoCE", "rxe_reg_user_mr: returned err = {errno}", "ibv_reg_mr"),
        call("Soft-RoCE", "Unable to pin memory region", "ibv_reg_mr")
            .implies(Value::Errno(ENOMEM)),
        call("UCX", "QP TX wr:{n} sge:{..} failed: {errno-text}", "ibv_create_qp").extras(&PATH),
        call("UCX", "QP TX wr:{n} sge:{..} resp:{n}: {errno-text}", "ibv_create_qp").extras(&PATH),
        call("nvme-rdma", "rdma connection establishment failed (-110)", "rdma_connect")
            .implies(Value::Errno(ETIMEDOUT)),
        call("", "Couldn't create CQ", "ibv_create_cq"),
        call("", "Couldn't create QP", "ibv_create_qp"),
        call("perftest", "Unable to create QP", "ibv_create_qp"),
        call("", "Couldn't get context for", "ibv_open_device"),
        call("", "Failed to get IB devices list: {errno-text}", "ibv_get_device_list"),
        Format::new("Intel MPI", Yields::DatCall, "error({dat-code}): {..}: DAT_{dat-type}"),
        Format::new(
            "Open MPI",
            Yields::DatCall,
            "WARNING: Failed to open \"{name}\" [DAT_{dat-type}",
        )
        .implies(Value::Call("dat_ia_open")),
        Format::new("uDAPL", Yields::DatCall, "DAT Registry: {..} not found")
            .implies(Value::DatCode(0xa_0000)),
    ]
    .into_iter()
    .chain(
        model::codes::dat::TYPES
            .iter()
            .zip(0..)
            .skip(2)
            .filter(|(name, _)| !name.starts_with("QUEUE_EMPTY"))
            .map(|(name, number)| {
                Format::new("uDAPL", Yields::DatCall, &format!("DAT_{name}"))
                    .implies(Value::DatCode(number << 16))
                    .loose()
            }),
    )
    .collect()
}

fn connections() -> Vec<Format> {
    let event = |by, shape| Format::new(by, Yields::CmEvent, shape);
    let is =
        |name| Value::Event(cm::EVENTS.iter().position(|known| *known == name).unwrap_or(0) as u32);
    let reasons = ["status {reason}", "error {reason}"];
    vec![
        event("rping", "cma event RDMA_CM_EVENT_{cm-event}, error {reason}"),
        Format::new("rping", Yields::Nothing, "cma_event type RDMA_CM_EVENT_{cm-event}"),
        event("UCX", "got error event RDMA_CM_EVENT_{cm-event}, event status {..} ({reason})"),
        event("SPDK", "Expected RDMA_CM_EVENT_{name} but received RDMA_CM_EVENT_{cm-event}")
            .extras(&["(status = {reason})"]),
        // Its provider error is the reject reason, negated.
        event(
            "libfabric",
            "fi_eq_readerr: err: Connection refused (111), prov_err: {..} (-{reason})",
        )
        .implies(is("REJECTED")),
        event("nvme-rdma", "Connect rejected: status {reason}").implies(is("REJECTED")),
        event("Lustre", "rejected: no listener at")
            .implies(is("REJECTED"))
            .implies(Value::Reason(cm::INVALID_SERVICE_ID)),
        event("Lustre", "rejected: consumer defined fatal error")
            .implies(is("REJECTED"))
            .implies(Value::Reason(cm::CONSUMER_DEFINED)),
        event("", "RDMA_CM_EVENT_{cm-event}").extras(&reasons).loose(),
        Format::new("Intel MPI", Yields::DatEvent, "unexpected DAPL connection event {event}"),
        Format::new("Intel MPI", Yields::DatEvent, "unexpected DAPL event {event}"),
        Format::new("uDAPL", Yields::DatEvent, "DAT_CONNECTION_EVENT_{dat-event}").loose(),
        Format::new("uDAPL", Yields::DatEvent, "DAT_ASYNC_ERROR_{dat-event}").loose(),
    ]
}

fn events() -> Vec<Format> {
    let event = |by, shape| Format::new(by, Yields::AsyncEvent, shape);
    let device = ["NET/IB : {device}:{n}"];
    vec![
        event("NCCL", "Got async event : {async-event}").extras(&device),
        event("NCCL", "Got async error event: {async-event}").extras(&device),
        event("NCCL", "Got non-fatal async event: {async-event}").extras(&device),
        event("NCCL", "async fatal event{..}: {async-event}").extras(&device),
        event("SPDK", "Async event: {async-event}"),
        event("UCX", "IB Async event on {device}: {async-event}"),
        event("uDAPL", "dapl async_event: DEV ERR {event}"),
        event("uDAPL", "dapl async_event {name} ({n}) Event {event}"),
        event("uDAPL", "dapl async_event {name} ({n}) ERR {event}"),
        event("", "IBV_EVENT_{async-event}").loose(),
    ]
}

fn complaints() -> Vec<Format> {
    let said = |by, shape, complaint| Format::new(by, Yields::Complaint(complaint), shape);
    vec![
        said("the kernel's driver", "CQ overrun on CQN", Complaint::QueueOverrun),
        said("the mlx5 driver", "CQ error on CQN {n}, syndrome 0x1", Complaint::QueueOverrun),
        said("Soft-RoCE", "rxe_cq_post: queue full", Complaint::QueueOverrun),
        said(
            "the mlx4 driver",
            "mlx4_core {n:x}:{n:x}:{name}: Internal error detected",
            Complaint::AdapterFailure,
        ),
        said("the mthca driver", "Catastrophic error detected", Complaint::AdapterFailure),
        said("the mlx5 driver", "device's health compromised", Complaint::AdapterFailure),
        said(
            "the mlx5 driver",
            "poll_health{..}: Fatal error {n} detected",
            Complaint::AdapterFailure,
        ),
        said(
            "the mlx5 driver",
            "mlx5_core {n:x}:{n:x}:{name} {name}: Link down",
            Complaint::PortDown,
        ),
        said("NCCL", "network IB not found", Complaint::NoDevice),
        said("UCX", "network device '{..}' is not available", Complaint::UnusedDevice),
        said("Open MPI", "error initializing an OpenFabrics device", Complaint::UnusedDevice),
        said("", "Couldn't connect to {name}:18515", Complaint::NoServer),
        said("Soft-RoCE", "infiniband rxe{n}: set down", Complaint::PortDown),
        said("perftest", "Port number {n} state is Down", Complaint::PortDown),
        said("", "No IB devices found", Complaint::NoDevice),
        said("perftest", "Unable to find the Infiniband/RoCE device", Complaint::NoDevice),
        said("libibverbs", "no userspace device-specific driver found", Complaint::NoProvider),
        said("libibverbs", "libibverbs: Warning: couldn't load driver", Complaint::NoProvider),
        said("libibverbs", "does not support the kernel ABI of", Complaint::NoProvider),
        said(
            "Open MPI",
            "failed to initialize while trying to allocate some locked memory",
            Complaint::LockedMemory,
        ),
        said("Lustre", "Timed out tx for {peer}@o2ib", Complaint::NoAnswer),
        said("Lustre", "Timed out RDMA with {peer}@o2ib", Complaint::NoAnswer),
    ]
}

/// A number counts only beside a NetworkDirect call: 0xc0000005 is also how any program crashes.
fn network_direct() -> Vec<Format> {
    let format = |shape: &str| Format::new("NetworkDirect", Yields::NetworkDirect, shape);
    let failures = model::codes::network_direct::ALL.iter().filter(|status| status.cause.is_some());
    let names = failures.map(|it| (it.name, it.code)).chain(model::codes::network_direct::ALIASES);
    let named = names
        .map(|(name, code)| format(&format!("ND_{name}")).implies(Value::NdStatus(code)).loose());
    let callers = [
        "IND2",
        "INDCompletionQueue",
        "INDAdapter",
        "NdStartup",
        "NdOpenAdapter",
        "NdResolveAddress",
        "[ch3:nd]",
    ];
    let numbered = callers.into_iter().flat_map(|caller| {
        ["failed with", "failed", "returned result with", "completed in error with"]
            .map(|words| format(&format!("{caller}{{..}}{words} {{nd-status:x}}")))
    });
    // From Notify, the status of a receive that was too short means another thing.
    let overruns = ["", "[ch3:nd] "].into_iter().flat_map(|lead| {
        ["0x", ""].map(|mark| {
            let shape = format!("{lead}IND2CompletionQueue::Notify failed with {mark}80000005");
            Format::new("NetworkDirect", Yields::Complaint(Complaint::QueueOverrun), &shape)
        })
    });
    let of_examples = format("Test failed. Test Result: {nd-status:x}");
    named.chain(overruns).chain(numbered).chain([of_examples]).collect()
}
