//! Lines that were wrapped, mixed with others, or only look like a dump.

use super::{causes, explain};

#[test]
fn a_stack_trace_is_no_dump() {
    let log = "Stack: 00000000 c0112233 f7a0e1d2 00000246\n 00000000 00000000 00000000 00000000";
    assert_eq!(causes(log), [""; 0]);
}

#[test]
fn a_letter_doubled_at_a_wrap_is_undone() {
    let (explanation, _) = explain(
        "gpu7:1f2e: DTO completion ERR: status 4, op OP_SEND, vendoo\nr_err 0x52 - 192.0.2.9",
    );
    assert_eq!(explanation.completions[0].vendor_err, Some(0x52));
}

#[test]
fn two_ranks_dumps_may_be_mixed_and_glued() {
    let zeros = "00000000 00000000 00000000 00000000\n".repeat(6);
    let log = format!(
        "mlx5: a1: got completion with error:\nmlx5: a2: got completion with error:\n{zeros}\
         00000000 00008813 08000111 000001d2Abort called\n00000000 00008813 08000222 000001d2\n"
    );
    let found: Vec<_> = explain(&log).0.completions.iter().map(|it| it.qpn).collect();
    assert_eq!(found, [Some(0x111), Some(0x222)]);
}

#[test]
fn a_report_does_not_borrow_from_the_next_line() {
    let log = " Failed status 12: wr_id 0\n Failed status 4: wr_id 0 syndrom 0x51\n\
               NCCL WARN NET/IB : Got completion with error 13, opcode 0, len 0, vendor err 13\n5 epochs done\n";
    let found: Vec<_> = explain(log).0.completions.iter().map(|it| it.vendor_err).collect();
    assert_eq!(found, [None, Some(0x51), Some(13)]);
}

#[test]
fn a_dump_with_its_own_header_does_not_start_at_the_status_line() {
    let log = "mlx5_handle_error_cqe:330:(pid 0): WC error: 10, Message: remote access error\n\
               dump_cqe:272:(pid 0): dump error cqe\n00000000 00008813 08000111 000001d2\n";
    assert_eq!(explain(log).0.dumps[0].line, 2);
}
