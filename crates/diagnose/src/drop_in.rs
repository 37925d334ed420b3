//! Explains a run of a drop-in: dtestcm, or one of the pingpong programs.
//!
//! A drop-in has no control connection, and its other end may be the stock program. So it knows
//! only its own faults, and it cannot always compare the two ends' flags.

use model::machine::{Counters, Port};
use model::text::counted;
use model::{Cause, Confidence, Fault, Finding, Host, Observation, shell, units};

use crate::advice::Audience;
use crate::losses::{cm_retries, counter_findings, fold_retries};
use crate::run::explain_faults;
use crate::run_context::RunContext;

/// What ended a drop-in's run.
#[derive(Debug, Clone, PartialEq)]
pub enum DropInFailure {
    /// A fault that needs no knowledge of the drop-in.
    Fault(Fault),
    /// A fault of pingpong after it had chosen its port. The two ends' flags may differ.
    Pingpong(Fault),
    /// Both ends are our dtestcm, and their flags conflict. The text says how.
    FlagsDiffer(String),
    /// No client came to the dtestcm server before its timeout.
    NoClient {
        /// How long the server waited.
        waited_ns: u64,
        /// Where the server listened for one.
        tcp_port: u16,
    },
    /// A stock dtestcm server refused or ignored the rest of our connections.
    ServerStopped {
        /// The connections that it accepted.
        made: u64,
        /// Our `-c`.
        wanted: u64,
    },
    /// A stock dtestcm client made fewer connections than our server waited for.
    ClientStopped {
        /// The connections that it made.
        made: u64,
        /// Our `-c`.
        wanted: u64,
    },
    /// A stock dtestcm client asked for more connections than our server had endpoints for.
    TooManyRequests {
        /// Our `-c`.
        wanted: u64,
        /// The requests after those.
        refused: u64,
    },
}

impl From<Fault> for DropInFailure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What this machine's ports showed during a drop-in's run.
#[derive(Debug)]
pub struct DropInRun<'a> {
    /// This end. The rules fill in its port and counters from the fields below.
    pub host: Host,
    /// The ports that may have carried the traffic.
    pub ports: Vec<&'a Port>,
    /// How far each counter rose, added up over `ports`.
    pub rises: Counters,
    /// What was wrong with the port afterwards, if there is only one.
    pub port_fault: Option<Fault>,
    /// Whether the run went through rdma_cm.
    pub used_cm: bool,
}

