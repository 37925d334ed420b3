//! What was seen on one path, and the findings that it makes.

use diagnose::RunContext;
use model::connect::{ConnectResult, FailureCount};
use model::machine::{Counters, Port, PortName};
use model::path::Negotiated;
use model::placement::Placement;
use model::snapshot::TrialMessage;
use model::{Finding, Host, Machine, Observation, Path, PathRequest, Role};

#[derive(Default)]
pub(super) struct EndRecord {
    pub counters: Counters,
    pub negotiated: Option<Negotiated>,
    pub placement: Placement,
}

pub(super) struct ConnectRecord {
    pub result: ConnectResult,
    pub failures: Vec<Observation>,
    pub counts_retries: bool,
}

/// How far a rail has come.
#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// An end is down or missing.
    #[default]
    NoPath,
    /// The run ended before its tests did.
    Unfinished,
    Done,
    Failed,
}

#[derive(Default)]
pub(super) struct Rail {
    /// By role, in a run over several ports.
    pub ports: [Option<PortName>; 2],
    /// Absent until its tests begin.
    pub path: Option<Path>,
    pub stage: Stage,
    pub seen: Vec<Observation>,
    /// By role.
    pub ends: [EndRecord; 2],
    pub connect: Option<ConnectRecord>,
    pub trials: Vec<TrialMessage>,
    /// What its retests showed, if it looked slow.
    pub retested: Option<Finding>,
}

/// By role. A machine is absent until it has been looked at.
pub(super) type Machines<'a> = [Option<&'a Machine>; 2];

impl Rail {
    /// Each end's machine and port, once the path is chosen.
    pub fn used_ports<'a>(&self, machines: Machines<'a>) -> Option<[(&'a Machine, &'a Port); 2]> {
        let end = |role: Role| {
            let machine = machines[role as usize]?;
            Some((machine, machine.port(&self.path.as_ref()?.end(role).rdma.as_ref()?.name)?))
        };
        Some([end(Role::Client)?, end(Role::Server)?])
    }

    pub fn hosts(&self, machines: Machines<'_>) -> Vec<Host> {
        let host = |&role: &Role| {
            let end = &self.ends[role as usize];
            let host =
                Host::new(role, machines[role as usize]?, self.path.as_ref(), end.negotiated);
            Some(Host { counters: end.counters.clone(), placement: end.placement.clone(), ..host })
        };
        Role::ALL.iter().filter_map(host).collect()
    }

    /// Those of `hosts` whose counters are their own: on one port, both ends have read the same.
    fn counting<'a>(&self, hosts: &'a [Host]) -> &'a [Host] {
        let one_port =
            self.path.as_ref().is_some_and(|path| path.same_machine && path.client == path.server);
        &hosts[..if one_port { 1 } else { hosts.len() }]
    }

    /// Its findings, and the result of its connection test.
    pub fn conclude(
        &mut self,
        machines: Machines<'_>,
        request: &PathRequest,
        context: &RunContext<'_>,
    ) -> (Vec<Finding>, Option<ConnectResult>) {
        let mut findings = diagnose::explain_faults(&self.seen, context);
        diagnose::only_large_messages_fail(&self.trials, &mut findings);
        let ports = self.used_ports(machines);
        findings.extend(ports.and_then(|[ours, theirs]| diagnose::mtu_mismatch(ours.1, theirs.1)));
        findings.extend(
            context.hosts.iter().filter_map(|host| diagnose::ignored_settings(request, host)),
        );
        findings.extend(diagnose::counter_findings(self.counting(context.hosts), context.audience));
        findings.extend(self.retested.clone());
        let connect = self.connect.take().map(|mut connect| {
            connect.result.failures = by_cause(&connect.failures, &findings, context);
            if connect.counts_retries {
                let (retries, finding) =
                    diagnose::cm_retries(self.counting(context.hosts), context);
                connect.result.cm_retries = Some(retries);
                findings.extend(finding);
            }
            let device = |role| self.path.as_ref()?.device(role);
            ConnectResult {
                device: device(Role::Client),
                peer_device: device(Role::Server),
                ..connect.result
            }
        });
        diagnose::fold_retries(&mut findings);
        (findings, connect)
    }
}

/// A failure that is only a symptom is counted under the cause that explains it.
fn by_cause(
    failures: &[Observation],
    findings: &[Finding],
    context: &RunContext<'_>,
) -> Vec<FailureCount> {
    let mut counts: Vec<FailureCount> = Vec::new();
    for seen in failures {
        let own = diagnose::cause_of_fault(seen, context);
        let told = findings.iter().find(|finding| finding.cause == own).or(findings.first());
        let cause = told.map_or(own, |finding| finding.cause.clone());
        match counts.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.count += seen.count,
            None => counts.push(FailureCount { cause, count: seen.count }),
        }
    }
    counts
}
