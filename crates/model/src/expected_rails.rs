//! What the user says that a machine's rails should be.

use crate::units;

/// `--expect-ports` and `--expect-rate`. A machine alone cannot show that all its rails are equally
/// slow, or that one is missing altogether.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ExpectedRails {
    /// The fewest rails that must be active.
    pub count: Option<u32>,
    /// The lowest rate that each rail's link may have.
    pub bits_per_second: Option<u64>,
}

/// Reads a link's rate. A bare `400` is refused, because every link would pass 400 bits a second.
pub fn parse_link_rate(text: &str) -> Result<u64, String> {
    match units::parse_bit_rate(text)? {
        ..100_000_000 => Err(format!("no link is as slow as '{text}'; write it like 400Gb/s")),
        rate => Ok(rate),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_every_link_would_pass_is_refused() {
        assert_eq!(parse_link_rate("400G"), Ok(400_000_000_000));
        assert_eq!(parse_link_rate("2.5Gb/s"), Ok(2_500_000_000));
        for text in ["400", "0", "400k", "90%"] {
            assert!(parse_link_rate(text).is_err(), "{text}");
        }
    }
}
