//! An inquiry's outcome as findings.

use model::cluster::{Follows, PairFailure, Reading};
use model::machine::Counters;
use model::shell;
use model::text::counted;
use model::{Cause, Confidence, Finding, Severity, hostlist, units};

use super::inquiry::{Inquiry, Verdict};
use super::norms::Aspect;
use super::sharing::Sharing;
use super::{Ends, Expected, Setups, Swept};

/// Of pairs, nodes or counters in one line of evidence.
const MOST_LISTED: usize = 4;

const RAISE_LIMIT: &str = "Raise that limit of `rdmalens serve`, such as --max-clients, or use --ssh, whose servers have none.";

/// What there is to say about the nodes of one rail.
pub struct Cast<'a> {
    pub names: &'a [&'a str],
    pub counters: &'a [Counters],
    pub setups: &'a Setups,
    pub rail: Option<&'a str>,
    pub expected: &'a Expected,
    pub sweep: &'a [Swept],
    pub job: &'a model::Job,
}

fn show(aspect: Aspect, figure: f64) -> String {
    match aspect {
        Aspect::RoundTrip => units::time(figure as u64),
        Aspect::Connecting => format!("{} connections/s", units::rate(figure)),
        _ => units::bit_rate(figure),
    }
}

/// The best of them, and the worst.
fn range<'a>(aspect: Aspect, readings: impl Iterator<Item = &'a Reading>) -> Option<[f64; 2]> {
    let figures: Vec<f64> = readings.filter_map(|it| aspect.figure(it)).collect();
    let [least, most] =
        [figures.iter().copied().reduce(f64::min)?, figures.into_iter().reduce(f64::max)?];
    Some(if aspect == Aspect::RoundTrip { [least, most] } else { [most, least] })
}

fn listed(mut items: Vec<String>) -> String {
    let more = items.len().saturating_sub(MOST_LISTED);
    items.truncate(MOST_LISTED);
    items.extend((more > 0).then(|| format!("and {} more", units::grouped(more as u64))));
    items.join(", ")
}

