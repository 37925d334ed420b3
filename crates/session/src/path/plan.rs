//! Chooses the paths of a run that measures several ports in turn.

use diagnose::rails::{WhyFewerRails, with_fewer_rails};
use log::debug;
use model::machine::Port;
use model::readiness::Unready;
use model::{Fault, Job, Machine, Path, PathRequest, Role};

use super::machine_pair::MachinePair;
use super::matching::RailEnds;
use super::one::{best, over_pair};
use super::{pairs, partners};

/// One rail or named port of the run.
pub(crate) struct PlannedRail<'a> {
    pub ends: RailEnds<'a>,
    pub path: Result<Path, NoRailPath>,
}

/// Why a rail of the run has no path.
pub(crate) enum NoRailPath {
    /// An end is down, or has no address.
    Unready(Unready),
    /// The other machine has no port to pair it with.
    NoPartner,
    /// The ports cannot give what the request asks for. The rail then counts as failed.
    Impossible(Fault),
}

impl PlannedRail<'_> {
    /// Whether both ends are there and ready, so that the rail must work.
    pub fn is_ready(&self) -> bool {
        matches!(self.path, Ok(_) | Err(NoRailPath::Impossible(_)))
    }
}

/// Lists the rails and then the named ports. The list is empty if the job names no port and the
/// machines have no rail in common.
pub(crate) fn plan<'a>(
    job: &Job,
    machines: &MachinePair<'a>,
) -> Result<Vec<PlannedRail<'a>>, Fault> {
    let [ours, theirs] = machines.machines;
    let request = &machines.with_verbs_if_no_cm(&job.path);
    for wanted in job.named_ports.iter().chain(&job.excluded_ports) {
        // We refuse a misspelt name. Otherwise the port that was to be left out would be measured.
        let has = |machine: &Machine| machine.ports.iter().any(|it| wanted.matches(&it.name));
        let may_be_excluded = ours.unusable.contains_key(&wanted.device) || has(theirs);
        if !(has(ours) || (may_be_excluded && job.excluded_ports.contains(wanted))) {
            return Err(super::candidates::no_such_port(ours, wanted));
        }
    }
    let is_named = |port: &Port| job.named_ports.iter().any(|it| it.matches(&port.name));
    let is_excluded = |port: &&Port| job.excluded_ports.iter().any(|it| it.matches(&port.name));
    let mut rails = if job.starts_from_rails() { machines.rails.clone() } else { Vec::new() };
    let had_rails = !rails.is_empty();
    rails.retain(|[here, there]| !here.or(*there).as_ref().is_some_and(is_excluded));
    rails.retain(|[here, _]| !here.is_some_and(is_named));
    if had_rails && rails.is_empty() && job.named_ports.is_empty() {
        return Err(Fault::NoDevice { reason: "--device leaves out every rail".into() });
    }
    let on_rail = |ends: RailEnds<'a>| match ends {
        [Some(here), Some(there)] => {
            let path = match ours.unready(here, Some(there)).or(theirs.unready(there, Some(here))) {
                Some(why) => Err(NoRailPath::Unready(why)),
                None => path(job, request, machines, &[[here, there]]),
            };
            PlannedRail { ends, path }
        }
        // One machine has lost an adapter. Measuring toward another of its ports would hide that.
        _ if matches!(with_fewer_rails([ours, theirs]), Some((_, WhyFewerRails::Lost))) => {
            PlannedRail { ends, path: Err(NoRailPath::NoPartner) }
        }
        // One machine simply has more rails, so a port of the other serves two of them.
        _ => {
            let role = if ends[0].is_some() { Role::Client } else { Role::Server };
            let shared =
                ends[role as usize].map(|port| partners::on_its_subnet(port, role, machines));
            let choices = shared.filter(|choices| !choices.is_empty()).ok_or(NoRailPath::NoPartner);
            let path = choices.and_then(|choices| path(job, request, machines, &choices));
            let used: Vec<_> = path.iter().flat_map(|path| machines.ports(path)).collect();
            PlannedRail { ends: [0, 1].map(|end| used.get(end).copied().or(ends[end])), path }
        }
    };
    let on_named = |port: &'a Port| {
        let mut request = request.clone();
        request.client.device = Some((&port.name).into());
        let path = best(&request, machines).and_then(|it| over_pair(&request, machines, &it));
        let chosen = path.as_ref().ok().and_then(|path| machines.ports(path).nth(1));
        let reason = |path| Path { reason: reason(job, machines), ..path };
        let path = path.map(reason).map_err(NoRailPath::Impossible);
        PlannedRail { ends: [Some(port), chosen], path }
    };
    let mut planned: Vec<PlannedRail<'a>> = rails.into_iter().map(on_rail).collect();
    for wanted in &job.named_ports {
        let mut ports: Vec<&Port> =
            ours.ports.iter().filter(|port| wanted.matches(&port.name)).collect();
        // A device's name stands for those of its ports that are cabled.
        if ports.iter().any(|port| port.is_active()) {
            ports.retain(|port| port.is_active());
        }
        ports.retain(|&port| planned.iter().all(|it| it.ends[0] != Some(port)));
        planned.extend(ports.into_iter().map(on_named));
    }
    for PlannedRail { ends, path } in &planned {
        let name =
            ends.iter().flatten().next().map(|port| port.name.to_string()).unwrap_or_default();
        match path {
            Err(NoRailPath::Unready(Unready::Down)) => debug!("{name} is skipped: an end is down"),
            Err(NoRailPath::Unready(_)) => debug!("{name} is skipped: an end has no address"),
            Err(NoRailPath::NoPartner) => debug!("{name} is skipped: it has no partner"),
            Err(NoRailPath::Impossible(fault)) => debug!("{name} has no path: {fault}"),
            Ok(_) => {}
        }
    }
    // The report gives one reason for all rails. It can say how ports are joined only if all are alike.
    let mut paths: Vec<_> = planned.iter_mut().filter_map(|it| it.path.as_mut().ok()).collect();
    if paths.iter().any(|it| it.reason != paths[0].reason) {
        paths.iter_mut().for_each(|it| it.reason = reason(job, machines));
    }
    Ok(planned)
}

fn path(
    job: &Job,
    request: &PathRequest,
    machines: &MachinePair<'_>,
    choices: &[[&Port; 2]],
) -> Result<Path, NoRailPath> {
    let pair = pairs::best(request, machines, choices).map_err(NoRailPath::Impossible)?;
    let path = over_pair(request, machines, &pair).map_err(NoRailPath::Impossible)?;
    let why =
        if choices.len() == 1 { pair.connectivity_in_words() } else { "the ports share a subnet" };
    Ok(Path { reason: format!("{}; {why}", reason(job, machines)), ..path })
}

fn reason(job: &Job, machines: &MachinePair<'_>) -> String {
    match job.named_ports.is_empty() {
        true => format!("each rail in turn. {}", super::reason::what_rails_are(machines)),
        false => "each port in turn, as asked".to_owned(),
    }
}
