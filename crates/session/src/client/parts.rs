//! How each of `check`'s parts ended.

use diagnose::RunContext;
use model::check::{CheckPart, CheckResult, PartState, Subject};
use model::transfer::Kind;
use model::{Job, Observation, Report, Severity, Test};

#[derive(Default)]
pub(super) struct Parts {
    /// Each part that was begun, with what went wrong in it.
    begun: Vec<(Subject, Vec<Observation>)>,
    is_running: bool,
}

pub(super) fn subject(test: &Test) -> Subject {
    match test {
        Test::Transfer(plan) if plan.kind == Kind::Latency => Subject::Latency,
        Test::Transfer(_) => Subject::Bandwidth,
        _ => Subject::Connect,
    }
}

impl Parts {
    pub fn begin(&mut self, subject: Subject) {
        self.begun.push((subject, Vec::new()));
        self.is_running = true;
    }

    pub fn observe(&mut self, seen: &Observation) {
        if let (true, Some((_, faults))) = (self.is_running, self.begun.last_mut()) {
            faults.push(seen.clone());
        }
    }

    pub fn end(&mut self) {
        self.is_running = false;
    }

    pub fn result(&self, job: &Job, report: &Report, context: &RunContext<'_>) -> CheckResult {
        let part = |&name: &Subject| {
            let (state, why) = match self.failure(name, context) {
                Some(why) => (PartState::Failed, Some(why)),
                None => match self.why_skipped(name, job, report) {
                    None => (PartState::Done, None),
                    why => (PartState::Skipped, why),
                },
            };
            CheckPart { name, state, why }
        };
        CheckResult { parts: Subject::ALL.iter().map(part).collect() }
    }

    fn failure(&self, name: Subject, context: &RunContext<'_>) -> Option<String> {
        let own = self.begun.iter().filter(|(subject, _)| *subject == name);
        let findings = own.flat_map(|(_, seen)| diagnose::explain_faults(seen, context));
        findings.filter(|it| it.severity == Severity::Error).map(|it| it.summary).next()
    }

    fn why_skipped(&self, name: Subject, job: &Job, report: &Report) -> Option<String> {
        let was_begun = self.begun.iter().any(|(subject, _)| *subject == name);
        let via = report.via.map_or("auto", |via| via.name());
        let stopped = "the run could not get that far";
        let why = match name {
            _ if was_begun => return None,
            Subject::Doctor if report.doctor.is_some() => return None,
            Subject::Doctor if !job.examine => &format!("it examines RDMA, and --via is {via}"),
            Subject::Layers => {
                let parts = || report.profile.iter().flat_map(|profile| &profile.parts);
                if parts().any(|part| !part.layers.is_empty()) {
                    return None;
                }
                let missing = parts().flat_map(|part| &part.missing).next();
                missing.map_or("they are recorded while bandwidth is measured", String::as_str)
            }
            Subject::Tcp if report.via.is_some_and(|via| !via.is_rdma()) => {
                "there is no RDMA run to set it beside"
            }
            Subject::Tcp
                if report.path.is_some() && report.hosts.iter().any(|it| it.address.is_none()) =>
            {
                "the RDMA ports have no IP addresses"
            }
            Subject::Connect | Subject::Latency | Subject::Bandwidth
                if job.tests.iter().all(|test| subject(test) != name) =>
            {
                &format!("--via {via} does not measure it")
            }
            Subject::Tcp if job.tests.iter().all(|test| subject(test) == Subject::Connect) => {
                "there is no latency or bandwidth to set it beside"
            }
            _ => stopped,
        };
        Some(why.to_owned())
    }
}
