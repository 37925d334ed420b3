//! How the program uses its queues, compared with what a benchmark would do.

use model::machine::Port;
use model::profile::{Layer, Part, PostedOperation, Traffic};
use model::shell;
use model::{Cause, Confidence, Finding, QpType, units};

/// Fewer requests than this say nothing about how a program uses its queues.
const FEWEST_REQUESTS: u64 = 100;
/// Every adapter can send this much inline.
const INLINE_BYTES: u64 = 64;
const SMALL_BYTES: u64 = 4096;

/// Notes on settings that probably cost the program bandwidth or latency.
pub(super) fn poor_values(part: &Part, ports: &[Port]) -> Vec<Finding> {
    let traffic = part.traffic().filter(|it| it.requests >= FEWEST_REQUESTS);
    let Some((traffic, bytes)) = traffic.and_then(|it| Some((it, it.payload_bytes()?))) else {
        return Vec::new();
    };
    let note = |rule: &'static str, summary: String, step: &str| {
        Finding::info(rule, Cause::TRAFFIC_SHAPE, summary)
            .confidence(Confidence::Possible)
            .next(step)
    };
    let of_device = ports.iter().filter(|port| Some(&port.name.device) == traffic.device.as_ref());
    let port_mtu = of_device.filter(|port| port.is_active()).map(|port| port.mtu_bytes).min();
    let mtus = traffic.mtu_bytes.zip(port_mtu);
    let (size, depth) = (units::rough_size(bytes), traffic.outstanding);
    // A middleware decides how many requests are in flight, and the program cannot change that.
    let depth = depth.filter(|_| part.main_totals().only(&[Layer::Middleware]).next().is_none());
    // Inlining helps the many small requests, whichever size carries the data.
    let (may_inline, usual) =
        (may_inline(traffic.usual_operation()), traffic.usual_bytes().unwrap_or(0));
    let notes = [
        mtus.filter(|&(path, port)| path < port && bytes > path.into()).map(|(path, port)| {
            note("traffic.small-mtu", format!("The path MTU is {path}, and the port allows {port}"), "If the other end allows it too, set path_mtu from ibv_query_port's active_mtu")
        }),
        (may_inline && (1..=INLINE_BYTES).contains(&usual) && traffic.inlined * 2 < traffic.requests).then(|| {
            note("traffic.not-inline", format!("Messages of {} are not sent inline, which costs an adapter a read over PCIe for each", units::size(usual)), "Ask for max_inline_data, and set IBV_SEND_INLINE")
        }),
        (bytes <= SMALL_BYTES && traffic.requests_a_signal() < 2.0 && depth.is_some_and(|depth| depth >= 16.0)).then(|| {
            note("traffic.all-signalled", "Every request is signalled, though many are in flight".into(), "Signal one in 16, and post several with one call")
        }),
        (bytes > SMALL_BYTES && depth.is_some_and(|depth| depth < 1.5)).then(|| {
            note("traffic.one-in-flight", format!("Only one message of {size} is in flight at a time, so the link idles between them"), "For bandwidth, post the next before the last completes")
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// Only sends and writes carry data that can be put in the request itself.
fn may_inline(operation: Option<PostedOperation>) -> bool {
    matches!(operation, Some(PostedOperation::Send | PostedOperation::Write))
}

/// The `bandwidth` command that posts as the program does for most of its bytes.
pub(super) fn benchmark_command(traffic: &Traffic) -> Option<String> {
    let op = match traffic.payload_operation()? {
        PostedOperation::Atomic => "fetch-add",
        PostedOperation::Other => return None,
        op => op.name(),
    };
    let bytes = traffic.payload_bytes()?.max(1);
    let whole = |mean: f64| (mean.round() as u32).clamp(1, 4096);
    // If most requests are control messages, the means describe those and not the data.
    let is_usual = traffic.usual_bytes() == traffic.payload_bytes();
    let means = [traffic.requests_a_post(), traffic.requests_a_signal()];
    let [batch, signal_every] = means.map(|mean| if is_usual { whole(mean) } else { 1 });
    let mut flags = vec![format!("rdmalens bandwidth HOST --op {op} --size {bytes}")];
    flags.extend(traffic.qp_type.filter(|it| *it != QpType::Rc).map(|it| format!("--type {it}")));
    let depth = traffic
        .outstanding
        .filter(|_| is_usual)
        .map(|mean| whole(mean).max(batch).max(signal_every));
    flags.extend(depth.map(|depth| format!("--depth {depth}")));
    flags.push(format!("--batch {batch} --signal-every {signal_every}"));
    if may_inline(traffic.payload_operation()) {
        let inline = if is_usual && traffic.inlined * 2 > traffic.requests { bytes } else { 0 };
        flags.push(format!("--inline {inline}"));
    }
    // rdma_cm chooses the MTU itself, so `--mtu` needs `--via verbs`.
    flags.extend(traffic.mtu_bytes.map(|bytes| format!("--via verbs --mtu {bytes}")));
    let device = traffic.device.as_deref().map(|name| shell::name(name, "DEVICE"));
    flags.extend(device.map(|name| format!("--device {name}")));
    Some(flags.join(" "))
}
