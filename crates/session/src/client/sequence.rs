//! Running a job's tests: on one path, or on each rail in turn.

use measure::PeerLink;
use model::check::Subject;
use model::{Fault, Job, Path, PathRequest, Role, Test, Via};

use super::rail::{Rail, Stage};
use super::record::Record;
use super::testing::Tester;
use super::{doctor, parts, retest};
use crate::path::{self, Planned};

/// With more rails than this, `check` halves its tests' time, to stay short.
const FEW_RAILS: usize = 3;

pub(super) fn run(job: &Job, tester: &Tester<'_>, record: &mut Record<'_>) -> Result<(), Fault> {
    let sites = tester.sites;
    let ended = match sites.no_rdma_because() {
        Some(reason) if job.lists_ports() => Err(Fault::NoDevice { reason }),
        None if job.lists_ports() || job.starts_from_rails() => match path::plan(job, sites) {
            Ok(planned) if planned.is_empty() => on_one_path(job, tester, record),
            Ok(planned) => on_each(job, planned, tester, record),
            Err(fault) => Err(fault),
        },
        _ => on_one_path(job, tester, record),
    };
    if !job.is_check() || job.path.via.is_some_and(|via| !via.is_rdma()) {
        return ended;
    }
    ended.unwrap_or_else(|fault| record.fault(Role::Client, fault));
    beside_tcp(job, tester, record)
}

fn on_one_path(job: &Job, tester: &Tester<'_>, record: &mut Record<'_>) -> Result<(), Fault> {
    let (sites, request) = (tester.sites, &job.path);
    let path = path::choose(request, sites)?;
    let is_named = request.client.device.is_some() || request.server.device.is_some();
    record.is_off_the_rails = path.via.is_rdma() && !is_named && !sites.have_a_rail_in_common();
    if let (Some(reason), None) = (sites.no_rdma_because(), request.via) {
        let has_adapter = Role::ALL.iter().any(|&role| sites.machine(role).has_adapter());
        job.tests
            .iter()
            .try_for_each(|test| test.validate(Some(path.via)))
            .map_err(|refusal| Fault::NoDevice { reason: format!("{refusal}, and {reason}") })?;
        record.tcp_fallback = true;
        record.notes.push(diagnose::tcp_fallback(&reason, has_adapter));
    }
    on_path(job, &job.tests, path, tester, record)
}

fn on_each(
    job: &Job,
    planned: Vec<Planned<'_>>,
    tester: &Tester<'_>,
    record: &mut Record<'_>,
) -> Result<(), Fault> {
    let rail = |it: &Planned<'_>| Rail {
        ports: it.ends.map(|port| Some(port?.name.clone())),
        stage: if it.path.is_some() { Stage::Unfinished } else { Stage::NoPath },
        ..Rail::default()
    };
    let count = planned.iter().filter(|it| it.path.is_some()).count();
    if count == 0 {
        path::choose(&job.path, tester.sites)?;
        // Each rail's finding may be only a warning, and a run that measured nothing has failed.
        let reason = "none of the rails to be measured is ready at both ends".into();
        record.notes.push(diagnose::explain_fault(Role::Client, Fault::NoDevice { reason }));
    }
    record.rails = planned.iter().map(rail).collect();
    let mut tests = job.tests.clone();
    for test in tests.iter_mut().filter(|_| job.is_check() && count > FEW_RAILS) {
        if let Test::Transfer(plan) = test {
            plan.time_ns = plan.time_ns.map(|ns| ns / 2);
        }
    }
    for (place, planned) in planned.into_iter().enumerate() {
        let Some(path) = planned.path else { continue };
        record.current = place;
        let ended = path.and_then(|path| on_path(job, &tests, path, tester, record));
        if let Err(fault) = ended {
            record.fault(Role::Client, fault);
            record.rail().stage = Stage::Failed;
        }
        // One bad rail does not keep the others from being measured, but a lost server does.
        if let Err(fault) = tester.link.stop_flags().check_connection() {
            if record.rail().stage == Stage::Done {
                record.fault(Role::Client, fault);
            } else {
                record.rail().stage = Stage::Unfinished;
            }
            record.partial = true;
            return Ok(());
        }
    }
    if job.is_check() {
        retest::slow_rails(&tests, tester, record);
    }
    Ok(())
}

/// Runs the tests on the rail in use. Only `check` goes on past a failure, and then returns no error.
pub(super) fn on_path(
    job: &Job,
    tests: &[Test],
    path: Path,
    tester: &Tester<'_>,
    record: &mut Record<'_>,
) -> Result<(), Fault> {
    tests.iter().try_for_each(|test| test.validate(Some(path.via))).map_err(Fault::unsupported)?;
    record.rail().path = Some(path.clone());
    let mut works = true;
    if job.is_doctor() {
        doctor::try_path(tester, &path, record)?;
    } else if job.is_check() {
        for test in tests {
            works &= tester.run_part(parts::subject(test), test, &path, record);
            // On a dead path each test waits out the timeout, and the other rails are waiting.
            if !works && record.rails.len() > 1 {
                break;
            }
        }
    } else {
        tests.iter().try_for_each(|test| tester.run(test, &path, record))?;
    }
    record.rail().stage = if works { Stage::Done } else { Stage::Failed };
    Ok(())
}

/// `check`'s latency and bandwidth once more, over TCP: on the first rail that worked, or else the
/// first that was tried. That TCP works where there is no RDMA path at all is worth knowing too.
fn beside_tcp(job: &Job, tester: &Tester<'_>, record: &mut Record<'_>) -> Result<(), Fault> {
    let tried = record.rails.iter().enumerate().filter(|(_, rail)| rail.path.is_some());
    let tcp = match tried.min_by_key(|(_, rail)| rail.stage != Stage::Done) {
        Some((place, Rail { path: Some(path), .. })) => {
            record.current = place;
            path.over_tcp().filter(|_| path.via.is_rdma())
        }
        _ => {
            let request = PathRequest { via: Some(Via::Tcp), ..PathRequest::default() };
            Some(path::choose(&request, tester.sites)?)
        }
    };
    if let Some(tcp) = tcp {
        // The first failure would only be repeated.
        let mut transfers = job.tests.iter().filter(|test| matches!(test, Test::Transfer(_)));
        transfers.all(|test| tester.run_part(Subject::Tcp, test, &tcp, record));
    }
    Ok(())
}
