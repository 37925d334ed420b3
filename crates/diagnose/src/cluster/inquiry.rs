//! From a rail's pairs to what the fault follows: suspects are retested, the worst first.

use std::collections::BTreeSet;

use model::cluster::Follows;

use super::norms::{Aspect, Norms};
use super::sharing::Sharing;
use super::trial::{Court, Trial};
use super::{Bench, Ends, Expected, Swept};

/// Bounds the time that retests take.
const MOST_CASES: usize = 64;
/// Once so many of the worst in a row are sound alone, the rest are taken for the same, unless
/// they missed a limit that the user gave.
const MOST_ACQUITTALS: usize = 8;

/// A node that is bad only as the server is bad in about half of its pairs.
const OFTEN: f64 = 0.33;
const ALWAYS: f64 = 0.9;
/// Of nodes whose every pair stood out, which are heard ahead of worse pairs.
const MOST_NODES: usize = 16;

/// An accusation, with its grounds.
pub struct Verdict {
    pub follows: Follows,
    /// One node or two; none for `All`.
    pub nodes: Vec<usize>,
    pub(super) trial: Trial,
    /// How many of the node's pairs looked bad in the pattern, and how many it had.
    pub(super) record: (usize, usize),
}

/// Pairs are given by their places in the sweep.
#[derive(Default)]
pub struct Inquiry {
    pub verdicts: Vec<Verdict>,
    /// Those that the verdicts account for.
    pub guilty: BTreeSet<usize>,
    pub(super) acquitted: Vec<usize>,
    pub(super) doubtful: Vec<usize>,
    pub(super) untried: Vec<usize>,
    /// Whether suspects were left because all before them were sound, and not for want of time.
    pub(super) is_settled: bool,
    pub(super) sharing: Vec<Sharing>,
    /// Suspects that missed a limit in the pattern, and were not found guilty.
    pub(super) past_limit: usize,
}

pub(super) struct Case<'a> {
    pub sweep: &'a [Swept],
    pub bench: &'a mut dyn Bench,
    pub norms: Norms,
    expected: &'a Expected,
    is_loaded: bool,
    pub is_suspect: Vec<bool>,
    /// For each node: its pairs that are suspects, and all its pairs.
    records: Vec<(usize, usize)>,
    /// Pairs that crossed a wire, or all if none did.
    pub is_comparable: Vec<bool>,
    pub found: Inquiry,
}

pub fn inquire(
    nodes: usize,
    sweep: &[Swept],
    expected: &Expected,
    bench: &mut dyn Bench,
) -> Inquiry {
    let mut is_comparable: Vec<bool> =
        sweep.iter().map(|it| !bench.is_one_machine(it.ends)).collect();
    if !is_comparable.contains(&true) {
        is_comparable.fill(true);
    }
    let readings = sweep.iter().zip(&is_comparable).filter(|it| *it.1).map(|it| &it.0.reading);
    let mut case = Case {
        sweep,
        bench,
        norms: Norms::new(readings, expected),
        expected,
        is_loaded: expected.is_loaded,
        is_suspect: Vec::new(),
        records: vec![(0, 0); nodes],
        is_comparable,
        found: Inquiry::default(),
    };
    case.judge_the_best();
    let suspects = case.suspects();
    case.work_through(&suspects);
    if !expected.is_loaded {
        case.look_for_sharing();
    }
    let is_past_limit = |&&place: &&usize| {
        let misses =
            |it: &Aspect| Some(case.norms.of(*it)?.misses_limit(it.cost(&sweep[place].reading)?));
        Aspect::FIGURES.iter().any(|it| misses(it) == Some(true))
    };
    let Inquiry { acquitted, doubtful, untried, .. } = &case.found;
    case.found.past_limit =
        acquitted.iter().chain(doubtful).chain(untried).filter(is_past_limit).count();
    case.found
}

