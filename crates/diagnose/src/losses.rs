//! Finds packet loss, retries, late receives and congestion, from the counters that rose and from
//! the messages that did not arrive.

use std::collections::BTreeMap;

use knowledge::counters::{CounterClass, class};
use model::machine::Counters;
use model::text::counted;
use model::transfer::{BandwidthRow, LatencyRow};
use model::{Cause, Confidence, Finding, Host, NextStep, Rule, Severity, units};

use crate::advice::Audience;
use crate::run_context::RunContext;

/// The counters of the connection manager's messages that are sent again when no answer comes.
/// Its other retry counters are left out. They count answers too, even a first answer to an id
/// that has just been destroyed, and that is no loss.
const CM_RETRIES: [&str; 4] =
    ["cm_tx_retries/req", "cm_tx_retries/rep", "cm_tx_retries/dreq", "cm_tx_retries/sidr_req"];

const DAMAGE: Rule = Rule::new("counters.damage");

/// What to say when counters of one class rise, without the evidence. It is never certain, because
/// counters cover the whole port and another program may have raised them.
pub(crate) fn of_class(class: CounterClass) -> Finding {
    let finding = match class {
        CounterClass::Loss => {
            let summary = "RDMA packets were lost, or late enough to be sent again";
            let step = "On RoCE, check flow control and ECN for this traffic class at every hop; on any link, the switch ports' drop counters";
            Finding::warning("counters.loss", Cause::PACKET_LOSS, summary).next(step)
        }
        CounterClass::Damage => {
            let summary = "The link or the interface damaged packets";
            let step = "Reseat or swap the cable, and check the interface's own counters";
            Finding::warning(DAMAGE, Cause::PACKET_LOSS, summary)
                .next_command(step, "ethtool -S NAME")
        }
        CounterClass::LinkDowned => {
            let summary = "A link went down while it was watched";
            let step = "Reseat or swap the cable, and read the switch's log for that port";
            Finding::warning("counters.link-downed", Cause::LINK_FLAPPING, summary).next(step)
        }
        CounterClass::HostDrop => {
            let summary = "A host dropped packets because it could not keep up";
            let step =
                "For sockets, try larger rings (ethtool -G) and buffers (sysctl net.core.rmem_max)";
            Finding::info("counters.host-drop", Cause::PACKET_LOSS, summary).next(step)
        }
        // The advice depends on whose program ran, so the caller adds it.
        CounterClass::NotReady => {
            let summary = "Messages arrived before a receive had been posted for them";
            Finding::warning("counters.receiver-not-ready", Cause::RECEIVER_NOT_READY, summary)
        }
        CounterClass::Pause => {
            let summary = "Pause frames held traffic back";
            let step = "Pauses that a port sends mean that its host is too slow (PCIe, NUMA); those that it gets, a busy switch";
            Finding::warning("counters.pause", Cause::CONGESTION, summary).next(step)
        }
        CounterClass::CongestionNotice => {
            let summary =
                "Switches marked packets as congested, and the sender was told to slow down";
            let step = "Look for other traffic on this path, or a slower link in it";
            Finding::warning("counters.congestion-notice", Cause::CONGESTION, summary).next(step)
        }
        // TCP finds a path's speed by losing packets, and this counter covers the whole machine.
        CounterClass::TcpRetry => {
            let summary = "TCP sent segments again, as it often does while finding a path's speed";
            let step = "If it is slower than it should be, look for drops";
            Finding::info("counters.tcp-retry", Cause::PACKET_LOSS, summary)
                .next_command(step, "ip -s link; tc -s qdisc")
        }
    };
    finding.confidence(Confidence::Likely)
}

