//! The limits that a user can put on a measurement, so that a run which misses one exits with 1.

use crate::units;

/// The limits that the user gave. The default value has none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Gates {
    /// `--max-latency`: the longest median round trip.
    pub max_latency_ns: Option<u64>,
    /// `--max-p99`: the longest 99th percentile of the round trips.
    pub max_p99_ns: Option<u64>,
    /// `--min-bandwidth`: the least rate at which data must arrive.
    pub min_bandwidth: Option<Floor>,
    /// `--min-message-rate`, in messages a second.
    pub min_message_rate: Option<f64>,
    /// `--max-connect-time`: the longest median set-up of one connection.
    pub max_connect_ns: Option<u64>,
    /// `--min-connect-rate`, in connections a second.
    pub min_connect_rate: Option<f64>,
}

/// The least bandwidth that is acceptable.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Floor {
    /// A fixed rate, such as `90Gb/s`.
    BitsPerSecond(u64),
    /// A share of the slower port's rate, from 0 to 1.
    Share(f64),
}

impl Floor {
    /// Reads `90Gb/s` or `90%`. A bare number is refused, because any link would pass a limit of 90
    /// bits a second.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().parse::<f64>().is_ok() {
            return Err(
                "give it a unit, like 90Gb/s, or write a share of the port's rate, like 90%".into(),
            );
        }
        if !text.trim().ends_with('%') {
            return units::parse_bit_rate(text).map(Self::BitsPerSecond);
        }
        match parse_percent(text)? {
            share @ ..=1.0 => Ok(Self::Share(share)),
            _ => Err("no link carries over 100% of its rate".into()),
        }
    }
}

/// Reads a time such as `5us`, in nanoseconds. A bare number is refused, because any link would
/// pass a limit of 5 seconds.
pub fn parse_time(text: &str) -> Result<u64, String> {
    match text.trim().parse::<f64>() {
        Ok(_) => Err("give it a unit, like 5us or 2ms".into()),
        Err(_) => units::parse_duration(text).map(units::nanos),
    }
}

/// Reads both `10%` and `10` as 0.1.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let digits = text.trim().strip_suffix('%').unwrap_or(text.trim());
    positive(digits).map(|it| it / 100.0).ok_or_else(|| "write a percentage like 10%".into())
}

/// Reads a number of events a second, such as `5000`, `2.5M` or `10k/s`.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    let text = text.trim().strip_suffix("/s").unwrap_or(text.trim());
    let scaled = |(letters, scale): ([char; 2], f64)| Some((text.strip_suffix(letters)?, scale));
    let prefixes = [(['k', 'K'], 1e3), (['m', 'M'], 1e6), (['g', 'G'], 1e9)];
    let (digits, scale) = prefixes.into_iter().find_map(scaled).unwrap_or((text, 1.0));
    let rate = positive(digits).map(|it| it * scale).filter(|it| it.is_finite());
    rate.ok_or_else(|| "write a rate like 5000 or 2.5M".into())
}

fn positive(digits: &str) -> Option<f64> {
    digits.trim().parse().ok().filter(|it: &f64| it.is_finite() && it.is_sign_positive())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn limits_are_read_as_people_write_them() {
        assert_eq!(Floor::parse("90%"), Ok(Floor::Share(0.9)));
        assert_eq!(Floor::parse("2.5Gb/s"), Ok(Floor::BitsPerSecond(2_500_000_000)));
        assert_eq!(parse_time("1.5us"), Ok(1500));
        assert_eq!(parse_rate("2.5M/s"), Ok(2.5e6));
        assert_eq!(parse_percent("10"), Ok(0.1));
    }

    #[test]
    fn a_limit_that_could_never_fail_or_pass_is_refused() {
        for text in ["90", "101%", "-5%", "nan%", "inf%", "%", ""] {
            assert!(Floor::parse(text).is_err(), "{text}");
        }
        assert!(parse_time("5").is_err() && parse_rate("NaN").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_accepted_is_a_number(text in "[-0-9.eE%kMG/sinfaµ ]{0,8}") {
            for value in [parse_percent(&text), parse_rate(&text)].into_iter().flatten() {
                prop_assert!(value.is_finite() && value >= 0.0);
            }
            if let Ok(Floor::Share(share)) = Floor::parse(&text) {
                prop_assert!((0.0..=1.0).contains(&share));
            }
        }
    }
}