impl Case<'_> {
    fn is_accused(&self, node: usize) -> bool {
        self.found.verdicts.iter().any(|it| it.nodes == [node])
    }

    pub fn is_usable(&self, node: usize) -> bool {
        self.bench.is_up(node) && !self.is_accused(node)
    }

    /// Nodes that are all equally bad have no outlier among them.
    fn judge_the_best(&mut self) -> Option<()> {
        for aspects in [&[Aspect::Sending, Aspect::Receiving][..], &[Aspect::RoundTrip]] {
            let Some(norm) = self.norms.of(aspects[0]).filter(|it| it.misses_limit(it.usual))
            else {
                continue;
            };
            let cost = |it: &Swept| {
                aspects.iter().filter_map(|aspect| aspect.cost(&it.reading)).reduce(f64::min)
            };
            let usable = self
                .sweep
                .iter()
                .zip(&self.is_comparable)
                .filter(|it| *it.1 && it.0.ends.iter().all(|&node| self.is_usable(node)));
            let best = usable
                .filter_map(|(it, _)| Some((cost(it)?, it.ends)))
                .min_by(|a, b| a.0.total_cmp(&b.0));
            let Some((_, ends)) = best.filter(|(cost, _)| norm.misses_limit(*cost)) else {
                continue;
            };
            let court = Court { norms: &self.norms, is_loaded: self.is_loaded, controls: &[] };
            let trial = court.try_pairs(self.bench, &[ends], aspects)?;
            if aspects
                .iter()
                .filter_map(|&it| trial.best(it))
                .reduce(f64::min)
                .is_some_and(|it| norm.misses_limit(it))
            {
                self.norms.drop_limit(aspects[0]);
                self.found.verdicts.push(Verdict {
                    follows: Follows::All,
                    nodes: Vec::new(),
                    trial,
                    record: (0, 0),
                });
            }
        }
        Some(())
    }

    pub fn charges(&self, place: usize) -> impl Iterator<Item = (Aspect, f64)> {
        let reading = &self.sweep[place].reading;
        let figures = Aspect::FIGURES
            .into_iter()
            .filter(move |&it| self.is_comparable[place] || self.expected.is_missed(it, reading));
        figures
            .chain([Aspect::Failure])
            .filter_map(move |it| Some((it, self.norms.suspicion(it, reading)?)))
    }

    /// The worst first.
    fn suspects(&mut self) -> Vec<usize> {
        let worst = |place| self.charges(place).map(|it| it.1).reduce(f64::max);
        let degrees: Vec<Option<f64>> = (0..self.sweep.len()).map(worst).collect();
        for (swept, degree) in self.sweep.iter().zip(&degrees) {
            // A dead partner says nothing about a node.
            for node in
                swept.ends.into_iter().filter(|_| swept.ends.iter().all(|&it| self.bench.is_up(it)))
            {
                self.records[node].0 += usize::from(degree.is_some());
                self.records[node].1 += 1;
            }
        }
        self.is_suspect = degrees.iter().map(Option::is_some).collect();
        let mut suspects: Vec<_> =
            degrees.into_iter().enumerate().filter_map(|(place, it)| Some((place, it?))).collect();
        suspects.sort_by(|a, b| b.1.total_cmp(&a.1));
        suspects.into_iter().map(|it| it.0).collect()
    }

    /// The mildest pair of each node that is always bad. Worse pairs may be only collisions on an uplink.
    fn telling_pairs(&self, suspects: &[usize]) -> Vec<usize> {
        let mut mildest = std::collections::BTreeMap::new();
        for (rank, &place) in suspects.iter().enumerate() {
            let always_bad = self.sweep[place]
                .ends
                .into_iter()
                .filter(|&it| self.records[it].1 > 1 && self.suspect_share(it) >= ALWAYS);
            mildest.extend(always_bad.map(|node| (node, rank)));
        }
        let ranks: BTreeSet<usize> = mildest.into_values().collect();
        ranks.into_iter().take(MOST_NODES).map(|rank| suspects[rank]).collect()
    }

    fn work_through(&mut self, suspects: &[usize]) {
        let (mut cases, mut acquittals, mut is_interrupted) = (0, 0, false);
        let first = self.telling_pairs(suspects);
        for &place in first.iter().chain(suspects.iter().filter(|it| !first.contains(it))) {
            if !self.sweep[place].ends.iter().all(|&node| self.is_usable(node)) {
                continue;
            }
            let is_taken_for_sound = acquittals >= MOST_ACQUITTALS
                && !self.expected.is_any_missed(&self.sweep[place].reading);
            if is_interrupted || cases == MOST_CASES || is_taken_for_sound {
                self.found.untried.push(place);
                continue;
            }
            cases += 1;
            let verdicts = self.found.verdicts.len();
            is_interrupted = self.hear(place).is_none();
            self.found.untried.extend(is_interrupted.then_some(place));
            // Failures come first, and passing ones must not use up the slow pairs' hearing.
            let is_acquittal = verdicts == self.found.verdicts.len();
            let counts =
                usize::from(self.sweep[place].reading.failure.is_none() && !first.contains(&place));
            acquittals = if is_acquittal { acquittals + counts } else { 0 };
        }
        self.found.is_settled = acquittals >= MOST_ACQUITTALS;
        let is_explained =
            |&place: &usize| self.sweep[place].ends.iter().any(|&node| !self.is_usable(node));
        let explained: BTreeSet<usize> = suspects.iter().copied().filter(is_explained).collect();
        let Inquiry { acquitted, doubtful, untried, guilty, .. } = &mut self.found;
        for list in [acquitted, doubtful, untried] {
            list.retain(|place| !explained.contains(place));
        }
        guilty.extend(explained);
    }

    fn suspect_share(&self, node: usize) -> f64 {
        self.records[node].0 as f64 / self.records[node].1.max(1) as f64
    }

    /// Sound pairs from all over the sweep, with neither of `ends` if there are any such.
    fn controls(&self, ends: Ends) -> Vec<Ends> {
        let sound = (0..self.sweep.len())
            .filter(|&place| !self.is_suspect[place] && self.is_comparable[place]);
        let sound: Vec<Ends> = sound
            .map(|place| self.sweep[place].ends)
            .filter(|it| it.iter().all(|&node| self.is_usable(node)))
            .collect();
        let apart: Vec<Ends> =
            sound.iter().copied().filter(|it| !it.iter().any(|node| ends.contains(node))).collect();
        let chosen = if apart.is_empty() { sound } else { apart };
        chosen.iter().copied().step_by(chosen.len().div_ceil(4).max(1)).collect()
    }

    /// The soundest others, on other machines if there are any. One that the node was sound with comes
    /// first: if that holds alone, the fault is in a link that the rest have in common.
    fn partners(&self, node: usize, but: usize) -> Vec<usize> {
        let mut others: Vec<usize> = (0..self.records.len())
            .filter(|&it| it != node && it != but && self.is_usable(it))
            .collect();
        let rank = |&it: &usize| {
            (self.bench.is_one_machine([node, it]), (self.suspect_share(it) * 1e6) as u32)
        };
        others.sort_by_key(rank);
        let crosses_wire = !self.bench.is_one_machine([node, but]);
        others.retain(|&it| !(crosses_wire && self.bench.is_one_machine([node, it])));
        let is_sound = |it: &(&Swept, &bool)| !*it.1 && it.0.ends.contains(&node);
        let sound = self
            .sweep
            .iter()
            .zip(&self.is_suspect)
            .filter(is_sound)
            .map(|it| it.0.ends[0] + it.0.ends[1] - node);
        let sound: BTreeSet<usize> = sound.collect();
        if let Some(place) = others.iter().position(|it| sound.contains(it)) {
            others[..=place].rotate_right(1);
        }
        others.truncate(3);
        others
    }

    /// Each end that is mostly bad is tried with other partners, and failing that the pair.
    fn hear(&mut self, place: usize) -> Option<()> {
        let ends = self.sweep[place].ends;
        let mut charges: Vec<Aspect> = self.charges(place).map(|it| it.0).collect();
        // Loss may break one try and only slow the next.
        charges =
            if charges.contains(&Aspect::Failure) { Aspect::FIGURES.to_vec() } else { charges };
        charges.push(Aspect::Failure);
        let controls = self.controls(ends);
        let mut sides = [ends, [ends[1], ends[0]]];
        sides.sort_by(|a, b| self.suspect_share(b[0]).total_cmp(&self.suspect_share(a[0])));
        for [node, other] in sides {
            let partners = self.partners(node, other);
            if self.suspect_share(node) < OFTEN || partners.is_empty() {
                continue;
            }
            // It keeps the role that it had, since it may be bad in only that one.
            let is_client = node == ends[0];
            let in_role = |it| if is_client { [node, it] } else { [it, node] };
            let pairs: Vec<Ends> = [other].into_iter().chain(partners).map(in_role).collect();
            let mut own = charges.clone();
            // Whether the other direction is sound must be seen, not assumed.
            let mirrors: Vec<Aspect> =
                own.iter().map(|it| it.mirrored()).filter(|it| !own.contains(it)).collect();
            own.extend(mirrors);
            let court =
                Court { norms: &self.norms, is_loaded: self.is_loaded, controls: &controls };
            let trial = court.try_pairs(self.bench, &pairs, &own)?;
            if !pairs.iter().flatten().all(|&it| self.bench.is_up(it)) {
                return self.hear_again(place);
            }
            if !trial.guilty.is_empty() {
                let trial = if is_client { trial } else { trial.mirrored() };
                let follows = self.direction(&trial);
                self.found.verdicts.push(Verdict {
                    follows,
                    nodes: vec![node],
                    trial,
                    record: self.records[node],
                });
                return Some(());
            }
            if trial.tries.len() == 1 {
                self.found.acquitted.push(place);
                return Some(());
            }
        }
        let court = Court { norms: &self.norms, is_loaded: self.is_loaded, controls: &controls };
        let trial = court.try_pairs(self.bench, &[ends], &charges)?;
        if !ends.iter().all(|&it| self.bench.is_up(it)) {
            return Some(());
        }
        match (trial.guilty.is_empty(), trial.is_doubtful) {
            (true, true) => self.found.doubtful.push(place),
            (true, false) => self.found.acquitted.push(place),
            (false, _) => {
                self.found.guilty.insert(place);
                self.found.verdicts.push(Verdict {
                    follows: Follows::Pair,
                    nodes: ends.to_vec(),
                    trial,
                    record: (1, 1),
                });
            }
        }
        Some(())
    }

    /// A node died during the trial, which then proves nothing.
    fn hear_again(&mut self, place: usize) -> Option<()> {
        match self.sweep[place].ends.iter().all(|&it| self.bench.is_up(it)) {
            true => self.hear(place),
            false => Some(()),
        }
    }

    /// A round trip takes both directions, so it cannot tell them apart.
    fn direction(&self, trial: &Trial) -> Follows {
        let is_sound = |aspect| !trial.guilty.contains(&aspect) && trial.best(aspect).is_some();
        let is_bad = |aspect| trial.guilty.contains(&aspect);
        // The sound direction must be clearly the faster, not just short of a conviction.
        let is_apart = |bad, sound| {
            let gap = trial.best(bad).zip(trial.best(sound)).map(|(bad, sound)| bad - sound);
            is_bad(bad) && is_sound(sound) && gap > self.norms.of(bad).map(|it| it.floor)
        };
        match () {
            _ if is_apart(Aspect::Sending, Aspect::Receiving) => Follows::Sending,
            _ if is_apart(Aspect::Receiving, Aspect::Sending) => Follows::Receiving,
            _ => Follows::Node,
        }
    }
}