/// The kinds of trouble among `rises`, in the order of their findings.
///
/// A message that finds no receive is sent again, and drivers count that as they count a loss. So
/// there is no loss where late receives account for the retries.
pub(crate) fn classes<'a>(rises: impl Iterator<Item = (&'a str, u64)>) -> Vec<CounterClass> {
    let mut most = BTreeMap::new();
    for (class, rise) in rises.filter_map(|(name, rise)| Some((class(name)?, rise))) {
        let largest: &mut u64 = most.entry(class).or_default();
        *largest = rise.max(*largest);
    }
    let late = most.get(&CounterClass::NotReady).copied().unwrap_or(0);
    most.retain(|&class, &mut rise| rise > 0 && (class != CounterClass::Loss || rise / 2 >= late));
    most.into_keys().collect()
}

/// Whether a rise of this counter means loss, errors or congestion.
pub fn is_trouble_counter(counter: &str) -> bool {
    class(counter).is_some() || CM_RETRIES.contains(&counter)
}

/// A finding for each kind of trouble that the hosts' counters show.
pub fn counter_findings(hosts: &[Host], audience: Audience) -> Vec<Finding> {
    let named = hosts.iter().map(|host| (host.role.to_string(), &host.counters));
    let with_our_advice = |(finding, _): (Finding, u64)| {
        let step = "The receiving thread fell behind: give it a CPU of its own (--cpu, --peer-cpu), or use --op write";
        let applies =
            audience == Audience::OurCommand && finding.cause == Cause::RECEIVER_NOT_READY;
        finding.next_if(applies, step)
    };
    of_counters(named.collect()).into_iter().map(with_our_advice).collect()
}

/// Returns how many messages the hosts' connection managers sent again, and a finding if any were.
pub fn cm_retries(hosts: &[Host], run: &RunContext<'_>) -> (u64, Option<Finding>) {
    let (mut total, mut evidence) = (0u64, Vec::new());
    for host in hosts {
        let retries = host.counters.iter().filter(|(name, _)| CM_RETRIES.contains(&name.as_str()));
        for (name, &count) in retries {
            total = total.saturating_add(count);
            evidence.push(format!("{}: {name} rose by {count}", host.role));
        }
    }
    let summary = format!(
        "The connection managers sent {} again; each retry holds a connection up for seconds",
        counted(total, "message")
    );
    let command = format!("{} --burst 1", run.rerun("connect"));
    let one_at_a_time = NextStep::with_command("Tell a lossy link from an overrun server", command);
    let finding = Finding::warning("counters.cm-retries", Cause::PACKET_LOSS, summary)
        .confidence(Confidence::Likely)
        .next_if(run.audience == Audience::OurCommand, one_at_a_time)
        .next("These counters cover the whole port, so another program's retries show here too");
    (total, (total > 0).then_some(Finding { evidence, ..finding }))
}

/// Where a peer or a link has died, turns the findings about retries into evidence for that.
/// Packets for a dead peer are sent again too, which does not mean that the network loses any.
/// Damaged packets do mean that, so their finding stays.
pub fn fold_retries(findings: &mut Vec<Finding>) {
    let fatal_causes = [Cause::PEER_LOST, Cause::LINK_DOWN, Cause::MANAGEMENT_QUEUE_DEAD];
    let is_fatal = |it: &Finding| fatal_causes.contains(&it.cause);
    let is_retry = |it: &mut Finding| {
        it.cause == Cause::PACKET_LOSS && it.severity != Severity::Error && it.rule != DAMAGE
    };
    if findings.iter().any(is_fatal) {
        let retries: Vec<_> =
            findings.extract_if(.., is_retry).flat_map(|it| it.evidence).collect();
        if let Some(fatal) = findings.iter_mut().find(|it| is_fatal(it)) {
            fatal.evidence.extend(retries);
        }
    }
}

/// Gives a finding for each kind of trouble, with the largest rise among its counters. `rises`
/// pairs the name of a host or rank with how far its counters rose.
pub(crate) fn of_counters(rises: Vec<(String, &Counters)>) -> Vec<(Finding, u64)> {
    const MOST_LINES: usize = 12;
    let all = rises.iter().flat_map(|(whose, counters)| {
        counters.iter().map(move |(name, rise)| (whose, name, *rise))
    });
    let classes = classes(all.clone().map(|(_, name, rise)| (name.as_str(), rise)));
    let finding = |wanted: CounterClass| {
        let risen = all.clone().filter(|(_, name, _)| class(name) == Some(wanted));
        let line =
            |(whose, name, rise)| format!("{whose}: {name} rose by {}", units::grouped(rise));
        let evidence = risen.clone().take(MOST_LINES).map(line).collect();
        Some((Finding { evidence, ..of_class(wanted) }, risen.map(|(.., rise)| rise).max()?))
    };
    classes.into_iter().filter_map(finding).collect()
}

