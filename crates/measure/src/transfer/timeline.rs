//! A sample of one thread's round trips in their order, to show how the median changed during a
//! run.

/// This is enough for a steady median in each slice.
const MOST_KEPT: usize = 4096;
const SLICES: usize = 10;
/// The median of fewer samples says little.
const LEAST_IN_SLICE: usize = 3;

/// Keeps every round trip at first. Each time it is full, it drops every second one and halves its
/// rate of sampling, so its memory is fixed.
pub(super) struct Timeline {
    kept: Vec<u64>,
    seen: u64,
    /// One in this many round trips is kept. It is a power of two.
    stride: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { kept: Vec::with_capacity(MOST_KEPT), seen: 0, stride: 1 }
    }
}

impl Timeline {
    #[inline]
    pub fn record(&mut self, ns: u64) {
        if self.seen & (self.stride - 1) == 0 {
            if self.kept.len() == MOST_KEPT {
                self.thin();
            }
            self.kept.push(ns);
        }
        self.seen += 1;
    }

    #[cold]
    fn thin(&mut self) {
        for index in 0..MOST_KEPT / 2 {
            self.kept[index] = self.kept[2 * index];
        }
        self.kept.truncate(MOST_KEPT / 2);
        self.stride *= 2;
    }

    fn slice(&self, index: usize) -> &[u64] {
        let start = |index| self.kept.len() * index / SLICES;
        &self.kept[start(index)..start(index + 1)]
    }
}

/// The median of each tenth of the round trips, over all threads. Empty if there were too few.
pub(super) fn slice_medians(threads: &[Timeline]) -> Vec<u64> {
    let median = |index| {
        let mut samples: Vec<u64> =
            threads.iter().flat_map(|thread| thread.slice(index)).copied().collect();
        samples.sort_unstable();
        (samples.len() >= LEAST_IN_SLICE).then(|| samples[(samples.len() - 1) / 2])
    };
    (0..SLICES).map(median).collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(samples: impl Iterator<Item = u64>) -> Timeline {
        let mut timeline = Timeline::default();
        samples.for_each(|ns| timeline.record(ns));
        timeline
    }

    #[test]
    fn a_slow_stretch_shows_in_its_own_slices() {
        let long = of((0..1_000_000).map(|index| if index < 700_000 { 5 } else { 9 }));
        assert_eq!(long.kept.capacity(), MOST_KEPT);
        assert_eq!(slice_medians(&[long]), [5, 5, 5, 5, 5, 5, 5, 9, 9, 9]);
        assert_eq!(slice_medians(&[of(0..29)]), [0; 0]);
    }
}
