//! Measuring again the rails of a `check` that looked slow.

use diagnose::rails::{Retested, SlowRails};
use model::machine::is_software_driver;
use model::transfer::Kind;
use model::{Path, Role, Test};

use super::rail::Stage;
use super::record::Record;
use super::testing::Tester;

struct Measured {
    /// Among the record's rails.
    place: usize,
    path: Path,
    name: String,
    /// In the first run, and then in each retest.
    bits_per_second: Vec<f64>,
}

pub(super) fn slow_rails(tests: &[Test], tester: &Tester<'_>, record: &mut Record<'_>) {
    let is_bandwidth =
        |test: &&Test| matches!(test, Test::Transfer(plan) if plan.kind == Kind::Bandwidth);
    let Some(test) = tests.iter().find(is_bandwidth) else { return };
    let mut rails = measured(tester, record);
    let is_software = rails
        .iter()
        .flat_map(|rail| tester.sites.ports(&rail.path))
        .any(|port| is_software_driver(port.driver.as_deref()));
    let first: Vec<f64> = rails.iter().map(|rail| rail.bits_per_second[0]).collect();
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
            if tester.link.watch().check_connection().is_ok() {
                record.rail().stage = Stage::Failed;
            }
            break;
        }
        rail.bits_per_second.extend(row.map(|row| row.bits_per_second));
    }
    let retested = |index: usize| Retested {
        name: &rails[index].name,
        bits_per_second: &rails[index].bits_per_second,
    };
    for &index in &slow.suspects {
        let finding = slow.judge(&retested(index), &retested(slow.reference));
        record.rails[rails[index].place].retested = Some(finding);
    }
}

/// Only rails are compared: a port that was named beside them is expected to differ.
fn measured(tester: &Tester<'_>, record: &Record<'_>) -> Vec<Measured> {
    let done = record.rails.iter().enumerate().filter(|(_, rail)| rail.stage == Stage::Done);
    let of_rail = |(place, rail): (usize, &super::rail::Rail)| {
        let path = rail.path.clone()?;
        let devices = (path.device(Role::Client), path.device(Role::Server));
        let mut rows = record.bandwidth.iter();
        let row = rows.find(|row| {
            (&row.setting.device, &row.setting.peer_device) == (&devices.0, &devices.1)
        })?;
        let is_rail = tester
            .sites
            .client
            .machine
            .is_rail(rail.ports[0].as_ref().unwrap_or(&path.client.rdma.as_ref()?.name));
        is_rail.then_some(Measured {
            place,
            name: devices.0?,
            bits_per_second: vec![row.bits_per_second],
            path,
        })
    };
    done.filter_map(of_rail).collect()
}