impl Cast<'_> {
    fn pair(&self, [from, to]: Ends) -> String {
        format!("{} to {}", self.names[from], self.names[to])
    }

    fn pairs(&self, places: &[usize]) -> String {
        listed(places.iter().map(|&place| self.pair(self.sweep[place].ends)).collect())
    }

    fn on_rail(&self) -> String {
        self.rail.map_or(String::new(), |rail| format!(" on {rail}"))
    }

    pub fn verdict(&self, verdict: &Verdict) -> Finding {
        let Verdict { follows, nodes, trial, record } = verdict;
        let failures = || trial.tries.iter().filter_map(|(_, reading)| reading.failure.as_deref());
        let failure = failures().next().filter(|_| trial.guilty == [Aspect::Failure]);
        let (who, on) = (
            nodes.iter().map(|&node| self.names[node]).collect::<Vec<_>>().join(" and "),
            self.on_rail(),
        );
        let (cause, summary) = match (follows, failure) {
            (Follows::All, _) => {
                (Cause::SLOW_CLUSTER, format!("Even the best pair is too slow{on}"))
            }
            (Follows::Pair, Some(it)) => {
                (it.cause.clone(), format!("{who} fail with each other{on}"))
            }
            (Follows::Pair, None) => (
                Cause::SLOW_PAIR,
                format!("{who} are slow with each other{on}, and the fault follows neither"),
            ),
            (_, Some(it)) => (it.cause.clone(), format!("{who} fails with every partner{on}")),
            (Follows::Sending, None) => {
                (Cause::SLOW_NODE, format!("{who} sends slowly{on}, and receives well"))
            }
            (Follows::Receiving, None) => {
                (Cause::SLOW_NODE, format!("{who} receives slowly{on}, and sends well"))
            }
            (Follows::Node, None) => {
                (Cause::SLOW_NODE, format!("{who} is slow with every partner{on}"))
            }
        };
        let mut finding = Finding::new("TODO", cause, summary).confidence(Confidence::Likely);
        finding
            .evidence
            .extend(trial.guilty.iter().filter_map(|&aspect| self.figures(aspect, verdict)));
        finding.evidence.extend(failures().next().map(|it| {
            format!(
                "{} of {} tries alone failed: {}",
                failures().count(),
                trial.tries.len(),
                it.summary
            )
        }));
        if let [node] = nodes[..] {
            let mut partners: Vec<&str> =
                trial.tries.iter().map(|(ends, _)| self.names[ends[1]]).collect();
            partners.sort_unstable();
            partners.dedup();
            finding.evidence.push(format!(
                "{} of its {} stood out; it was retested alone with {}",
                units::grouped(record.0 as u64),
                counted(record.1 as u64, "pair"),
                partners.join(", ")
            ));
            finding.evidence.extend(self.setups.describe(node));
        }
        finding.evidence.extend(nodes.iter().filter_map(|&node| self.risen(node)));
        let ends = trial.tries[0].0.map(|node| self.names[node]);
        let (from, check) = (shell::name(host(ends[0]), "NODE"), check_between(ends, self.job));
        match follows {
            _ if finding.cause == Cause::SERVER_LIMIT => finding.next(RAISE_LIMIT),
            Follows::All => finding.next(format!("Look at one pair closely{check}")),
            Follows::Pair => finding
                .next("Look at the switches and cables between the two, which their other pairs do not cross.")
                .next(format!("Look at the pair closely{check}")),
            _ => finding.next(format!("Check its cable, switch port and PCIe slot; and on {from}, run: rdmalens doctor")),
        }
    }

    fn figures(
        &self,
        aspect: Aspect,
        Verdict { follows, nodes, trial, .. }: &Verdict,
    ) -> Option<String> {
        let [best, _] = range(aspect, trial.tries.iter().map(|it| &it.1))?;
        let [from, to] = trial.tries[0].0;
        let what = match (aspect, nodes.len() == 1) {
            (Aspect::RoundTrip, _) => "round trip".to_owned(),
            (Aspect::Connecting, _) => "connecting".to_owned(),
            (Aspect::Sending, true) => "sending".to_owned(),
            (Aspect::Sending, false) => self.pair([from, to]),
            (_, true) => "receiving".to_owned(),
            (_, false) => self.pair([to, from]),
        };
        let mut line =
            format!("{what}: {} at best in {} tries alone", show(aspect, best), trial.tries.len());
        if let Some([best, worst]) =
            range(aspect, trial.controls.iter()).filter(|_| *follows != Follows::All)
        {
            line += &format!(
                "; other pairs {} to {}",
                show(aspect, worst.min(best)),
                show(aspect, worst.max(best))
            );
        }
        let limit = match aspect {
            Aspect::RoundTrip => self
                .expected
                .round_trip_ns
                .filter(|&ns| best > ns as f64)
                .map(|ns| format!("--max-latency is {}", units::round_time(ns))),
            Aspect::Connecting => None,
            _ => self
                .expected
                .bits_per_second
                .as_ref()
                .filter(|it| best < it.0)
                .map(|(bits, source)| format!("{source} is {}", units::bit_rate(*bits))),
        };
        Some([Some(line), limit].into_iter().flatten().collect::<Vec<_>>().join("; "))
    }

    /// A partner's counters rise too, so each comes with what most nodes saw.
    fn risen(&self, node: usize) -> Option<String> {
        let line = |(name, &rise): (&String, &u64)| {
            let others = self.counters.iter().enumerate().filter(|it| it.0 != node);
            let mut rises: Vec<u64> =
                others.map(|(_, it)| it.get(name).copied().unwrap_or(0)).collect();
            rises.sort_unstable();
            let usual = rises.get(rises.len().saturating_sub(1) / 2).copied().unwrap_or(0);
            (rise > usual).then(|| {
                format!("{name} +{} (usual +{})", units::grouped(rise), units::grouped(usual))
            })
        };
        let lines: Vec<String> = self.counters[node].iter().filter_map(line).collect();
        (!lines.is_empty()).then(|| format!("counters of {}: {}", self.names[node], listed(lines)))
    }

    /// All that is no accusation.
    pub fn remarks(&self, inquiry: &Inquiry) -> Vec<Finding> {
        let mut findings: Vec<Finding> =
            inquiry.sharing.iter().map(|it| self.sharing(it)).collect();
        let on = self.on_rail();
        let has_failed = |place: &usize| self.sweep[*place].reading.failure.is_some();
        let all =
            inquiry.acquitted.iter().chain(&inquiry.doubtful).chain(&inquiry.untried).copied();
        findings
            .extend(self.passing_failures(&all.filter(has_failed).collect::<Vec<_>>(), inquiry));
        let slow = |places: &[usize]| {
            places.iter().copied().filter(|it| !has_failed(it)).collect::<Vec<_>>()
        };
        let [acquitted, doubtful, untried] =
            [&inquiry.acquitted, &inquiry.doubtful, &inquiry.untried].map(|it| slow(it));
        let pairs = |places: &[usize]| counted(places.len() as u64, "pair");
        let note = |summary: String, places: &[usize]| {
            Finding::new("TODO", Cause::UNCONFIRMED, summary)
                .severity(Severity::Info)
                .evidence(self.pairs(places))
        };
        if !untried.is_empty() && !inquiry.is_settled {
            let summary =
                format!("{} looked slow{on}, and the run ended before a retest", pairs(&untried));
            findings.push(
                note(summary, &untried)
                    .severity(Severity::Warning)
                    .next("Mend or leave out what is named here, and run it again."),
            );
        }
        if !doubtful.is_empty() {
            let summary = format!(
                "{} stayed slow alone{on}, but the others vary too much to be sure",
                pairs(&doubtful)
            );
            findings.push(
                note(summary, &doubtful)
                    .next("Run it again on quiet nodes, or with a longer --time."),
            );
        }
        if !acquitted.is_empty() && inquiry.sharing.is_empty() {
            let mut finding = note(
                format!("{} looked slow{on}, and not when retested alone", pairs(&acquitted)),
                &acquitted,
            );
            if inquiry.is_settled && !untried.is_empty() {
                finding
                    .evidence
                    .push(format!("{} that stood out less had no retest", pairs(&untried)));
            }
            findings.push(finding);
        }
        let misses = |place: &usize| self.expected.is_any_missed(&self.sweep[*place].reading);
        let unproven: Vec<usize> = inquiry.untried.iter().copied().filter(misses).collect();
        if !unproven.is_empty() {
            let summary = format!(
                "{} missed a limit in the pattern{on}, and had no retest alone",
                pairs(&unproven)
            );
            findings.push(
                Finding::new("TODO", Cause::INCONCLUSIVE, summary)
                    .evidence(self.pairs(&unproven))
                    .next(
                        "Run it on fewer nodes at a time, so that each such pair can be retested.",
                    )
                    .next("Or give a limit that pairs can meet while the others run."),
            );
        } else if inquiry.past_limit > 0 {
            let summary = format!(
                "{} missed the expected figure in the pattern{on}",
                counted(inquiry.past_limit as u64, "pair")
            );
            findings.push(match inquiry.untried.is_empty() || inquiry.is_settled {
                true => {
                    let outcome = if inquiry.untried.is_empty() {
                        "each met it when retested alone"
                    } else {
                        "those retested alone met it"
                    };
                    Finding::new("TODO", Cause::LIMIT_NOT_MET, format!("{summary}; {outcome}"))
                        .severity(Severity::Warning)
                }
                false => Finding::new(
                    "TODO",
                    Cause::LIMIT_NOT_MET,
                    summary + ", and not all were retested",
                ),
            });
        }
        findings
    }

    fn passing_failures(&self, places: &[usize], inquiry: &Inquiry) -> Option<Finding> {
        let failure = |&place: &usize| Some((place, self.sweep[place].reading.failure.as_deref()?));
        let failures = || places.iter().filter_map(failure);
        let corrupt = failures().find(|(_, it)| it.cause == Cause::DATA_CORRUPT);
        let (place, first) = corrupt.or(failures().next())?;
        let is_untried = places.iter().any(|it| inquiry.untried.contains(it));
        let how = if is_untried {
            "and not all were retested"
        } else {
            "and not again when retested alone"
        };
        let summary =
            format!("{} failed{}, {how}", counted(places.len() as u64, "pair"), self.on_rail());
        // Wrong data is never chance, and under load the failure is what the pattern was run to find.
        let is_error = corrupt.is_some() || is_untried || self.expected.is_loaded;
        Some(
            Finding::new("TODO", first.cause.clone(), summary)
                .severity(if is_error { Severity::Error } else { Severity::Warning })
                .evidence(self.pairs(places))
                .evidence(format!("{}: {}", self.pair(self.sweep[place].ends), first.summary))
                .next(match first.cause == Cause::SERVER_LIMIT {
                    true => RAISE_LIMIT,
                    false => "Run it again: a failure that returns at one node points there.",
                }),
        )
    }

    fn sharing(&self, Sharing { pairs, alone, together }: &Sharing) -> Finding {
        let summary = format!(
            "{} are slow together and not alone{}, so they share a link",
            counted(pairs.len() as u64, "pair"),
            self.on_rail()
        );
        Finding::new("TODO", Cause::SHARED_LINK, summary)
            .severity(Severity::Warning)
            .confidence(Confidence::Likely)
            .evidence(listed(pairs.iter().map(|&ends| self.pair(ends)).collect()))
            .evidence(format!(
                "each has {} alone and {} together; as many other pairs together do not slow each other",
                units::bit_rate(*alone),
                units::bit_rate(*together)
            ))
            .next("Unless the fabric is meant to be oversubscribed there, look for a missing uplink or uneven routing.")
    }
}

