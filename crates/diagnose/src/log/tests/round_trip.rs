use model::codes::status;
use model::fault::Side;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::damage::any_damage;
use super::printers::{self, Printed, Truth};
use super::{explain_all, filler};

fn any_truth() -> impl Strategy<Value = Truth> {
    let statuses = prop::sample::select(vec![1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16]);
    (statuses, 1..=255u32, 1..1u32 << 24, any::<bool>()).prop_map(
        |(status, vendor, qpn, is_send)| Truth {
            status,
            vendor,
            qpn,
            side: if is_send { Side::Send } else { Side::Recv },
        },
    )
}

fn check(truth: Truth, printed: &Printed, log: &[u8]) -> Result<(), TestCaseError> {
    let completions = explain_all(&[log]).0.completions;
    let shown = String::from_utf8_lossy(&log[log.len().saturating_sub(1500)..]).replace('\0', "");
    prop_assert_eq!(completions.len(), 1, "{:?} in\n{}", completions, shown);
    let (found, tells) = (&completions[0], |field| printed.tells.contains(field));
    let wanted = (
        status::name(truth.status),
        tells('v').then_some(truth.vendor),
        tells('q').then_some(truth.qpn),
    );
    prop_assert_eq!((found.status.clone(), found.vendor_err, found.qpn), wanted, "in\n{}", shown);
    prop_assert!(!tells('s') || found.side == Some(truth.side), "{:?} in\n{}", found.side, shown);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_completion_reads_back_from_every_format_however_damaged(truth in any_truth(), damage in any_damage()) {
        for printed in printers::all(truth) {
            check(truth, &printed, &damage.apply(&printed.text))?;
        }
    }

    #[test]
    fn scraps_of_reports_never_panic(truth in any_truth(), cuts in prop::collection::vec((0..99usize, 0..300usize, 0..300usize, any::<u8>()), 0..12)) {
        let all = printers::all(truth);
        let scrap = |&(which, from, length, glue): &(usize, usize, usize, u8)| {
            all[which % all.len()].text.bytes().skip(from).take(length).chain([glue])
        };
        let log: Vec<u8> = cuts.iter().flat_map(scrap).collect();
        prop_assert!(explain_all(&[&log]).0.files[0].lines <= log.len() as u64);
    }

    #[test]
    fn random_hex_is_no_completion(words in prop::collection::vec(prop_oneof![Just(0u32), any::<u32>()], 64)) {
        let rows = words.chunks(4).map(|row| format!("{:08x} {:08x} {:08x} {:08x}\n", row[0], row[1], row[2], row[3]));
        prop_assert_eq!(explain_all(&[rows.collect::<String>().as_bytes()]).1, []);
    }
}

#[test]
fn every_format_is_found_deep_in_a_long_log() {
    let (truth, filler) =
        (Truth { status: 10, vendor: 0x88, qpn: 0x1a2b, side: Side::Send }, filler());
    for printed in printers::all(truth) {
        check(truth, &printed, format!("{filler}{}\n", printed.text).as_bytes()).unwrap();
    }
}
