//! Sizes, times and rates, as people type and read them.

use std::time::Duration;

/// Splits `1.5ms` into its number and its unit.
fn number_and_unit(text: &str) -> Option<(&str, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    number.parse::<f64>().is_ok().then_some((number, unit.trim_start()))
}

/// `number` times `scale`, exactly, if that is a whole number that fits.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let product = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(scale.into())?;
    product.is_multiple_of(divisor).then(|| (product / divisor).try_into().ok())?
}

/// Reads a number of bytes, such as `4096`, `64KiB` or `1M`. K, M, G and T are powers of 1024
/// however they are spelled.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let hint = || format!("'{text}' is not a size; write it like 4096, 64KiB or 1M");
    let (number, unit) = number_and_unit(text).ok_or_else(hint)?;
    let shift = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return Err(hint()),
    };
    scaled(number, 1 << shift)
        .ok_or_else(|| format!("'{text}' is too large, or not a whole number of bytes"))
}

/// Reads one size, a list `8,4096`, a doubling range `2..8MiB`, or a list of those. A range from 0
/// goes on with 1, and a range includes its end even if doubling would miss it.
pub fn parse_sizes(text: &str) -> Result<Vec<u64>, String> {
    let mut sizes = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once("..").unwrap_or((item, item));
        let (first, last) = (parse_size(first)?, parse_size(last)?);
        if first > last {
            return Err(format!("the range '{item}' runs backwards"));
        }
        let doubled = |&size: &u64| (size < last).then(|| size.saturating_mul(2).clamp(1, last));
        sizes.extend(std::iter::successors(Some(first), doubled));
    }
    Ok(sizes)
}

/// Reads bits a second, such as `500M`, `10Gbit` or `2.5Gb/s`. As in all link rates, the prefixes
/// are powers of 1000.
pub fn parse_bit_rate(text: &str) -> Result<u64, String> {
    let hint = || format!("'{text}' is not a rate in bits a second; write it like 500M or 10Gb/s");
    let (number, unit) = number_and_unit(text).ok_or_else(hint)?;
    let endings = ["bit/s", "b/s", "bps", "bit", "b", ""];
    let prefix = endings.iter().find_map(|ending| unit.strip_suffix(ending)).unwrap_or(unit);
    let power =
        ["", "k", "m", "g", "t"].iter().position(|known| known.eq_ignore_ascii_case(prefix));
    scaled(number, 1000u64.pow(power.ok_or_else(hint)? as u32)).ok_or_else(hint)
}

/// Reads a list of CPUs as the kernel writes it: `3`, `0,2` or `8-15`.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>, String> {
    /// The most that an affinity mask holds.
    const CPUS: usize = 1024;
    parse_cpus_below(text, CPUS)
}

/// Like [`parse_cpus`], for a list whose numbers must be below `most`.
pub fn parse_cpus_below(text: &str, most: usize) -> Result<Vec<usize>, String> {
    let hint = || format!("'{text}' is not a list of CPUs below {most}; write it like 3 or 0,8-15");
    let mut cpus = Vec::new();
    for item in text.trim().split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = first.parse::<usize>().ok().zip(last.parse::<usize>().ok());
        let fits = |&(first, last): &(usize, usize)| first <= last && last.max(cpus.len()) < most;
        let (first, last) = range.filter(fits).ok_or_else(hint)?;
        cpus.extend(first..=last);
    }
    Ok(cpus)
}

/// Reads a time such as `500ms`, `10s` or `2m`. A number without a unit is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let hint = || format!("'{text}' is not a time; write it like 500ms, 10s or 2m");
    let (number, unit) = number_and_unit(text).ok_or_else(hint)?;
    let scale = match unit {
        "ns" => 1,
        "us" | "µs" => 1_000,
        "ms" => 1_000_000,
        "" | "s" | "sec" => 1_000_000_000,
        "m" | "min" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return Err(hint()),
    };
    scaled(number, scale)
        .map(Duration::from_nanos)
        .ok_or_else(|| format!("'{text}' is too long, or finer than a nanosecond"))
}

/// The time in nanoseconds, or `u64::MAX` if it is longer than that.
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// A number with commas between the thousands: `12,345`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Three significant digits, in the first of `units` that keeps the number under 1000.
fn three_digits(mut value: f64, units: &[&str]) -> String {
    let mut index = 0;
    while value >= 999.5 && index + 1 < units.len() {
        value /= 1000.0;
        index += 1;
    }
    let decimals = match value {
        _ if index == 0 && value.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", units[index])
}

/// A measured time, to three digits: `1.23 us`.
pub fn time(ns: u64) -> String {
    three_digits(ns as f64, &["ns", "us", "ms", "s"])
}

/// A time that was set and not measured: `10 s`, not `10.0 s`.
pub fn round_time(ns: u64) -> String {
    trimmed(&time(ns))
}

/// How long something has lasted or will last, to its largest unit: `45 s`, `10 min`, `2.5 h`.
pub fn rough_time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..89.5 => format!("{seconds:.0} s"),
        seconds @ ..5370.0 => format!("{:.0} min", seconds / 60.0),
        seconds => trimmed(&format!("{:.1} h", seconds / 3600.0)),
    }
}

