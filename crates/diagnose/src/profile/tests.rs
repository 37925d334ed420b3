//! Synthetic profiles. The lab's tests plant the same causes for real.

use model::profile::Layer::{self, *};
use model::profile::{Calls, LayerTime, Part, ProfileResult, Reason, Time, sum};

const SECOND: u64 = 1_000_000_000;

/// Times are in tenths of the ten seconds that it ran.
fn part(times: &[(Layer, Time, &str, u64)]) -> Part {
    let each =
        times.iter().map(|&(name, time, why, it)| LayerTime::of(name, time, why, it * SECOND));
    let layers = sum(Vec::from_iter(each).iter());
    Part { wall_ns: 10 * SECOND, layers, has_waits: true, has_outside: true, ..Part::default() }
}

fn findings(parts: &[Part]) -> Vec<model::Finding> {
    super::report_of(ProfileResult::new(parts.to_vec()), &[]).findings
}

fn causes(parts: &[Part]) -> Vec<String> {
    findings(parts).iter().map(|finding| finding.cause.to_string()).collect()
}

#[test]
fn a_wait_goes_to_what_explains_it() {
    let waiting = |driver| {
        part(&[
            (Uverbs, Time::Wait, Reason::Completion.name(), 9),
            (Application, Time::Cpu, "", 1),
            (Driver, Time::Outside, "", driver),
        ])
    };
    assert_eq!(causes(&[waiting(1)]), ["waiting-for-peer"]);
    assert_eq!(causes(&[waiting(8)]), ["driver-bound", "waiting-for-peer"]);
    let with = |name: &str, driver| {
        causes(&[Part { counters: [(name.to_owned(), 500)].into(), ..waiting(driver) }])
    };
    assert_eq!(with("rnr_nak_retry_err", 8), ["receiver-not-ready", "waiting-for-peer"]);
    assert_eq!(with("packet_seq_err", 1), ["packet-loss", "waiting-for-peer"]);
    assert_eq!(with("packet_seq_err", 8), ["driver-bound", "waiting-for-peer", "packet-loss"]);
}

#[test]
fn a_spin_in_the_programs_own_loop_is_not_its_work() {
    let spinning = part(&[(Application, Time::Cpu, "", 6), (Provider, Time::Cpu, "", 4)]);
    let calls = Some(Calls { spin_ns: 9 * SECOND, ..Calls::default() });
    assert_eq!(causes(&[Part { calls, ..spinning }]), ["empty-polling"]);
}

#[test]
fn firmware_waits_are_the_drivers() {
    let times = [(Driver, Time::Wait, Reason::Firmware.name(), 9), (Application, Time::Cpu, "", 1)];
    assert_eq!(causes(&[part(&times)]), ["driver-bound"]);
}

#[test]
fn one_rank_that_works_while_the_rest_wait_is_named() {
    let rank = |rank, work| Part {
        rank: Some(rank),
        ..part(&[(Application, Time::Cpu, "", work), (Middleware, Time::Cpu, "", 10 - work)])
    };
    let findings = findings(&[rank(0, 2), rank(1, 3), rank(2, 9), rank(3, 2)]);
    assert!(findings[0].summary.starts_with("Rank 2 "), "{findings:?}");
    assert!(!causes(&[rank(0, 2), rank(1, 3), rank(2, 2)]).contains(&"odd-rank".to_owned()));
}

#[test]
fn losing_over_a_tenth_of_the_samples_is_a_warning() {
    let losing = |lost_samples| causes(&[Part { samples: 100, lost_samples, ..part(&[]) }]);
    assert_eq!(losing(10), [""; 0]);
    assert_eq!(losing(11), ["log-cut-short"]);
}
