//! Measuring again the rails of a `check` that looked slow.

use diagnose::rails::{RetestedRail, SlowRails};
use measure::PeerLink;
use model::transfer::{BandwidthRow, Kind};
use model::{Path, Role, Test};

use super::rail::{Rail, Stage};
use super::record::Record;
use super::testing::Tester;

struct Measured {
    /// Among the record's rails.
    place: usize,
    /// Of its row among the record's bandwidths.
    row_place: usize,
    path: Path,
    name: String,
    /// Of the first run, and then of each retest.
    rows: Vec<BandwidthRow>,
}

impl Measured {
    fn retested(&self) -> RetestedRail<'_> {
        let bits_per_second = self.rows.iter().map(|row| row.bits_per_second).collect();
        RetestedRail { name: &self.name, bits_per_second }
    }
}

pub(super) fn slow_rails(tests: &[Test], tester: &Tester<'_>, record: &mut Record<'_>) {
    let is_bandwidth =
        |test: &&Test| matches!(test, Test::Transfer(plan) if plan.kind == Kind::Bandwidth);
    let Some(test) = tests.iter().find(is_bandwidth) else { return };
    let mut rails = measured(tester, record);
    let is_software =
        rails.iter().flat_map(|rail| tester.sites.ports(&rail.path)).any(|port| port.is_software());
    let first: Vec<f64> = rails.iter().map(|rail| rail.rows[0].bits_per_second).collect();
    let Some(slow) = SlowRails::among(&first, is_software) else { return };
    let round = slow.suspects.iter().chain([&slow.reference]);
    for &index in round.clone().cycle().take(round.count() * SlowRails::RETESTS) {
        let rail = &mut rails[index];
        record.current = rail.place;
        let (rows, parts) = (record.bandwidth.len(), record.profile.len());
        let ended = tester.run(test, &rail.path, record);
        record.profile.truncate(parts);
        let row = record.bandwidth.drain(rows..).next();
        if let Err(fault) = ended {
            record.fault(Role::Client, fault);
            if tester.link.stop_flags().check_connection().is_ok() {
                record.rail().stage = Stage::Failed;
            }
            break;
        }
        rail.rows.extend(row);
    }
    for &index in &slow.suspects {
        let finding = slow.judge(&rails[index].retested(), &rails[slow.reference].retested());
        let rail = &mut rails[index];
        record.rails[rail.place].retested = Some(finding);
        // The first run may have been disturbed, so the median run gives the rail's figure.
        rail.rows.sort_by(|a, b| a.bits_per_second.total_cmp(&b.bits_per_second));
        record.bandwidth[rail.row_place] = rail.rows[(rail.rows.len() - 1) / 2].clone();
    }
}

/// Only rails are compared: a port that was named beside them is expected to differ.
fn measured(tester: &Tester<'_>, record: &Record<'_>) -> Vec<Measured> {
    let done = record.rails.iter().enumerate().filter(|(_, rail)| rail.stage == Stage::Done);
    let of_rail = |(place, rail): (usize, &Rail)| {
        let path = rail.path.clone()?;
        let devices = (path.device(Role::Client), path.device(Role::Server));
        let row_place = record.bandwidth.iter().position(|row| {
            (&row.setting.device, &row.setting.peer_device) == (&devices.0, &devices.1)
        })?;
        let rows = vec![record.bandwidth[row_place].clone()];
        let is_rail = tester.sites.client.machine.is_rail(&path.client.rdma.as_ref()?.name);
        is_rail.then_some(Measured { place, row_place, name: devices.0?, rows, path })
    };
    done.filter_map(of_rail).collect()
}
