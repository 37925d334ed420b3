//! What each driver's counters mean.
//!
//! The names are from Linux's `drivers/infiniband`: `core/sysfs.c`, `hw/bnxt_re/hw_counters.c`,
//! `hw/irdma/verbs.c`, and the mlx5 and rxe drivers. Drivers rename counters, so old names stay.

/// A counter with none of these meanings is no trouble. `port_xmit_wait` is one: it counts the
/// time spent waiting for credit, which any busy InfiniBand port does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// Packets were lost, or were sent again.
    Loss,
    /// Bit errors on the link.
    Damage,
    LinkDowned,
    /// The host dropped packets that the network had delivered.
    HostDrop,
    /// No receive had been posted.
    NotReady,
    Pause,
    /// Packets marked with ECN, and the notices that answer them.
    CongestionNotice,
    TcpRetry,
}

use Meaning::*;

/// InfiniBand's port counters, with their widths in bits. They stop at the top and do not wrap.
/// `VL15_dropped` and the switch's relay errors are left out, as they are usual on a sound port.
const PORT_COUNTERS: [(&str, u32, Meaning); 10] = [
    ("symbol_error", 16, Damage),
    ("link_error_recovery", 8, Damage),
    ("link_downed", 8, LinkDowned),
    ("port_rcv_errors", 16, Damage),
    ("port_rcv_remote_physical_errors", 16, Damage),
    ("port_xmit_discards", 16, Loss),
    ("port_xmit_constraint_errors", 8, Loss),
    ("port_rcv_constraint_errors", 8, Loss),
    ("local_link_integrity_errors", 4, Damage),
    ("excessive_buffer_overrun_errors", 4, Damage),
];

/// The drivers' own counters, which wrap or are too wide to fill.
const DRIVER_COUNTERS: &[(Meaning, &[&str])] = &[
    // mlx5. Newer releases of bnxt_re use many of these names too.
    (Loss, &["packet_seq_err", "out_of_sequence", "local_ack_timeout_err"]),
    (Loss, &["implied_nak_seq_err", "roce_adp_retrans", "duplicate_request"]),
    (Damage, &["rx_icrc_encapsulated"]),
    (NotReady, &["out_of_buffer", "rnr_nak_retry_err"]),
    (CongestionNotice, &["np_cnp_sent", "rp_cnp_handled", "np_ecn_marked_roce_packets"]),
    // bnxt_re.
    (Loss, &["to_retransmits", "seq_err_naks_rcvd", "max_retry_exceeded", "missing_resp"]),
    (Loss, &["dup_req", "oos_drop_count", "rx_roce_discards", "tx_roce_discards"]),
    (Damage, &["rx_roce_errors", "tx_roce_errors"]),
    (NotReady, &["rnr_naks_rcvd", "rx_out_of_buffer"]),
    (CongestionNotice, &["tx_cnp_pkts", "rx_cnp_pkts", "np_cnp_pkts", "rx_ecn_marked_pkts"]),
    // irdma. The names with spaces came with its third generation of adapters.
    (Loss, &["RetransSegs", "tcpRetransSegs", "ip4InDiscards", "ip6InDiscards"]),
    (Loss, &["Nak Sequence Error", "Nak Sequence Error Implied", "RTO"]),
    (Loss, &["Rcvd Out of order packets"]),
    (Damage, &["ip4InTruncatedPkts", "ip6InTruncatedPkts", "CRC errors"]),
    (NotReady, &["RNR sent", "RNR received"]),
    (CongestionNotice, &["cnpSent", "cnpHandled", "cnpIgnored", "RxECNMrkd"]),
    // Soft-RoCE. Its `out_of_seq_request` is left out, as it also rises when a receive is late.
    (Loss, &["completer_retry_err", "rcvd_seq_err", "retry_exceeded_err"]),
    (NotReady, &["rcvd_rnr_err", "send_rnr_err"]),
    // The net device and the kernel's IP stack, under the names that we give them.
    (Damage, &["interface/rx_errors", "interface/tx_errors"]),
    (HostDrop, &["interface/rx_missed_errors", "interface/tx_dropped"]),
    (HostDrop, &["udp/receive_buffer_errors"]),
    (TcpRetry, &["tcp/retransmitted_segments"]),
];

pub(crate) fn meaning(counter: &str) -> Option<Meaning> {
    // Of ethtool's statistics, only those about pause frames are collected.
    if let Some(name) = counter.strip_prefix("ethtool/") {
        return (!name.contains("duration") && !name.contains("transition")).then_some(Pause);
    }
    let of_port = PORT_COUNTERS.iter().find(|row| row.0 == counter).map(|row| row.2);
    of_port.or_else(|| DRIVER_COUNTERS.iter().find(|row| row.1.contains(&counter)).map(|row| row.0))
}

/// Whether an error counter has reached the top of its width, and so cannot rise.
pub(crate) fn is_stuck(counter: &str, count: u64) -> bool {
    PORT_COUNTERS.iter().any(|&(name, bits, _)| name == counter && count == (1 << bits) - 1)
}