impl DropInRun<'_> {
    /// What bears on the figures of a run that succeeded.
    pub fn notes(self) -> Vec<Finding> {
        self.findings(Vec::new())
    }

    /// Explains a run that failed. `seen` holds the faults of its single connections.
    pub fn explain(self, failure: DropInFailure, mut seen: Vec<Observation>) -> Vec<Finding> {
        const SAME_COUNT: &str = "Give both ends the same -c";
        let connections = |count| counted(count, "connection");
        let mut finding = match failure {
            DropInFailure::Fault(fault) => {
                seen.insert(0, Observation { role: self.host.role, fault, count: 1 });
                return self.findings(seen);
            }
            DropInFailure::Pingpong(fault) => return self.explain_pingpong(fault),
            DropInFailure::FlagsDiffer(how) => {
                let summary = format!("The two ends' flags differ: {how}");
                Finding::new("dtestcm.flags-differ", Cause::PROTOCOL_ERROR, summary)
                    .next("Give both ends the same -c, -u, -p, -m and -b")
            }
            DropInFailure::NoClient { waited_ns, tcp_port } => {
                let summary = format!("No client came in {}", units::round_time(waited_ns));
                let client = format!("dtestcm -h {}", shell::name(&self.host.name, "HOST"));
                let step =
                    format!("Check that no firewall drops TCP port {tcp_port}, or raise --timeout");
                Finding::new("dtestcm.no-client", Cause::PEER_UNREACHABLE, summary)
                    .next_command("Start one with", client)
                    .next(step)
            }
            DropInFailure::ServerStopped { made, wanted } => {
                let summary =
                    format!("The server took no more after {made} of {wanted} connections");
                let cause = if made > 0 { Cause::REJECTED_BY_PEER } else { Cause::NO_LISTENER };
                Finding::new("dtestcm.server-stopped", cause, summary)
                    .confidence(Confidence::Likely)
                    .next("Give both ends the same -c, -u, -p, -m and -b, and one kind of provider")
                    .next("See whether the server has exited: the stock one does not say its flags")
            }
            DropInFailure::ClientStopped { made, wanted } => {
                let summary = format!("The client stopped after {made} of {}", connections(wanted));
                Finding::new("dtestcm.client-stopped", Cause::PEER_LOST, summary)
                    .next(SAME_COUNT)
                    .next("If they had, see whether the client was killed or cut off")
            }
            DropInFailure::TooManyRequests { wanted, refused } => {
                let summary = format!("The client asked for more than {}", connections(wanted));
                Finding::new("dtestcm.too-many-requests", Cause::REJECTED_BY_PEER, summary)
                    .confidence(Confidence::Likely)
                    .evidence(format!("server: refused {}", counted(refused, "request")))
                    .next(SAME_COUNT)
            }
        };
        // The faults of single connections follow from this failure, so they are only evidence.
        finding.evidence.extend(self.findings(seen).into_iter().flat_map(|it| it.evidence));
        vec![finding]
    }

    /// The pingpong programs do not exchange their flags. If the flags differ, all that shows is
    /// silence or a failed completion.
    fn explain_pingpong(self, fault: Fault) -> Vec<Finding> {
        let flags_may_differ = matches!(fault, Fault::NoAnswer { .. } | Fault::Completion { .. });
        let mut findings = self.explain(fault.into(), Vec::new());
        if let Some(first) = findings.first_mut().filter(|_| flags_may_differ)
            && ![Cause::LINK_DOWN, Cause::MTU_MISMATCH].contains(&first.cause)
        {
            let step = "Read the other end's output, and give both the same --type, --size, --iters and --mtu, and GIDs of one RoCE version: they are not exchanged";
            first.next_steps.insert(0, step.into());
        }
        findings
    }

    /// The findings for the faults in `seen`, and for what the ports show.
    fn findings(self, mut seen: Vec<Observation>) -> Vec<Finding> {
        let Self { mut host, ports, rises, port_fault, used_cm } = self;
        match (&ports[..], seen.is_empty()) {
            // Trouble on a port that may not have been used says nothing about a sound run.
            ([_, _, ..], true) => return Vec::new(),
            ([port], false) => {
                let role = host.role;
                seen.extend(port_fault.map(|fault| Observation { role, fault, count: 1 }));
                (host.link, host.driver) = (Some(port.kind), port.driver.clone());
                host.device = Some(port.name.device.clone());
                host.interface = port.addresses.first().map(|address| address.interface.clone());
            }
            _ => {}
        }
        let hosts = &[Host { counters: rises, ..host }];
        let run = &RunContext { hosts, audience: Audience::DropIn, ..RunContext::default() };
        let mut findings = explain_faults(&seen, run);
        // With no control connection, a dead program looks the same as a broken path.
        for finding in findings.iter_mut().filter(|it| it.cause == Cause::PEER_UNREACHABLE) {
            let step =
                "See whether the other end still runs: a dead or stopped program is silent too";
            finding.next_steps.insert(0, step.into());
        }
        if seen.iter().all(|seen| seen.fault != Fault::Interrupted) {
            findings.extend(counter_findings(hosts, run.audience));
            findings.extend(cm_retries(hosts, run).1.filter(|_| used_cm));
            fold_retries(&mut findings);
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use model::fault::{Side, errno};
    use model::{Machine, Role};

    use super::*;

    /// The next steps for a failure on Soft-RoCE, while some counters rose.
    fn advice(failure: DropInFailure) -> String {
        let mut host = Host::new(Role::Client, &Machine::default(), None, None);
        host.driver = Some("rxe".into());
        let rises = ["out_of_buffer", "cm_tx_retries/req"].map(|name| (name.to_owned(), 3)).into();
        let run = DropInRun { host, ports: Vec::new(), rises, port_fault: None, used_cm: true };
        let steps = run.explain(failure, Vec::new()).into_iter().flat_map(|it| it.next_steps);
        steps.map(|step| format!("{step}\n")).collect()
    }

    #[test]
    fn advice_names_no_flag_of_our_own_commands() {
        for fault in [
            Fault::call_with_errno("rdma_bind_addr", errno::EADDRNOTAVAIL),
            Fault::call_with_errno("rdma_create_event_channel", errno::ENODEV),
            Fault::call_with_errno("ibv_modify_qp to RTR", errno::ENODATA),
            Fault::Completion { status: 5, vendor_err: 0, qpn: 1, side: Side::Send },
            Fault::UnknownHost { host: "a".into(), error: "no such name".into() },
            Fault::NoPath { reason: "no route".into(), ports: Vec::new() },
            Fault::BadGid { reason: "it is empty".into(), usable: Vec::new() },
        ] {
            let advice = advice(fault.into());
            assert!(!advice.is_empty() && !advice.contains("--"), "{advice}");
        }
    }

    #[test]
    fn silence_in_pingpong_points_first_to_its_flags() {
        let silence = Fault::NoAnswer { doing: "waiting".into(), ns: 1 };
        let of_pingpong = advice(DropInFailure::Pingpong(silence.clone()));
        assert!(of_pingpong.starts_with("Read the other end's"));
        assert!(advice(silence.into()).starts_with("See whether the other end still runs"));
    }
}