/// Without the rank or port that tells it from others on its machine.
fn host(name: &str) -> &str {
    hostlist::split_port(model::cluster::without_rank(name)).0
}

/// The end of a step that advises `check` between two nodes, from the colon or comma on.
fn check_between(names: [&str; 2], job: &model::Job) -> String {
    let [from, to] = names.map(|name| shell::name(host(name), "NODE"));
    let [from_port, port] = names.map(|name| hostlist::split_port(name).1.unwrap_or(job.port));
    let flags = shell::server_flags(job.ssh_command.as_deref(), port);
    // `--port` holds for the server of `--from` too.
    match from_port == port {
        true => format!(": rdmalens check {to} --from {from}{flags}"),
        false => format!(", on {from}: rdmalens check {to}{flags}"),
    }
}

/// The steps of nodes that failed alike. One that differs by node, as a command with its address
/// does, is given for each.
fn steps_of(alike: &[&(&str, &Finding)]) -> Vec<model::NextStep> {
    let mut steps = Vec::new();
    for place in 0..alike[0].1.next_steps.len() {
        let mut left: Vec<(&str, &model::NextStep)> = alike
            .iter()
            .filter_map(|(name, why)| Some((*name, why.next_steps.get(place)?)))
            .collect();
        for _ in 0..MOST_LISTED {
            let Some(&(_, step)) = left.first() else { break };
            let names: Vec<&str> = left.extract_if(.., |it| it.1 == step).map(|it| it.0).collect();
            steps.push(match names.len() == alike.len() {
                true => step.clone(),
                false => model::NextStep {
                    text: format!("For {}: {}", hostlist::compress(names.into_iter()), step.text),
                    ..step.clone()
                },
            });
        }
        let others = counted(left.len() as u64, "other node");
        steps.extend(
            (!left.is_empty()).then(|| {
                format!("Do the same for the {others}, each with its own address.").into()
            }),
        );
    }
    steps
}

