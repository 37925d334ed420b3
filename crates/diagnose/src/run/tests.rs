use model::fault::{Side, errno};
use model::{Host, Machine, Severity};

use super::*;
use crate::advice::Audience;
use crate::losses::{counter_findings, fold_retries};

fn hosts(memlock_bytes: Option<u64>) -> Vec<Host> {
    let mut machine = Machine { name: "node".into(), ..Machine::default() };
    machine.limits.memlock_bytes = memlock_bytes;
    Role::ALL.iter().map(|&role| Host::new(role, &machine, None, None)).collect()
}

fn diagnose(hosts: &[Host], seen: &[(Role, Fault)]) -> Vec<Finding> {
    let once =
        |(role, fault): &(Role, Fault)| Observation { role: *role, fault: fault.clone(), count: 1 };
    let seen: Vec<_> = seen.iter().map(once).collect();
    explain_faults(&seen, &RunContext { hosts, ..RunContext::default() })
}

fn call(call: &str, errno: i32) -> Fault {
    Fault::Call { call: call.into(), errno }
}

fn event(event: &str, status: i32) -> Fault {
    Fault::CmEvent { event: event.into(), status }
}

#[test]
fn each_fault_has_its_cause() {
    let completion = |status, side| Fault::Completion { status, vendor_err: 0, qpn: 1, side };
    let dat_event = |name: &str| Fault::DatEvent { event: name.into() };
    for (fault, cause) in [
        (call("ibv_reg_mr", errno::ENOMEM), "memlock-limit"),
        (call("ibv_reg_mr", errno::EPERM), "memlock-limit"),
        (call("mmap", errno::ENOMEM), "call-failed"),
        (call("rdma_create_event_channel", errno::EMFILE), "open-file-limit"),
        (call("ibv_modify_qp to RTR", errno::ETIMEDOUT), "peer-unreachable"),
        (call("ibv_modify_qp to RTR", errno::ENODATA), "gid-unusable"),
        (call("ibv_create_qp", errno::ETIMEDOUT), "call-failed"),
        (event("UNREACHABLE", 1), "no-listener"),
        (event("UNREACHABLE", 2), "rejected-by-peer"),
        (event("UNREACHABLE", -110), "peer-unreachable"),
        (event("REJECTED", 8), "no-listener"),
        (event("REJECTED", 28), "rejected-by-peer"),
        (event("ADDR_ERROR", -110), "peer-unreachable"),
        (event("ADDR_ERROR", -19), "no-rdma-path"),
        (event("FROM_A_NEWER_PEER", 8), "call-failed"),
        (dat_event("DAT_CONNECTION_EVENT_NON_PEER_REJECTED"), "no-listener"),
        (dat_event("DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR"), "peer-lost"),
        (dat_event("DAT_ASYNC_ERROR_EVD_OVERFLOW"), "queue-overrun"),
        (dat_event("DAT_IB_UD_CONNECTION_ERROR_EVENT"), "call-failed"),
        (Fault::dat_call("dat_lmr_create", 0x8003_0002, String::new()), "memlock-limit"),
        (Fault::dat_call("dat_ia_open", 0x800a_0063, String::new()), "dat-conf"),
        (Fault::dat_call("dat_ia_open", 0x8123_0000, String::new()), "call-failed"),
        (completion(1, Side::Recv), "receive-too-small"),
        (completion(5, Side::Send), "flushed-only"),
        (completion(12, Side::Send), "peer-unreachable"),
        (completion(13, Side::Send), "receiver-not-ready"),
        (Fault::Stopped, "peer-lost"),
    ] {
        let found = diagnose(&hosts(Some(65536)), &[(Role::Client, fault.clone())]);
        assert_eq!((found[0].cause.name(), found[0].severity), (cause, Severity::Error), "{fault}");
    }
}

#[test]
fn no_limit_is_blamed_where_there_is_none() {
    let found = diagnose(&hosts(None), &[(Role::Client, call("ibv_reg_mr", errno::ENOMEM))]);
    assert_eq!(found[0].cause, Cause::CALL_FAILED);
}

#[test]
fn symptoms_become_evidence_for_their_cause() {
    let seen = [
        (Role::Client, event("REJECTED", 28)),
        (Role::Client, Fault::Stopped),
        (Role::Server, call("ibv_create_qp", errno::ENOMEM)),
    ];
    let [only] = &diagnose(&hosts(Some(65536)), &seen)[..] else { panic!("more than one finding") };
    assert_eq!(only.summary, "The server (node) may not lock enough memory");
    assert_eq!(only.evidence.last().unwrap(), "client: RDMA_CM_EVENT_REJECTED, status 28");
}

#[test]
fn a_host_name_in_a_command_is_quoted() {
    let context = RunContext { server: Some(("a;b", 7)), ..RunContext::default() };
    assert_eq!(context.rerun("connect"), "rdmalens connect 'a;b' --port 7");
}

#[test]
fn a_run_over_ssh_is_repeated_over_ssh() {
    for (port, flags) in [(0, "--ssh"), (18520, "--ssh --port 18520")] {
        let server = Some(("me@node2", port));
        let context = RunContext { server, over_ssh: true, ..RunContext::default() };
        assert_eq!(context.rerun("connect"), format!("rdmalens connect me@node2 {flags}"));
        let step = failure_context(&context, Role::Client).retest_step();
        assert_eq!(step.to_string(), format!("Test that path: rdmalens check me@node2 {flags}"));
    }
}

#[test]
fn retries_towards_a_dead_peer_are_evidence_and_no_loss() {
    let mut hosts = hosts(None);
    hosts[0].counters.insert("completer_retry_err".into(), 7);
    let unanswered = Fault::NoAnswer { doing: "connecting".into(), ns: 1 };
    for (fault, expected) in [
        (Fault::peer_silent(1), &["peer-lost"][..]),
        (unanswered, &["peer-unreachable", "packet-loss"]),
    ] {
        let mut findings = diagnose(&hosts, &[(Role::Client, fault)]);
        findings.extend(counter_findings(&hosts, Audience::OurCommand));
        fold_retries(&mut findings);
        let causes: Vec<_> = findings.iter().map(|it| it.cause.to_string()).collect();
        assert_eq!(causes, expected);
        assert!(findings.last().unwrap().evidence.concat().contains("rose by 7"));
    }
}

#[test]
fn a_bad_cable_stands_beside_a_dead_peer() {
    let mut hosts = hosts(None);
    hosts[0].counters.insert("symbol_error".into(), 7);
    let mut findings = diagnose(&hosts, &[(Role::Client, Fault::peer_silent(1))]);
    findings.extend(counter_findings(&hosts, Audience::OurCommand));
    fold_retries(&mut findings);
    assert!(findings[1].next_steps[0].to_string().contains("cable"), "{findings:?}");
}

#[test]
fn a_longer_timeout_is_advised_only_for_silence() {
    let advises_it = |fault| {
        let steps = explain_fault(Role::Client, fault).next_steps;
        steps.iter().any(|step| step.text.contains("--timeout"))
    };
    assert!(advises_it(Fault::peer_silent(1)));
    assert!(!advises_it(Fault::peer_lost("it closed the control connection")));
}