/// A measured rate, to three digits: `97.5 Gb/s`.
pub fn bit_rate(bits_per_second: f64) -> String {
    three_digits(bits_per_second, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
}

/// A port's nominal rate: `2.5 Gb/s`, `25 Gb/s`.
pub fn link_rate(bits_per_second: u64) -> String {
    trimmed(&bit_rate(bits_per_second as f64))
}

/// A share that was set and not measured: `7%`, not `7.000000000000001%`.
pub fn round_percent(share: f64) -> String {
    format!("{}%", (share * 1e8).round() / 1e6)
}

/// Drops the zeros that end the fraction of a number with a unit.
fn trimmed(text: &str) -> String {
    match text.split_once(' ') {
        Some((number, unit)) if number.contains('.') => {
            format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
        }
        _ => text.to_owned(),
    }
}

/// Events a second, without the unit: `3.25`, `1,234`.
pub fn rate(per_second: f64) -> String {
    match per_second {
        ..9.995 => format!("{per_second:.2}"),
        ..99.95 => format!("{per_second:.1}"),
        _ => grouped(per_second.round() as u64),
    }
}

/// An exact size, in the largest unit that divides it: `64 KiB`, `4097 B`.
pub fn size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// A size rounded to about three digits: `1.5 MiB`. [`size`] is exact.
pub fn rough_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let value = bytes as f64 / f64::from(1u32 << (power * 5)).powi(2);
    let digits = format!("{value:.0$}", if value < 10.0 { 2 } else { 1 });
    let digits = digits.trim_end_matches('0').trim_end_matches('.');
    format!("{digits} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("0", 0), ("64KiB", 65536), ("1M", 1 << 20), ("1.5 kb", 1536)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "-1", "1.5", "4x", "1e3", ".", "1.2.3", "99999999999T"] {
            assert!(parse_size(text).unwrap_err().contains(&format!("'{text}'")));
        }
    }

    #[test]
    fn lists_ranges_rates_and_cpus() {
        assert_eq!(parse_sizes("8,4K"), Ok(vec![8, 4096]));
        assert_eq!(parse_sizes("0..5,3..3"), Ok(vec![0, 1, 2, 4, 5, 3]));
        assert_eq!(parse_sizes("2..8MiB").unwrap().len(), 23);
        for text in ["", "8,", "8..4", "..8", "1..2..4"] {
            assert!(parse_sizes(text).is_err(), "{text}");
        }
        assert_eq!(
            ["500M", "2.5Gb/s", "64kbit", "9"].map(|text| parse_bit_rate(text).unwrap()),
            [500_000_000, 2_500_000_000, 64_000, 9]
        );
        assert!(parse_bit_rate("10MB/s").is_err(), "bytes are not bits");
        assert_eq!(parse_cpus("0,8-10\n"), Ok(vec![0, 8, 9, 10]));
        assert!(parse_cpus("3-1").is_err() && parse_cpus("0-99999999999").is_err());
    }

    #[test]
    fn durations() {
        for (text, ms) in [("10", 10_000), ("0.3s", 300), ("250ms", 250), ("2m", 120_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        assert!(parse_duration("-1s").is_err());
        assert!(parse_duration("99999999999h").is_err());
    }

    #[test]
    fn figures_keep_three_digits() {
        let shown = [7, 999, 1_234, 99_960, 999_600, 4_000_000_000_000].map(time);
        assert_eq!(shown, ["7 ns", "999 ns", "1.23 us", "100 us", "1.00 ms", "4000 s"]);
        assert_eq!(round_time(10_000_000_000), "10 s");
        assert_eq!(link_rate(2_500_000_000), "2.5 Gb/s");
        assert_eq!(link_rate(100_000_000_000), "100 Gb/s");
        assert_eq!(rate(1_002_003.4), "1,002,003");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_printed_size_reads_back(number in 0..1u64 << 23, shift in 0..41u32) {
            prop_assert_eq!(parse_size(&size(number << shift)), Ok(number << shift));
        }

        #[test]
        fn a_range_rises_from_its_start_to_its_end(first: u64, last: u64, shift in 0..64u32) {
            let (first, last) = (first.min(last) >> shift, last.max(first));
            let sizes = parse_sizes(&format!("{first}..{last}")).unwrap();
            prop_assert_eq!((sizes[0], sizes[sizes.len() - 1]), (first, last));
            prop_assert!(sizes.is_sorted_by(|a, b| a < b) && sizes.len() <= 66);
        }

        #[test]
        fn any_text_is_read_or_named(text in "[0-9.]{0,45}\\PC{0,3}") {
            for error in [parse_size(&text).err(), parse_duration(&text).err(), parse_bit_rate(&text).err(), parse_cpus(&text).err()].iter().flatten() {
                prop_assert!(error.contains(&text));
            }
        }
    }
}
