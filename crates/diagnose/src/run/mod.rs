//! What both ends of a failed run saw, as findings.

use model::codes::vendor::Maker;
use model::serve_flags::ServeFlags;
use model::symptom::{Completion, Symptom};
use model::{Cause, Fault, Finding, Host, Observation, Role, finding, shell, units};

use crate::rules::{self, End, FailureContext, Program, control};

/// What is known of the run, to make findings specific. All of it is optional.
#[derive(Debug, Clone, Copy, Default)]
pub struct Context<'a> {
    pub hosts: &'a [Host],
    /// The server as the user named it, and its control port.
    pub server: Option<(&'a str, u16)>,
    /// ssh started the server for this run alone, on a free port unless one is given above.
    pub over_ssh: bool,
    /// What stood for `ssh` then.
    pub ssh_command: Option<&'a str>,
    /// The node of `--from`, which is the client.
    pub from: Option<&'a str>,
    /// How the server says that it was started.
    pub serve_flags: Option<ServeFlags>,
    /// The run took an older tool's flags, so ours would be no advice.
    pub drop_in: bool,
}

impl Context<'_> {
    pub(crate) fn host(&self, role: Role) -> Option<&Host> {
        self.hosts.iter().find(|host| host.role == role)
    }

    /// `the server (node2)`.
    pub(crate) fn who(&self, role: Role) -> String {
        let typed = self.server.filter(|_| role == Role::Server).map(|(name, _)| name);
        match self.host(role).map(|host| &*host.name).or(typed) {
            Some(name) => format!("the {role} ({name})"),
            None => format!("the {role}"),
        }
    }

    pub(crate) fn scene(&self, role: Role) -> FailureContext<'static> {
        let (server_flags, over_ssh) = (self.server_flags(), self.over_ssh);
        let (here, there) = (self.end(role), self.end(role.other()));
        FailureContext {
            here,
            there,
            program: Program::Ours,
            server_flags,
            over_ssh,
            ..FailureContext::default()
        }
    }

    fn end(&self, role: Role) -> End {
        let typed = self.server.filter(|_| role == Role::Server).map(|(name, _)| name.to_owned());
        let name = self.who(role);
        let Some(host) = self.host(role) else {
            return End { name, host: typed, ..End::default() };
        };
        End {
            name,
            host: typed.or_else(|| Some(host.name.clone())),
            device: host.device.clone(),
            maker: host.driver.as_deref().and_then(Maker::of_device),
            link: host.link,
            is_soft_roce: host.driver.as_deref() == Some("rxe"),
            address: host.address,
            memlock_bytes: Some(host.limits.memlock_bytes),
            open_files: host.limits.open_files,
            ..End::default()
        }
    }

    /// A command that runs against the same server.
    pub(crate) fn rerun(&self, command: &str) -> String {
        match self.server {
            Some((host, _)) => {
                format!("rdmalens {command} {}{}", shell::name(host, "HOST"), self.server_flags())
            }
            None => format!("rdmalens {command}"),
        }
    }

    fn server_flags(&self) -> String {
        let Some((_, port)) = self.server else { return String::new() };
        let ssh = self.over_ssh.then(|| self.ssh_command.unwrap_or("ssh"));
        let from = self.from.map(|node| format!(" --from {}", shell::name(node, "NODE")));
        from.unwrap_or_default() + &shell::server_flags(ssh, port)
    }
}

/// One finding for each cause, most important first. Where a fault explains others, such as a
/// server out of memory and the rejections that follow, those become its evidence.
pub fn findings(seen: &[Observation], context: &Context<'_>) -> Vec<Finding> {
    let real = seen.iter().filter(|seen| seen.fault != Fault::Stopped);
    let signs: Vec<Symptom> = seen.iter().filter_map(|seen| sign(&seen.fault)).collect();
    let mut each: Vec<Finding> = real.map(|seen| interpret(seen, &signs, context)).collect();
    if each.is_empty() && !seen.is_empty() {
        let summary = "The other end stopped the test without saying why";
        return vec![Finding::new("TODO", Cause::PEER_LOST, summary)];
    }
    if context.drop_in {
        let ours = ["--count", "--port", "--via", "--gid-index", "--device"];
        for finding in &mut each {
            finding
                .next_steps
                .retain(|step| !ours.iter().any(|flag| step.to_string().contains(flag)));
            // It has no heartbeat to tell the program from the path.
            if finding.cause == Cause::PEER_UNREACHABLE {
                let step =
                    "See whether the other end still runs: a dead or stopped program is silent too";
                finding.next_steps.insert(0, step.into());
            }
        }
    }
    each.sort_by_key(|finding| finding.confidence);
    finding::rank(&mut each);
    let mut merged: Vec<Finding> = Vec::new();
    for finding in each {
        let explains = |earlier: &&mut Finding| {
            earlier.summary == finding.summary
                || [&earlier.cause, &finding.cause] == [&Cause::RECEIVE_TOO_SMALL; 2]
                || is_symptom_of(&finding.cause, &earlier.cause)
        };
        match merged.iter_mut().find(explains) {
            Some(earlier) => earlier.evidence.extend(finding.evidence.into_iter().take(1)),
            None => merged.push(finding),
        }
    }
    merged
}

/// The cause of one fault, taken alone.
pub fn cause(seen: &Observation, context: &Context<'_>) -> Cause {
    interpret(seen, &[], context).cause
}

/// Whatever ends a test at one end shows at the other as refusals, flushes and silence.
fn is_symptom_of(later: &Cause, earlier: &Cause) -> bool {
    let symptoms = [
        Cause::PEER_LOST,
        Cause::NO_LISTENER,
        Cause::REJECTED_BY_PEER,
        Cause::PEER_UNREACHABLE,
        Cause::FLUSHED_ONLY,
    ];
    symptoms.contains(later) && *earlier != Cause::FLUSHED_ONLY
}

fn interpret(seen: &Observation, signs: &[Symptom], context: &Context<'_>) -> Finding {
    let role = seen.role;
    let scene = FailureContext { signs, ..context.scene(role) };
    let sign = sign(&seen.fault);
    let mut finding = match (&seen.fault, &sign) {
        (_, Some(sign)) => rules::judge(sign, &scene),
        (Fault::NoAnswer { doing, .. }, _) => rules::no_answer(doing, &scene),
        (fault, None) => return control::fault(fault, role, context),
    };
    let what = match sign {
        Some(sign @ (Symptom::Completion(_) | Symptom::Async(_))) => sign.title(),
        _ => seen.fault.to_string(),
    };
    let times = (seen.count > 1).then(|| format!(", {} times", units::grouped(seen.count)));
    finding.evidence.insert(0, format!("{role}: {what}{}", times.unwrap_or_default()));
    finding
}

/// `None` for a fault that only rdmalens has.
fn sign(fault: &Fault) -> Option<Symptom> {
    Some(match fault.clone() {
        Fault::Call { call, errno } => Symptom::Call { call, errno: Some(errno) },
        Fault::DatCall { call, text, .. } => Symptom::DatCall { call, code: text },
        Fault::CmEvent { event, status } => Symptom::Cm { event, status },
        Fault::DatEvent { event } => Symptom::DatEvent(event),
        Fault::AsyncEvent { event } => Symptom::Async(event),
        Fault::Completion { status, vendor_err, qpn, side } => Symptom::Completion(Completion {
            status,
            vendor_err: Some(vendor_err),
            qpn: Some(qpn),
            side: Some(side),
            ..Completion::default()
        }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
