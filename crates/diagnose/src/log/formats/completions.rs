//! How programs report a failed work request. Mind the bases: `:x` is hex with no `0x`.

use model::codes::status;
use model::fault::Side;

use super::{Format, Value, Yields};

pub(super) fn all() -> Vec<Format> {
    [dumps(), collectives(), mpi(), tools(), storage(), loose()].into_iter().flatten().collect()
}

fn report(by: &'static str, shape: &str) -> Format {
    Format::new(by, Yields::Completion, shape)
}

const SEND: Value = Value::Request(Side::Send, None);
const RECEIVE: Value = Value::Request(Side::Recv, None);

fn dumps() -> Vec<Format> {
    let row = |index: u8| {
        Format::new("libmthca", Yields::DumpRow(index), &format!("[{:2x}] {{word}}", index * 4))
    };
    let queue_pair_error = |by, rest: &str| {
        report(by, &format!("local QP operation err (QPN {{qpn:x}}, {rest}"))
            .implies(Value::Status(status::LOC_QP_OP))
    };
    let others = [
        Format::new("libmlx5", Yields::DumpHeader, "mlx5: {name}: got completion with error"),
        Format::new("the mlx5 driver", Yields::DumpHeader, "dump error cqe"),
        Format::new(
            "the kernel's driver",
            Yields::Dump,
            &format!("CQE contents{}", " {word}".repeat(8)),
        ),
        Format::new("", Yields::ForeignDump, "Error cqe on cqn {n:x}, ci"),
        queue_pair_error("libmthca", "WQE @"),
        queue_pair_error(
            "libmlx4",
            "WQE index {n:x}, vendor syndrome {vendor:x}, opcode = {mlx4-opcode:x})",
        ),
        report("the mlx5 driver", "WC error: {status}, Message"),
        report("the mlx5 driver", "(pid {n}): syndrome {syndrome:x}, vendor syndrome {vendor:x}"),
        Format::new("the mlx5 driver", Yields::Prelude, "Requestor error cqe on cqn").implies(SEND),
        Format::new("the mlx5 driver", Yields::Prelude, "Responder error cqe on cqn")
            .implies(RECEIVE),
        report("Soft-RoCE", "make_send_cqe: non-flush error status = {status}")
            .implies(SEND)
            .extras(&["qp#{qpn}"]),
        report("Soft-RoCE", "do_complete: non-flush error status = {status}")
            .implies(RECEIVE)
            .extras(&["qp#{qpn}"]),
    ];
    (0..8).map(row).chain(others).collect()
}

fn collectives() -> Vec<Format> {
    // `(Send)` and `(Recv)` name NCCL's request and not the queue, so they are not read.
    let nccl = |shape| {
        report("NCCL", shape).extras(&[
            "vendor err {vendor}",
            "vendor_err={vendor}",
            "localGid {gid}",
            "remoteGids {peer-gid}",
            "remoteGid {peer-gid}",
            "hca {device}",
        ])
    };
    let ucx_path = ["dgid {peer-gid}", "sgix {gid-index}", "sgid_index={gid-index}"];
    let ucx_queue = |kind| {
        Format::new("UCX", Yields::Sequel, &format!("{kind} QP {{qpn}} wqe[{{n}}]"))
            .extras(&["]: {request}", "opcode {request}"])
            .extras(&ucx_path)
    };
    vec![
        nccl("Got completion with error {status}, opcode"),
        nccl("Got completion from peer {peer}<{n}> with error {status}"),
        nccl("Got completion from peer {peer}<{n}> with status={status}"),
        nccl("Got completion from peer {peer}<{n}> with status={status-text}"),
        nccl("Got completion from peer {..} with error {status}"),
        nccl("Got completion from peer {..} with status={status}"),
        nccl("Got completion from peer {..} with status={status-text}"),
        Format::new("NCCL", Yields::Prelude, "Got CQE with error").extras(&["qp_num={qpn}"]),
        report("UCX", "(synd {syndrome} vend {vendor}").extras(&[
            "hw_synd {n}/{hardware})",
            "on {device}:{n}/{link} (",
            "on {device} QP",
            "QP {qpn} wqe",
            ") opcode {request}",
        ]),
        ucx_queue("RC"),
        ucx_queue("DCI"),
        ucx_queue("UD"),
        report("UCX", "send completion with error: {status-text}")
            .implies(SEND)
            .extras(&["qpn {qpn}", "vendor_err {vendor}"]),
        report("UCX", "send completion with error on qp {qpn}: {status-text}")
            .implies(SEND)
            .extras(&["syndrome {vendor}"]),
        report("UCX", "receive completion with error: {status-text}").implies(RECEIVE),
        report("libfabric", "prov_err: {status-text}"),
        report("libfabric", "Input/output error - {status-text}"),
        report("UCCL", "CQE error, wr_id={n}, status={status}")
            .extras(&["vendor_err={vendor}", "qp_num={qpn}"]),
        report("UCCL", "WR_FLUSH_ERR, qp_num={qpn}").implies(Value::Status(status::FLUSH)),
        report(
            "Mooncake",
            "Process failed for slice (opcode{..}peer_nic: {peer}@{..}): {status-text}",
        )
        .extras(&["local_nic: {device}"]),
        report("Mooncake", "Process failed for slice ({..}): {status-text}")
            .extras(&["local_nic: {device}"]),
    ]
}

