//! A rail whose measured bandwidth is far below that of the other rails.

use itertools::Itertools;
use model::units::bit_rate;
use model::{Cause, Confidence, Finding};

/// A rail is slow if others are this many times faster. Sound adapters differ by a few percent,
/// and a link that has lost half of its lanes differs by a factor of 2.
const FACTOR: f64 = 1.5;
/// A software device needs a wider margin, as its figure depends on what else the CPUs are doing.
const SOFTWARE_FACTOR: f64 = 2.5;

/// The rails that looked slow in the first run. Each rail is an index into the measured figures.
#[derive(Debug, PartialEq)]
pub struct SlowRails {
    /// The rails to measure again.
    pub suspects: Vec<usize>,
    /// A sound rail, which is measured again too, for comparison.
    pub reference: usize,
    factor: f64,
}

/// A rail's bandwidth in the first run and in each retest.
pub struct RetestedRail<'a> {
    /// What findings call the rail.
    pub name: &'a str,
    /// One figure for each run, the first run first.
    pub bits_per_second: Vec<f64>,
}

impl SlowRails {
    /// How often each suspect is measured again, in turn with the reference.
    pub const RETESTS: usize = 2;

    /// Takes each rail's bandwidth. Returns `None` if no rail is far below the others.
    pub fn among(bits_per_second: &[f64], is_software: bool) -> Option<Self> {
        let mut ranked: Vec<usize> = (0..bits_per_second.len()).collect();
        ranked.sort_by(|&a, &b| bits_per_second[b].total_cmp(&bits_per_second[a]));
        // We take the median of the faster half, which is sound even if half of the rails are slow.
        let reference = *ranked.get(ranked.len() / 4)?;
        let factor = if is_software { SOFTWARE_FACTOR } else { FACTOR };
        let is_slow = |&rail: &usize| bits_per_second[rail] * factor < bits_per_second[reference];
        let suspects: Vec<usize> = (0..ranked.len()).filter(is_slow).collect();
        (!suspects.is_empty()).then_some(Self { suspects, reference, factor })
    }

    /// Gives an error if even the suspect's best figure is far below the reference's worst one.
    /// Otherwise, or if the retests did not finish, it gives only a note.
    pub fn judge(&self, suspect: &RetestedRail<'_>, reference: &RetestedRail<'_>) -> Finding {
        let best = suspect.bits_per_second.iter().copied().fold(0.0, f64::max);
        let worst = reference.bits_per_second.iter().copied().fold(f64::INFINITY, f64::min);
        let is_retested =
            [suspect, reference].iter().all(|it| it.bits_per_second.len() > Self::RETESTS);
        let finding = if is_retested && best * self.factor < worst {
            let (best, other, worst) = (bit_rate(best), reference.name, bit_rate(worst));
            let summary = format!("It moves {best} at best, where {other} moves {worst}");
            Finding::new("rail.slow", Cause::BELOW_LINE_RATE, summary)
                .confidence(Confidence::Likely)
                .next_command("Look at its link, PCIe and error counters, on both machines", "rdmalens doctor")
                .next("If they are sound, look at its cable and switch port, and for another job that uses it.")
        } else {
            let summary =
                "It looked slow, and retests did not confirm that. Its figure is the median run's";
            Finding::info("rail.slow-unconfirmed", Cause::UNCONFIRMED, summary)
        };
        let line = |rail: &RetestedRail<'_>| {
            let figures = rail.bits_per_second.iter().map(|&it| bit_rate(it)).join(", ");
            format!("{}: {figures}", rail.name)
        };
        finding.evidence(line(suspect)).evidence(line(reference))
    }
}

#[cfg(test)]
mod tests {
    use model::Severity;

    use super::*;

    #[test]
    fn suspects_are_far_below_the_better_half() {
        let suspects = |rates: &[f64]| SlowRails::among(rates, false).map(|it| it.suspects);
        assert_eq!(suspects(&[390.0, 370.0, 300.0, 392.0]), None);
        assert_eq!(suspects(&[390.0, 195.0]), Some(vec![1]));
        assert_eq!(suspects(&[195.0, 390.0, 98.0, 391.0]), Some(vec![0, 2]));
        assert_eq!(suspects(&[390.0]), None);
        assert_eq!(suspects(&[]), None);
        assert_eq!(SlowRails::among(&[390.0, 195.0], true), None);
    }

    #[test]
    fn one_good_try_or_one_bad_reference_clears_a_suspect() {
        let rails = SlowRails::among(&[390.0, 195.0], false).unwrap();
        let severity = |suspect: &[f64], reference: &[f64]| {
            let [suspect, reference] = [suspect, reference]
                .map(|it| RetestedRail { name: "a", bits_per_second: it.into() });
            rails.judge(&suspect, &reference).severity
        };
        assert_eq!(severity(&[195.0; 3], &[390.0; 3]), Severity::Error);
        assert_eq!(severity(&[195.0, 380.0, 195.0], &[390.0; 3]), Severity::Info);
        assert_eq!(severity(&[195.0; 3], &[390.0, 200.0, 390.0]), Severity::Info);
        assert_eq!(severity(&[195.0], &[390.0]), Severity::Info);
    }
}
