//! A name in which `*` stands for any text.

/// A pattern that is split at its stars in advance. Each new frame is compared with every pattern
/// of the map while the profiled program runs, so matching must be quick.
#[derive(Clone)]
pub(super) struct Wildcard {
    start: String,
    middle: Vec<String>,
    /// `None` where there is no `*`.
    end: Option<String>,
}

impl Wildcard {
    pub fn new(text: &str) -> Self {
        let mut pieces = text.split('*').map(str::to_owned);
        let (start, end) = (pieces.next().unwrap_or_default(), pieces.next_back());
        Self { start, middle: pieces.collect(), end }
    }

    pub fn is_exactly(&self, text: &str) -> bool {
        self.end.is_none() && self.start == text
    }

    pub fn fits(&self, text: &str) -> bool {
        // Most texts differ in their first byte, and testing that saves a call to `memcmp`.
        if self.start.bytes().next().is_some_and(|first| text.bytes().next() != Some(first)) {
            return false;
        }
        let Some(end) = &self.end else { return self.start == text };
        let inner = text.strip_prefix(&self.start).and_then(|text| text.strip_suffix(end));
        inner.is_some_and(|inner| {
            let mut pieces = self.middle.iter();
            pieces.try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_pattern_fits_as_its_regex_does(pattern in "[ab*]{0,6}", text in "[ab]{0,6}") {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(Wildcard::new(&pattern).fits(&text), regex.is_match(&text));
        }
    }
}
