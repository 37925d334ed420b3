//! The findings about faults that the tests on a rail have confirmed.

use itertools::Itertools;
use model::cluster::Follows;
use model::text::counted;
use model::{Cause, Confidence, Finding, Severity, units};

use super::isolation::ConfirmedFault;
use super::metric::Metric;
use super::pairs::PairTest;
use super::rail_nodes::{RAISE_SERVER_LIMIT, RailNodes, short_list};
use super::shared_link::SharedLink;

impl RailNodes<'_> {
    /// Names a bad node, a bad pair or a slow cluster, with the evidence of its retest.
    pub fn confirmed(&self, fault: &ConfirmedFault) -> Finding {
        let ConfirmedFault { follows, nodes, retest, in_pattern } = fault;
        let mut finding = self.conclusion(fault).confidence(Confidence::Likely);
        let evidence = &mut finding.evidence;
        evidence.extend(retest.bad.iter().filter_map(|&metric| self.figures(metric, fault)));
        let failures: Vec<_> = retest.tries.iter().filter_map(|it| it.1.failure.as_ref()).collect();
        if let Some(first) = failures.first() {
            let (failed, tries) = (failures.len(), retest.tries.len());
            evidence.push(format!("{failed} of {tries} tries alone failed: {}", first.summary));
        }
        if let [node] = nodes[..] {
            let partners = retest.tries.iter().map(|([_, partner], _)| self.name(*partner));
            let partners = partners.sorted().dedup().join(", ");
            let outliers = units::grouped(in_pattern.outliers as u64);
            let share = format!("{outliers} of its {}", counted(in_pattern.pairs as u64, "pair"));
            evidence.push(format!("{share} stood out; it was retested alone with {partners}"));
            evidence.extend(self.setups.describe(node));
            evidence.extend(self.alone_on_leaf(node));
        }
        evidence.extend(nodes.iter().filter_map(|&node| self.risen_counters(node)));
        let pair = retest.tries[0].0;
        match follows {
            _ if finding.cause == Cause::SERVER_LIMIT => finding.next(RAISE_SERVER_LIMIT),
            _ if finding.cause == Cause::FIREWALL => finding
                .next("Put its EFAs in the other nodes' security group, which must allow all traffic from and to itself.")
                .next(self.check_step("See all that one pair has to say", pair)),
            Follows::All => finding.next(self.check_step("Look at one pair closely", pair)),
            Follows::Pair => finding
                .next("Look at the switches and cables between the two, which their other pairs do not cross.")
                .next(self.check_step("Look at the pair closely", pair)),
            _ if self.gpu_flags().is_some() => finding
                .next(self.check_step("See all that one pair has to say", pair))
                .next("If it is sound with --memory host, look at its GPU and that driver, and not at its cable."),
            _ => finding.next_command(
                format!("Check its cable, switch port and PCIe slot; and on {}, run", self.shell_name(pair[0])),
                "rdmalens doctor",
            ),
        }
    }

    fn conclusion(&self, fault: &ConfirmedFault) -> Finding {
        let ConfirmedFault { follows, nodes, retest, .. } = fault;
        let failure = retest.tries.iter().find_map(|(_, reading)| reading.failure.as_ref());
        let cause = failure.filter(|_| retest.bad == [Metric::Failure]).map(|it| it.cause.clone());
        let (who, on) = (nodes.iter().map(|&node| self.name(node)).join(" and "), &self.on_rail);
        let summary = match (follows, &cause) {
            (Follows::All, _) => format!("Even the best pair is too slow{on}"),
            (Follows::Pair, Some(_)) => format!("{who} fail with each other{on}"),
            (Follows::Pair, None) => {
                format!("{who} are slow with each other{on}, and the fault follows neither")
            }
            (_, Some(_)) => format!("{who} fails with every partner{on}"),
            (Follows::Sending, _) => format!("{who} sends slowly{on}, and receives well"),
            (Follows::Receiving, _) => format!("{who} receives slowly{on}, and sends well"),
            (Follows::Node | Follows::Switch, _) => format!("{who} is slow with every partner{on}"),
        };
        match (follows, cause) {
            (Follows::All, _) => Finding::new("cluster.all-slow", Cause::SLOW_CLUSTER, summary),
            (Follows::Pair, Some(cause)) => Finding::new("cluster.failing-pair", cause, summary),
            (Follows::Pair, None) => Finding::new("cluster.slow-pair", Cause::SLOW_PAIR, summary),
            (_, Some(cause)) => Finding::new("cluster.failing-node", cause, summary),
            (_, None) => Finding::new("cluster.slow-node", Cause::SLOW_NODE, summary),
        }
    }

    /// A line with the best try in this metric, the controls, and the limit if it was missed.
    fn figures(&self, metric: Metric, fault: &ConfirmedFault) -> Option<String> {
        let (tries, controls) = (&fault.retest.tries, &fault.retest.controls);
        let best = metric.best(tries.iter().map(|it| &it.1))?;
        let [from, to] = tries[0].0;
        let what = match (metric, fault.nodes.len() == 1) {
            (Metric::RoundTrip, _) => "round trip".to_owned(),
            (Metric::Connecting, _) => "connecting".to_owned(),
            (Metric::Sending, true) => "sending".to_owned(),
            (Metric::Sending, false) => self.pair_name([from, to]),
            (_, true) => "receiving".to_owned(),
            (_, false) => self.pair_name([to, from]),
        };
        let mut line =
            format!("{what}: {} at best in {} tries alone", metric.show(best), tries.len());
        if let Some(others) = metric.span(controls.iter()) {
            line += &format!("; other pairs {others}");
        }
        Some(line + &self.missed_limit(metric, best))
    }

    /// Words to end a line of figures with, if even the `best` of them misses a limit.
    pub fn missed_limit(&self, metric: Metric, best: f64) -> String {
        match (metric, self.limits.round_trip_ns, &self.limits.bits_per_second) {
            (Metric::RoundTrip, Some(ns), _) if best > ns as f64 => {
                format!("; --max-latency is {}", units::round_time(ns))
            }
            (Metric::Sending | Metric::Receiving, _, Some((bits, source))) if best < *bits => {
                format!("; {source} is {}", metric.show(*bits))
            }
            _ => String::new(),
        }
    }

    /// Lists the counters that rose more on this node than the median of the other nodes. That
    /// median is shown too, because the counters of a bad node's partners also rise.
    fn risen_counters(&self, node: usize) -> Option<String> {
        let nodes = &self.facts.nodes;
        let item = |(name, &rise): (&String, &u64)| {
            let others = nodes.iter().enumerate().filter(|it| it.0 != node);
            let rises = others.map(|(_, it)| it.counters.get(name).copied().unwrap_or(0));
            let usual = rises.sorted().nth(nodes.len().saturating_sub(2) / 2).unwrap_or(0);
            (rise > usual).then(|| {
                format!("{name} +{} (usual +{})", units::grouped(rise), units::grouped(usual))
            })
        };
        let list = short_list(nodes[node].counters.iter().filter_map(item));
        (!list.is_empty()).then(|| format!("counters of {}: {list}", self.name(node)))
    }

    pub fn shared_link(&self, SharedLink { pairs, alone, together }: &SharedLink) -> Finding {
        let (count, on) = (counted(pairs.len() as u64, "pair"), &self.on_rail);
        let summary = format!("{count} are slow together and not alone{on}, so they share a link");
        let [alone, together] = [*alone, *together].map(units::bit_rate);
        Finding::warning("cluster.shared-link", Cause::SHARED_LINK, summary)
            .confidence(Confidence::Likely)
            .evidence(short_list(pairs.iter().map(|&pair| self.pair_name(pair))))
            .evidence(format!("each has {alone} alone and {together} together; as many other pairs together do not slow each other"))
            .evidence_lines(self.common_uplinks(pairs))
            .next("Unless the fabric is meant to be oversubscribed there, look for a missing uplink or uneven routing.")
    }

    /// Every pair failed, as `test` did. If there are other rails and this one has no path at all,
    /// it may be a spare port that is not cabled to the others, which is only a warning.
    pub fn no_pair_works(&self, test: &PairTest, has_other_rails: bool) -> Option<Finding> {
        let failure = test.failure()?;
        let has_no_path = [Cause::NO_RDMA_PATH, Cause::GID_UNUSABLE].contains(&failure.cause);
        let summary = format!("No pair could be measured{}", self.on_rail);
        let finding = Finding::new("cluster.all-pairs-fail", failure.cause.clone(), summary)
            .evidence(&failure.summary)
            .next_if(
                failure.cause != Cause::UNSUPPORTED,
                self.check_step("See all that one pair has to say", test.pair),
            );
        let is_spare = has_other_rails && has_no_path;
        Some(finding.severity(if is_spare { Severity::Warning } else { Severity::Error }))
    }

    /// Wrong data is reported wherever it appears. Any other failure of a retest only counts
    /// towards the fault that was being checked.
    pub fn wrong_data(&self, retest: &PairTest) -> Option<Finding> {
        let failure = retest.failure().filter(|it| it.cause == Cause::DATA_CORRUPT)?;
        let summary = format!("A retest of {} brought wrong data", self.pair_name(retest.pair));
        let finding = Finding::new("cluster.wrong-data", Cause::DATA_CORRUPT, summary);
        Some(finding.evidence(&failure.summary))
    }
}