/// Reports the messages of an unreliable transport that did not arrive. That is only a note if the
/// sender ran with no limit on its rate.
pub fn lost_messages(latency: &[LatencyRow], bandwidth: &[BandwidthRow]) -> Option<Finding> {
    let of_latency = latency.iter().filter_map(|row| Some((row.lost?, row.round_trip_ns.count)));
    let of_bandwidth = bandwidth.iter().filter_map(|row| Some((row.lost?, row.messages)));
    let add = |(lost, arrived): (u64, u64), row: (u64, u64)| {
        (lost.saturating_add(row.0), arrived.saturating_add(row.1))
    };
    let (lost, arrived) = of_latency.chain(of_bandwidth).filter(|row| row.0 > 0).fold((0, 0), add);
    let sent = counted(lost.saturating_add(arrived), "message");
    let summary = format!("{} of {sent} did not arrive", units::grouped(lost));
    let finding = Finding::new("run.messages-lost", Cause::PACKET_LOSS, summary);
    let is_unlimited = latency.iter().all(|row| row.lost.unwrap_or(0) == 0)
        && bandwidth.iter().all(|row| row.rate_limit_bits_per_second.is_none());
    (lost > 0).then(|| match is_unlimited {
        true => finding
            .severity(Severity::Info)
            .evidence("nothing slows an unreliable sender, so it may only have outrun the link or the receiver")
            .next("To see whether the path itself loses packets, set a --rate below the bandwidth shown"),
        false => finding.severity(Severity::Warning).next("Look for drops at both ends and on the switches between"),
    })
}

#[cfg(test)]
mod tests {
    use model::{Machine, Role};

    use super::*;

    fn causes(names: &[&str]) -> Vec<String> {
        let mut host = Host::new(Role::Client, &Machine::default(), None, None);
        host.counters = names.iter().map(|name| (name.to_string(), 3)).collect();
        let findings = counter_findings(&[host], Audience::OurCommand);
        findings.iter().map(|finding| finding.cause.to_string()).collect()
    }

    /// The mlx5 names are synthetic input: no such adapter has been run.
    #[test]
    fn only_counters_that_mean_trouble_make_findings() {
        let harmless =
            ["port_xmit_data", "sent_pkts", "ack_deferred", "port_xmit_wait", "out_of_seq_request"];
        assert_eq!(causes(&harmless), [""; 0]);
        assert_eq!(causes(&["packet_seq_err", "local_ack_timeout_err"]), ["packet-loss"]);
        assert_eq!(causes(&["out_of_buffer"]), ["receiver-not-ready"]);
        assert_eq!(causes(&["rcvd_rnr_err", "completer_retry_err"]), ["receiver-not-ready"]);
        assert_eq!(causes(&["ethtool/rx_prio3_pause", "np_cnp_sent"]), ["congestion"; 2]);
    }

    #[test]
    fn broadcom_and_intel_counters_are_known() {
        for name in ["oos_drop_count", "rx_roce_discards", "rx_roce_errors", "RTO", "CRC errors"] {
            assert_eq!(causes(&[name]), ["packet-loss"], "{name}");
        }
        for name in ["rx_out_of_buffer", "RNR sent"] {
            assert_eq!(causes(&[name]), ["receiver-not-ready"], "{name}");
        }
        for name in ["rx_cnp_pkts", "RxECNMrkd"] {
            assert_eq!(causes(&[name]), ["congestion"], "{name}");
        }
        assert_eq!(causes(&["rx_roce_good_pkts", "active_qps", "InRdmaWrites"]), [""; 0]);
    }
}
