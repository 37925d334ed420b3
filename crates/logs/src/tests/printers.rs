//! Prints a completion as each program would.

use model::codes::status;
use model::fault::Side;

#[derive(Debug, Clone, Copy)]
pub struct SampleCompletion {
    pub status: u32,
    pub vendor: u32,
    pub qpn: u32,
    pub side: Side,
}

pub struct PrintedCompletion {
    pub text: String,
    /// Which values the text shows: `v` for the vendor error, `q` for the queue pair, `s` for the
    /// side.
    pub shows: &'static str,
}

pub fn all(sample: SampleCompletion) -> Vec<PrintedCompletion> {
    let SampleCompletion { status, vendor, qpn, side } = sample;
    let row = &status::ALL[status as usize];
    let (name, words, syndrome) = (row.name, row.wordings[0], u32::from(row.syndrome.unwrap()));
    let is_send = side == Side::Send;
    let pick = |send: u32, receive: u32| if is_send { send } else { receive };
    let request = if is_send { "SEND" } else { "RECV" };

    let mthca = [
        qpn,
        0,
        0x1234_0000,
        0,
        syndrome << 24 | vendor << 16,
        7,
        0x84,
        pick(0xff00_0000, 0xfe10_0000),
    ];
    let mlx4 = [qpn, 0, 0, 0, 0, 0, 0x0007_0000 | vendor << 8 | syndrome, pick(0x5e, 0x1e)];
    let mut mlx5 = [0; 16];
    mlx5[13..].copy_from_slice(&[
        vendor << 8 | syndrome,
        pick(0x0a00_0000, 0) | qpn,
        pick(0x0011_42d2, 0x0011_42e2),
    ]);
    let hex = |words: &[u32]| {
        words.iter().map(|word| format!("{word:08x}")).collect::<Vec<_>>().join(" ")
    };
    let word_rows: String = mlx5.chunks(4).map(|row| hex(row) + "\n").collect();
    let byte_rows = |prefix: &str| -> String {
        let line = |(index, row): (usize, &[u32])| {
            let bytes: String = row
                .iter()
                .flat_map(|word| word.to_be_bytes())
                .map(|byte| format!(" {byte:02x}"))
                .collect();
            format!("{prefix}{:08x}:{bytes}\n", index * 16)
        };
        mlx5.chunks(4).enumerate().map(line).collect()
    };
    let mthca_rows = mthca
        .iter()
        .enumerate()
        .map(|(at, word)| format!("  [{:2x}] {word:08x}\n", at * 4))
        .collect();
    let nccl = "gpu7:311:402 [2] transport/net_ib.cc:1700 NCCL WARN NET/IB";
    let ucx = "[gpu7:311:0:311] ib_mlx5_log.c:177 ";

    let printed = [
        ("vqs", mthca_rows),
        ("vqs", format!("ib_mthca 0000:05:00.0: CQE contents {}", hex(&mthca))),
        ("vqs", format!("mlx4_core 0000:05:00.0: CQE contents {}", hex(&mlx4))),
        ("vqs", format!("mlx5: gpu7: got completion with error:\n{word_rows}")),
        ("vqs", format!("mlx5_0:dump_cqe:262:(pid 0): dump error cqe\n{word_rows}")),
        ("vqs", word_rows.clone()),
        (
            "vs",
            format!(
                "mlx5_poll_one:527:(pid 0): {} error cqe on cqn 0x11:\nmlx5_poll_one:530:(pid 0): syndrome {syndrome:#x}, vendor syndrome {vendor:#x}",
                if is_send { "Requestor" } else { "Responder" }
            ),
        ),
        (
            "vqs",
            format!("infiniband mlx5_0: dump_cqe:272:(pid 0): dump error cqe\n{}", byte_rows("")),
        ),
        (
            "vqs",
            format!(
                "infiniband mlx5_0: dump_cqe:277:(pid 0): WC error: {status}, Message: {words}\n{}",
                byte_rows("cqe_dump: ")
            ),
        ),
        (
            "v",
            format!(
                "{nccl} : Got completion with error {status}, opcode 32611, len 0, vendor err {vendor}"
            ),
        ),
        (
            "v",
            format!(
                "{nccl} : Got completion from peer 192.0.2.9<40001> with error {status}, opcode 0, len 4, vendor err {vendor} (Recv)"
            ),
        ),
        (
            "v",
            format!(
                "{nccl}: Got completion from peer 192.0.2.9<40001> with status={status} opcode=129 len=0 vendor err {vendor} (Send) hca mlx5_3"
            ),
        ),
        (
            "v",
            format!(
                "{nccl}: Got completion from peer 192.0.2.9<40001> with status=IBV_WC_{name}({status}) opcode=IBV_WC_SEND(0) reqSize=8 vendor_err={vendor} req_type=Send"
            ),
        ),
        (
            "vqs",
            format!(
                "{ucx} Failure on mlx5_0:1/IB (synd {syndrome:#x} vend {vendor:#x} hw_synd 0/0)\n{ucx} RC QP {qpn:#x} wqe[9]: {request} s-e [inl len 10]"
            ),
        ),
        (
            "vqs",
            format!(
                "{ucx} Error on QP {qpn:#x} wqe[003]: Failure (synd {syndrome:#x} vend {vendor:#x}) opcode {request}"
            ),
        ),
        (
            "vq",
            format!(
                "{ucx} send completion with error: {words} qpn {qpn:#x} wrid 0x5 vendor_err {vendor:#x}"
            ),
        ),
        (
            "vq",
            format!(
                "{ucx} Send completion with error on qp {qpn:#x}: {words} syndrome {vendor:#x}"
            ),
        ),
        (
            "v",
            format!(
                "[[9,1],4][btl_openib_component.c:3497:handle_wc] from gpu7 to: gpu8 error polling LP CQ with status SOME ERROR status number {status} for wr_id 1f3a80 opcode 0  vendor error {vendor} qp_idx 3"
            ),
        ),
        (
            "v",
            format!(
                "[gpu7:mpi_rank_3][handle_cqe] ibv_channel_manager.c:587: [] Got completion with error {status}, vendor code={vendor:#x}, dest rank=9"
            ),
        ),
        (
            "vs",
            format!(
                "gpu7:1f2e: DTO completion ERR: status {status}, op OP_{request}, vendor_err {vendor:#x} - 192.0.2.9"
            ),
        ),
        ("s", format!("Failed status {status} for wr_id {}", pick(2, 1))),
        ("s", format!("Failed status {words} ({status}) for wr_id {}", pick(2, 1))),
        ("v", format!(" Failed status {status}: wr_id 1 syndrom {vendor:#x}")),
        ("v", format!(" Failed status-{words} ({status}): wr_id 1 syndrom {vendor:#x}")),
        (
            "",
            format!(
                "libfabric:311:ofi_rxm:cq:819<warn> fi_cq_readerr: err: 5, prov_err: {words} ({status})"
            ),
        ),
        (
            "",
            format!(
                "rdma.c:3001: *ERROR*: CQ error on CQ 0x5511aa0, Request 0x20001f0 ({status}): {words}"
            ),
        ),
        (
            "s",
            format!(
                "nvme nvme3: {request} for CQE 0x00000000aa11bb22 failed with status {words} ({status})"
            ),
        ),
        (
            "s",
            format!(
                "scsi host9: ib_srp: failed {request} status {words} ({status}) for CQE ffff9911"
            ),
        ),
        ("v", format!("iser: command failure: {words} ({status}) vend_err {vendor:x}")),
        ("v", format!("iser: wr id ffff99110000 status {status} vend_err {vendor:x}")),
        (
            "v",
            format!(
                "krping: cq completion failed with wr_id 0 status {status} opcode 2 vender_err {vendor:x}"
            ),
        ),
        ("v", format!("rpcrdma: Send: {words} ({status}/{vendor:#x})")),
        (
            "",
            format!(
                "RDMAStack polling work request returned error for buffer(0x7f0011) status({status}:{name}"
            ),
        ),
        (
            "",
            format!(
                "Worker: Process failed for slice (opcode: 1, length: 64, local_nic: mlx5_1, peer_nic: 192.0.2.9:1200@mlx5_1, retry_cnt: 0): {words}"
            ),
        ),
        (
            "vq",
            format!(
                "CQE error, wr_id=7, status={status} ({words}), opcode=1, byte_len=0, vendor_err={vendor:#x}, qp_num={qpn:#x}, wc_flags=0x0"
            ),
        ),
        ("", format!("[0] wc[0] status {status} wc[i].opcode 0")),
        ("v", format!("got bad completion with status: {status:#x}, vendor syndrome: {vendor:#x}")),
        (
            "qs",
            format!(
                "rxe0: qp#{qpn} {}: non-flush error status = {status}",
                if is_send { "make_send_cqe" } else { "do_complete" }
            ),
        ),
    ];
    printed.into_iter().map(|(shows, text)| PrintedCompletion { text, shows }).collect()
}