fn mpi() -> Vec<Format> {
    let open_mpi = |queue| {
        report(
            "Open MPI",
            &format!("error polling {queue} CQ with status {{..}} status number {{status}} for"),
        )
        .extras(&["vendor error {vendor}", "from {host} to: {peer} error polling"])
    };
    vec![
        open_mpi("LP"),
        open_mpi("HP"),
        report(
            "Open MPI",
            "The InfiniBand retry count between two MPI processes has been exceeded",
        )
        .implies(Value::Status(status::RETRY_EXC)),
        report("MVAPICH2", "Msg from {n}: wc.status={status}"),
        report("MVAPICH2", "Got completion with error {status}, vendor code={vendor:x}"),
        report("MVAPICH2", "Got completion with error {status-text}, vendor code={vendor:x}"),
        report("uDAPL", "DTO completion ERR: status {status}, op").extras(&[
            "op OP_{request}",
            "vendor_err {vendor}",
            "vendor_err {n} - {peer}",
        ]),
        report("uDAPL", "DTO completion ERROR: {status}: op"),
        report(
            "Intel MPI",
            "DTO operation posted for [{n}:{peer}] completed with error. status={dat-status}",
        ),
        report("Charm++", "] status {status} wc[i].opcode"),
    ]
}

fn tools() -> Vec<Format> {
    vec![
        report("pingpong", "Failed status {status} for wr_id {pingpong-request}"),
        report("pingpong", "Failed status {..} ({status}) for wr_id {pingpong-request}"),
        // Its "syndrom" is the vendor error.
        report("perftest", "Failed status {status}: wr_id {n}").extras(&["syndrom {vendor}"]),
        report("perftest", "Failed status-{..} ({status}): wr_id {n}")
            .extras(&["syndrom {vendor}"]),
        report("rping", "cq completion failed status {status}"),
        report(
            "krping",
            "cq completion failed with wr_id {n:x} status {status} opcode {n} vender_err {vendor:x}",
        ),
        report("", "got bad completion with status: {status}")
            .extras(&["vendor syndrome: {vendor}"]),
    ]
}

fn storage() -> Vec<Format> {
    let nvme = |(request, side): (&str, Value)| {
        report(
            "nvme-rdma",
            &format!("{request} for CQE {{n}} failed with status {{..}} ({{status}})"),
        )
        .implies(side)
    };
    let nfs = |by, start| report(by, &format!("{start}: {{..}} ({{status}}/{{vendor}})"));
    let requests = [
        ("RECV", RECEIVE),
        ("SEND", SEND),
        ("MEMREG", SEND),
        ("LOCAL_INV", SEND),
        ("READ", SEND),
        ("WRITE", SEND),
    ];
    let others = [
        Format::new(
            "SPDK",
            Yields::Nothing,
            "abort requests after transport retry counter exceeded",
        ),
        report("SPDK", "CQ error on {..} ({status}): {status-text}"),
        report("SPDK", "WC error, qid {n}{..} status: ({status})"),
        report("SRP", "ib_srp: failed {request} status {..} ({status})"),
        report("SRP", "ib_srp: failed {request} status {status}"),
        report("SRP", "receiving failed for idx {n} with status {status}").implies(RECEIVE),
        report("iSER", "failure: {status-text} ({status}) vend_err {vendor:x}"),
        report("iSER", "wr id {n:x} status {status} vend_err {vendor:x}"),
        nfs("NFS", "rpcrdma"),
        nfs("the NFS server", "svcrdma"),
        report("Lustre", "RDMA failed: {status}"),
        report("Lustre", "RDMA (tx: {n:x}) failed: {status}"),
        report("Ceph", "work request returned error for buffer({..}) status({status}"),
    ];
    requests.into_iter().map(nvme).chain(others).collect()
}

/// Any other program that prints a status by its name, or in libibverbs's words.
fn loose() -> Vec<Format> {
    use status::*;
    let distinct = [
        LOC_LEN,
        LOC_QP_OP,
        LOC_PROT,
        FLUSH,
        MW_BIND,
        LOC_ACCESS,
        REM_INV_REQ,
        REM_ACCESS,
        REM_OP,
        RETRY_EXC,
        RNR_RETRY_EXC,
    ];
    let worded =
        |code: u32| report("", ALL[code as usize].wordings[0]).implies(Value::Status(code));
    let named = ["IBV_WC_", "IB_WC_"].map(|prefix| report("", &format!("{prefix}{{status-text}}")));
    let extras =
        ["vendor_err {vendor}", "vendor err {vendor}", "vendor error {vendor}", "qp_num {qpn}"];
    distinct
        .map(worded)
        .into_iter()
        .chain(named)
        .map(|format| format.extras(&extras).loose())
        .collect()
}
