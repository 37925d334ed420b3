//! The findings for several lines together.

use model::{Confidence, Finding};

use super::{causes, explain, explain_all};

fn retry(host: &str, peer: &str, rest: &str) -> String {
    format!(
        "{host}:31:40 [0] NCCL WARN NET/IB: Got completion from peer {peer}<4000> with status=12 opcode=0 len=0 vendor err 129 (Recv){rest}\n"
    )
}

fn first(log: &str) -> Finding {
    explain(log).1.remove(0)
}

#[test]
fn a_short_receive_names_the_size_the_queue_pair_and_the_flush() {
    let dump = |word: &str| {
        format!(
            "  [ 0] 00120405\n  [ 4] 00000000\n  [10] {word}\n  [18] 00000004\n  [1c] fe000000\n"
        )
    };
    let log = format!(
        "$ ibv_rc_pingpong -s 100\n{}{}Failed status 1 for wr_id 1\n",
        dump("01d70000"),
        dump("05f90000")
    );
    let (explanation, findings) = explain(&log);
    assert_eq!(findings.len(), 1);
    assert!(findings[0].summary.contains("100-byte receive buffer arrived on queue pair 0x120405"));
    assert!(findings[0].next_steps[0].to_string().contains("--size=100"));
    assert_eq!(explanation.completions[0].echoes, [12]);
    assert!(explanation.dumps[1].what.contains("only a flush"));
}

#[test]
fn both_ends_logs_are_joined_in_either_order() {
    let (sender, receiver) =
        (b"Failed status 9 for wr_id 2".as_slice(), b"Failed status 1 for wr_id 1".as_slice());
    for logs in [[sender, receiver], [receiver, sender]] {
        let findings = explain_all(&logs).1;
        assert_eq!((findings.len(), findings[0].cause.name()), (1, "receive-too-small"));
        assert!(
            ["0.log:1", "1.log:1"]
                .iter()
                .all(|place| findings[0].evidence.concat().contains(place))
        );
    }
}

#[test]
fn a_thousand_ranks_fold_into_one_finding_with_their_shared_peer() {
    let mut log = "gpu77:9:9 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.77<0>\n".to_owned();
    log.extend((0..1000).map(|rank| retry(&format!("n{}", rank / 8), "192.0.2.77", " hca mlx5_4")));
    let findings = explain(&log).1;
    assert_eq!(findings.len(), 1);
    assert!(
        findings[0].summary.contains("gpu77 at 192.0.2.77: most likely that peer"),
        "{findings:?}"
    );
    assert!(findings[0].evidence[1].starts_with("1,000 such reports in all, on 125 hosts (n0, "));
    assert!(
        findings[0]
            .next_steps
            .last()
            .unwrap()
            .to_string()
            .ends_with("rdmalens check gpu77 --device mlx5_4")
    );
}

#[test]
fn an_earlier_crash_comes_first_and_a_later_one_is_an_effect() {
    let crash = "Mar  1 10:00:07 gpu9 kernel: NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n";
    let failure = retry("gpu7", "192.0.2.9", " localGid fe80::1 remoteGidsfe80::2");
    let finding = first(&format!("{crash}{failure}"));
    assert!(finding.summary.ends_with("a process on gpu9 died first"), "{finding:?}");
    assert!(finding.next_steps[1].to_string().contains("NCCL_IB_GID_INDEX"));
    assert!(
        first(&format!("{failure}{crash}")).summary.ends_with("perhaps the GID is the wrong one")
    );
}

#[test]
fn gids_of_two_families_or_subnets_are_suspects() {
    let mixed = first(&retry("a", "192.0.2.9", " localGid fe80::1 remoteGids::ffff:192.0.2.9"));
    assert!(mixed.summary.ends_with("most likely the GID is the wrong one"));
    let rails = first(&retry(
        "a",
        "192.0.2.9",
        " localGid ::ffff:198.51.100.1 remoteGids::ffff:203.0.113.2",
    ));
    assert_eq!(rails.confidence, Confidence::Possible);
    assert!(rails.next_steps[0].to_string().contains("NCCL_CROSS_NIC=0"));
}

#[test]
fn the_first_error_stands_ahead_of_its_effects() {
    let log = retry("a", "192.0.2.9", "")
        + "b:7:8 [0] NCCL WARN NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81\n\
               cq completion failed status 5\n";
    assert_eq!(causes(&log), ["local-protection", "peer-unreachable"]);
}

#[test]
fn no_limit_is_not_blamed() {
    let log = "ibv_reg_mr failed: Cannot allocate memory\nmax locked memory       (kbytes, -l) unlimited\n";
    assert_eq!(causes(log), ["registration-failed"]);
}

#[test]
fn a_vendor_error_is_read_for_its_maker() {
    let evidence = |device| {
        first(&retry("a", "192.0.2.9", device).replace("err 129", "err 10")).evidence.concat()
    };
    assert!(evidence(" hca bnxt_re0").contains("retries exceeded"));
    assert!(evidence(" hca mlx5_0").contains("no public meaning"));
}

#[test]
fn only_a_death_in_the_job_is_more_than_a_hint() {
    let failure = retry("gpu7", "192.0.2.9", "");
    let verdict = |before: &str, after: &str| first(&format!("{before}\n{failure}{after}")).summary;
    assert!(verdict("chrome[9]: segfault at 0", "").ends_with("perhaps a process died first"));
    assert!(
        verdict("", "srun: error: gpu9: task 8: Out Of Memory")
            .ends_with("most likely a process on gpu9 died first")
    );
    let harmless = [
        "NVRM: Xid (PCI:0000:3b:00): 63, pid=1",
        "oom_kill 0",
        "gpu77:1:2 [0] NCCL WARN NET/IB : Got async event : GID table change",
    ];
    for line in harmless {
        assert!(verdict(line, "").ends_with("nothing else here says why"), "{line}");
    }
}

#[test]
fn a_timeout_that_is_long_already_is_not_advised() {
    let steps = |set| {
        first(&format!("NCCL_IB_TIMEOUT={set}\n{}", retry("a", "192.0.2.9", "")))
            .next_steps
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    assert!(steps(10)[0].contains("NCCL_IB_TIMEOUT=22"));
    assert!(!steps(23).concat().contains("NCCL_IB_TIMEOUT"));
}
