//! Checks that each of the device's rules can fail. Otherwise a test that passes on it would prove
//! nothing.

use std::process::Command;

use super::{BUILT, on};

fn with_mistake(device: &str, mistake: &str) -> crate::harness::Finished {
    let mut wrong = Command::new(BUILT.join("wrong"));
    wrong.arg(mistake);
    on(device, wrong)
}

#[test]
fn each_mistake_breaks_its_rule() {
    let on_infiniband = [
        ("send-queue-full", "never-signalled"),
        ("receive-queue-full", "extra-receive"),
        ("completion-overrun", "small-cq"),
        ("inline-size", "long-inline"),
        ("segments", "empty-segment"),
        ("read-depth", "too-many-reads own-read-depth too-many-reads-accepted"),
        ("private-data", "long-private-data long-reject"),
        ("datagram-header", "no-room-for-header"),
        ("datagram-size", "long-datagram"),
        ("receive-size", "short-receive"),
        ("no-receive", "no-receive"),
        ("event-acknowledgement", "cq-event cm-event"),
        ("destroy-order", "cq-before-qp"),
        ("write-order", "watching-memory"),
        ("memory-access", "past-the-end lkey-for-rkey only-remote-write"),
        ("address", "one-lid same-pkey-index other-qkey"),
        ("ends-agree", "other-psn"),
        ("attributes", "rc-attributes-on-ud"),
        ("state", "no-rts"),
    ];
    let others = [
        ("infiniband qp-fails", "event-acknowledgement", "async-event"),
        ("infiniband needs-grh", "address", "none"),
        ("infiniband two-subnets", "address", "none"),
        ("infiniband efa", "operation", "none"),
        ("iwarp", "iwarp-first-message", "server-first"),
        ("iwarp", "operation", "immediate"),
        ("iwarp", "memory-access", "unwritable-sink"),
    ];
    let all = on_infiniband.map(|(rule, mistakes)| ("infiniband", rule, mistakes));
    for (device, rule, mistakes) in all.into_iter().chain(others) {
        for mistake in mistakes.split(' ') {
            let ended = with_mistake(device, mistake);
            assert!(ended.stderr.contains(&format!("[{rule}]")), "{mistake}: {ended:#?}");
        }
    }
}

#[test]
fn the_same_program_passes_without_them() {
    for device in ["infiniband", "iwarp"] {
        let ended = with_mistake(device, "none");
        assert_eq!(ended.status, Some(0), "{ended:#?}");
    }
}
