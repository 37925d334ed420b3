//! Prints a completion in every format, damages the text, and reads it back.

use model::codes::status;
use model::fault::Side;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::damage::any_damage;
use super::printers::{self, PrintedCompletion, SampleCompletion};
use super::{FORMATS, explain_all, explain_with, filtering};
use crate::LogReader;

fn any_sample() -> impl Strategy<Value = SampleCompletion> {
    let statuses = prop::sample::select(vec![1, 2, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16]);
    (statuses, 1..=255u32, 1..1u32 << 24, any::<bool>()).prop_map(
        |(status, vendor, qpn, is_send)| SampleCompletion {
            status,
            vendor,
            qpn,
            side: if is_send { Side::Send } else { Side::Recv },
        },
    )
}

fn check(
    sample: SampleCompletion,
    printed: &PrintedCompletion,
    log: &[u8],
    reader: LogReader<'_>,
) -> Result<(), TestCaseError> {
    let completions = explain_with(reader, &[log]).0.completions;
    let shown = String::from_utf8_lossy(&log[log.len().saturating_sub(1500)..]).replace('\0', "");
    prop_assert_eq!(completions.len(), 1, "{:?} in\n{}", completions, shown);
    let (found, shows) = (&completions[0], |field| printed.shows.contains(field));
    let wanted = (
        status::name(sample.status),
        shows('v').then_some(sample.vendor),
        shows('q').then_some(sample.qpn),
    );
    prop_assert_eq!((found.status.clone(), found.vendor_err, found.qpn), wanted, "in\n{}", shown);
    prop_assert!(!shows('s') || found.side == Some(sample.side), "{:?} in\n{}", found.side, shown);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_completion_reads_back_from_every_format_however_damaged(sample in any_sample(), damage in any_damage()) {
        for printed in printers::all(sample) {
            check(sample, &printed, &damage.apply(&printed.text), LogReader::new(&FORMATS))?;
        }
    }

    #[test]
    fn scraps_of_reports_never_panic(sample in any_sample(), cuts in prop::collection::vec((0..99usize, 0..300usize, 0..300usize, any::<u8>()), 0..12)) {
        let all = printers::all(sample);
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
    let sample = SampleCompletion { status: 10, vendor: 0x88, qpn: 0x1a2b, side: Side::Send };
    let healthy = "step 41: loss 2.3301, 1811 tokens/s, no error\n".repeat(20);
    for printed in printers::all(sample) {
        let log = format!("{healthy}{}\n", printed.text);
        check(sample, &printed, log.as_bytes(), filtering(&FORMATS)).unwrap();
    }
}
