//! What a run between two hosts shows of their rails.

mod fewer;
mod merge;
mod speed;
mod unmeasured;

pub use fewer::{WhyFewerRails, no_rail_in_common, with_fewer_rails};
pub use merge::merge_alike;
use model::ceiling::Limiter;
use model::machine::Port;
use model::path::DeviceRequest;
use model::{Cause, Finding, Machine, Severity, units};
pub use speed::{RetestedRail, SlowRails};
pub use unmeasured::unmeasured;
pub(crate) use unmeasured::unready_port;

use crate::doctor::{Shortfall, shortfall};

/// The step for a user who knows that these rails are not in use.
pub(crate) fn how_to_leave_out(ports: &[DeviceRequest]) -> String {
    let names: Vec<String> = ports.iter().map(DeviceRequest::to_string).collect();
    let list = format!("^{}", names.join(","));
    format!(
        "If it is not meant to be in use, leave it out with --device {}",
        model::shell::word(&list)
    )
}

/// Why a bandwidth over so many queue pairs cannot come near the link's rate.
pub fn ceiling(machine: &Machine, port: &Port, queue_pairs: u32) -> Option<Finding> {
    let (ceiling, link) = (port.ceiling()?, units::link_rate(port.bits_per_second?));
    let (most, host) = (units::bit_rate(ceiling.bits_per_second as f64), &machine.name);
    let finding = match ceiling.limiter {
        Limiter::Pcie => Finding::new("TODO", 
            Cause::RATE_CEILING,
            format!("On {host}, PCIe is the ceiling: it carries at most {most}, and the link {link}"),
        )
        .next(format!("See which PCIe link it is, on {host}: rdmalens doctor")),
        Limiter::BondMember if queue_pairs > 1 => return None,
        Limiter::BondMember => Finding::new("TODO", 
            Cause::RATE_CEILING,
            format!(
                "On {host}, one member of the bond is the ceiling: a queue pair gets at most {most} of its {link}"
            ),
        )
        .next("To use every member, give bandwidth several queue pairs, as with --qps 8."),
    };
    Some(finding.evidence(format!("{host}: {port}")).severity(Severity::Info))
}

/// `--via auto` would have taken rdma_cm, and took verbs.
pub fn without_cm(machine: &Machine) -> Option<Finding> {
    let summary =
        format!("This run uses verbs, since rdma_cm cannot be opened on {}", machine.name);
    let finding = Finding::new("TODO", Cause::DEVICE_ACCESS, summary).severity(Severity::Info);
    Some(finding.evidence(machine.no_cm_because.as_ref()?))
}

/// How a rail's port is slower than the best of its machine's, in words that follow its name.
pub fn degraded(machine: &Machine, port: &Port) -> Option<String> {
    let host = &machine.name;
    Some(match shortfall(machine, port)? {
        Shortfall::Link { rate, usual } => {
            format!("runs at {} on {host}, not {}", units::link_rate(rate), units::link_rate(usual))
        }
        Shortfall::Pcie { rate, .. } => {
            format!("is held to {} by PCIe on {host}", units::bit_rate(rate as f64))
        }
    })
}
