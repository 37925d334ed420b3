//! The paths of a run that measures several ports in turn. No I/O.

use diagnose::rails::{WhyFewerRails, with_fewer_rails};
use model::machine::Port;
use model::{Fault, Job, Machine, Path, PathRequest, Role};

use super::matching::{RailEnds, rail_pairs};
use super::{MachinePair, over_pair, pairs, partners};

/// One rail or named port of the run.
pub struct Planned<'a> {
    pub ends: RailEnds<'a>,
    /// Absent where an end is not ready, or the other machine has nothing to pair it with.
    pub path: Option<Result<Path, Fault>>,
}

/// Empty if the job names no port and the machines have no rail in common.
pub fn plan<'a>(job: &Job, sites: MachinePair<'a>) -> Result<Vec<Planned<'a>>, Fault> {
    let (ours, theirs) = (sites.client.machine, sites.server.machine);
    let request = &sites.without_missing_cm(&job.path);
    for wanted in job.named_ports.iter().chain(&job.excluded_ports) {
        // A name with a slip in it would leave in the very port that was to be left out.
        let has = |machine: &Machine| machine.ports.iter().any(|it| wanted.matches(&it.name));
        let may_be_excluded = ours.unusable.contains_key(&wanted.device) || has(theirs);
        if !(has(ours) || (may_be_excluded && job.excluded_ports.contains(wanted))) {
            return Err(super::candidates::no_such_port(ours, wanted));
        }
    }
    let is_named = |port: &Port| job.named_ports.iter().any(|it| it.matches(&port.name));
    let is_excluded = |port: &&Port| job.excluded_ports.iter().any(|it| it.matches(&port.name));
    let mut rails = if job.starts_from_rails() { rail_pairs(ours, theirs) } else { Vec::new() };
    let had_rails = !rails.is_empty();
    rails.retain(|[here, there]| !here.or(*there).as_ref().is_some_and(is_excluded));
    rails.retain(|[here, _]| !here.is_some_and(is_named));
    if had_rails && rails.is_empty() && job.named_ports.is_empty() {
        return Err(Fault::NoDevice { reason: "--device leaves out every rail".into() });
    }
    let on_rail = |ends: RailEnds<'a>| match ends {
        [Some(here), Some(there)] => {
            let is_ready =
                ours.unready(here, Some(there)).or(theirs.unready(there, Some(here))).is_none();
            Planned { ends, path: is_ready.then(|| path(job, request, sites, &[[here, there]])) }
        }
        // Measuring toward another port would hide the loss.
        _ if matches!(with_fewer_rails([ours, theirs]), Some((_, WhyFewerRails::Lost))) => {
            Planned { ends, path: None }
        }
        // Where one machine has more rails, the other's serve twice.
        _ => {
            let role = if ends[0].is_some() { Role::Client } else { Role::Server };
            let shared = ends[role as usize].map(|port| partners::on_its_subnet(port, role, sites));
            let choices = shared.filter(|choices| !choices.is_empty());
            let path = choices.map(|choices| path(job, request, sites, &choices));
            let used: Vec<_> = path.iter().flatten().flat_map(|path| sites.ports(path)).collect();
            Planned { ends: [0, 1].map(|end| used.get(end).copied().or(ends[end])), path }
        }
    };
    let on_named = |port: &'a Port| {
        let mut request = request.clone();
        request.client.device = Some((&port.name).into());
        let path = super::best(&request, sites).and_then(|it| over_pair(&request, sites, &it));
        let chosen = path.as_ref().ok().and_then(|path| sites.ports(path).nth(1));
        let reason = |path| Path { reason: reason(job, sites), ..path };
        Planned { ends: [Some(port), chosen], path: Some(path.map(reason)) }
    };
    let mut planned: Vec<Planned<'a>> = rails.into_iter().map(on_rail).collect();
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
    // The report gives one reason, so it may tell how the ports are joined only if all are alike.
    let mut paths: Vec<_> =
        planned.iter_mut().filter_map(|it| it.path.as_mut()?.as_mut().ok()).collect();
    if paths.iter().any(|it| it.reason != paths[0].reason) {
        paths.iter_mut().for_each(|it| it.reason = reason(job, sites));
    }
    Ok(planned)
}

fn path(
    job: &Job,
    request: &PathRequest,
    sites: MachinePair<'_>,
    choices: &[[&Port; 2]],
) -> Result<Path, Fault> {
    let pair = pairs::best(request, sites, choices)?;
    let path = over_pair(request, sites, &pair)?;
    let why = if choices.len() == 1 { pair.grounds_in_words() } else { "the ports share a subnet" };
    Ok(Path { reason: format!("{}; {why}", reason(job, sites)), ..path })
}

fn reason(job: &Job, sites: MachinePair<'_>) -> String {
    match job.named_ports.is_empty() {
        true => format!("each rail in turn. {}", super::reason::what_rails_are(sites)),
        false => "each port in turn, as asked".to_owned(),
    }
}