/// One finding for each cause, with all the nodes that it kept from the run. `what` is what befell them.
pub fn absent(nodes: &[(&str, &Finding)], what: &str) -> Vec<Finding> {
    let mut causes: Vec<&Cause> = Vec::new();
    nodes
        .iter()
        .for_each(|(_, why)| causes.extend((!causes.contains(&&why.cause)).then_some(&why.cause)));
    let of_cause = |cause: &Cause| {
        let alike: Vec<_> = nodes.iter().filter(|(_, why)| why.cause == *cause).collect();
        let (name, first) = *alike[0];
        let list = hostlist::compress(alike.iter().map(|it| it.0));
        let mut finding = Finding {
            summary: format!("{list} {what}"),
            next_steps: steps_of(&alike),
            ..first.clone()
        }
        .severity(Severity::Error);
        finding.evidence.insert(0, format!("{name}: {}", first.summary));
        finding
    };
    causes.into_iter().map(of_cause).collect()
}

/// Where every pair fails, no node stands out. A spare port that leads nowhere is no error.
/// `names` are those of the pair that had this failure.
pub fn no_pair_works(
    failure: &PairFailure,
    names: [&str; 2],
    job: &model::Job,
    rail: Option<&str>,
    is_spare: bool,
) -> Finding {
    let is_unwired = [Cause::NO_RDMA_PATH, Cause::GID_UNUSABLE].contains(&failure.cause);
    let summary = format!(
        "No pair could be measured{}",
        rail.map_or(String::new(), |it| format!(" on {it}"))
    );
    Finding::new("TODO", failure.cause.clone(), summary)
        .severity(if is_spare && is_unwired { Severity::Warning } else { Severity::Error })
        .evidence(&failure.summary)
        .next(format!("See all that one pair has to say{}", check_between(names, job)))
}
