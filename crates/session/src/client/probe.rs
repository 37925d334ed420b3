//! One round of the probes of `watch --peers`: a few small round trips on each rail.

use measure::{PeerLink, Progress};
use model::machine::LinkKind;
use model::monitor::probe::{ProbeCounts, ProbeRound, RailProbe};
use model::run_record::RunRecord;
use model::transfer::{Kind, Op, TransferPlan};
use model::{Fault, Interrupt, Job, Machine, Path, QpType, Role, Via};

use super::measuring::Tester;
use super::{Client, record_run};
use crate::path::{self, NoRailPath};

const PROBES: u64 = 20;
/// Each lost probe takes a second. This ends the wait on a rail that loses them all.
const MOST_NS: u64 = 3_000_000_000;

/// Probes the server on `host`, on the port and over the rails that `job` names. Returns `None` if
/// that server is on this machine, so that every node can be given the same list of peers.
pub fn probe(host: &str, job: &Job, interrupt: &Interrupt) -> Option<ProbeRound> {
    let (progress, mut round, mut is_here) = (Progress::default(), ProbeRound::default(), false);
    let client = Client { required_key: None, interrupt, progress: &progress };
    let mut record = record_run(job, inventory::read_machine().as_ref(), |machine, record| {
        let server = client.connect(host, None, record)?;
        let tester = server.tester(machine, &progress);
        is_here = tester.machines.same_machine();
        if is_here { Ok(()) } else { on_each_rail(job, machine, &tester, &mut round) }
    });
    round.faults = std::mem::take(&mut record.rail().faults);
    (!is_here).then_some(round)
}

fn on_each_rail(
    job: &Job,
    ours: &Machine,
    tester: &Tester<'_>,
    round: &mut ProbeRound,
) -> Result<(), Fault> {
    // Our own links are judged elsewhere, and must not be held against the peer.
    if !ours.ports.is_empty() && ours.no_rdma_because().is_some() {
        return Ok(());
    }
    if let Some(reason) = tester.machines.no_rdma_because() {
        return Err(Fault::NoDevice { reason });
    }
    // rdma_cm's own messages could be lost too, and it waits seconds for each. iWARP has no other way.
    let mut job = job.clone();
    job.path.via = ours.rails().iter().all(|it| it.kind != LinkKind::Iwarp).then_some(Via::Verbs);
    let planned = path::plan(&job, &tester.machines)?;
    if planned.is_empty() {
        let reason = "the two nodes have no rail in common".into();
        return Err(Fault::NoPath { reason, ports: Vec::new() });
    }
    for rail in planned {
        let [here, there] = rail.ends;
        let Some(here) = here.filter(|&it| ours.unready(it, there).is_none()) else { continue };
        let outcome = match rail.path {
            Err(NoRailPath::Unready(why)) => RailProbe::PeerUnready(why.in_words()),
            Err(NoRailPath::NoPartner) => RailProbe::PeerUnready("is missing"),
            Err(NoRailPath::Impossible(fault)) => on_rail(&job, Err(fault), tester),
            Ok(path) => on_rail(&job, Ok(path), tester),
        };
        // A server that was lost says nothing of the rail.
        tester.link.stop_flags().check_connection()?;
        round.rails.push((here.name.clone(), outcome));
    }
    Ok(())
}

fn on_rail(job: &Job, path: Result<Path, Fault>, tester: &Tester<'_>) -> RailProbe {
    let mut record = RunRecord::new(job, job.host.as_deref());
    match path.and_then(|path| tester.round_trips(&plan(&path), &path, &mut record)) {
        Ok(Some(flow)) => RailProbe::Sent(ProbeCounts {
            sent: flow.messages + flow.unanswered,
            lost: flow.unanswered,
            median_ns: flow.round_trip_ns.map(|it| it.p50),
        }),
        ended => {
            record.fault(Role::Client, ended.err().unwrap_or(Fault::Stopped));
            RailProbe::Failed(std::mem::take(&mut record.rail().faults))
        }
    }
}

/// Datagrams, because a reliable connection would hide a loss by sending again. Both ends sleep
/// while they wait, so that no CPU is taken from a job.
fn plan(path: &Path) -> TransferPlan {
    let qp_type = if path.via == Via::Verbs { QpType::Ud } else { QpType::Rc };
    let plan = TransferPlan {
        qp_type,
        op: Some(Op::Send),
        sizes: vec![8],
        count: Some(PROBES),
        time_ns: Some(MOST_NS),
        warmup_ns: Some(0),
        // Not every EFA's completion queues give events.
        wait: path.srd.is_none(),
        is_probe: true,
        ..TransferPlan::new(Kind::Latency)
    };
    plan.settled(path)
}
