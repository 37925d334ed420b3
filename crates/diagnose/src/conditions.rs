//! Findings about conditions that did not fail a run, but may have changed its figures.

use model::machine::{LinkKind, Port};
use model::text::counted;
use model::{Cause, Finding, Host, NextStep, PathRequest, units};

/// The note for a server that was started with `--open`, and so has no key.
pub fn open_server() -> Finding {
    let summary = "The server is open to anyone, and did not prove that it holds the key";
    Finding::info("server.open", Cause::OPEN_SERVER, summary)
}

/// The note for a test that waited for the server, or ran beside `shared_with` other tests there.
pub fn shared_server(shared_with: u64, waited_ns: u64) -> Option<Finding> {
    let waited = format!("waited {} for other tests on the server", units::time(waited_ns));
    let summary = match (shared_with, waited_ns) {
        (0, 0) => return None,
        (0, _) => format!("This test {waited}"),
        (others, _) => {
            let waited = if waited_ns > 0 { format!("{waited}, then ") } else { String::new() };
            let others = counted(others, "other test");
            format!("This test {waited}shared the server with {others}, which may have slowed it")
        }
    };
    Some(Finding::info("server.shared", Cause::SHARED_SERVER, summary))
}

/// The note for data connections that reached the server without this test's token.
pub fn refused_connections(count: u64) -> Option<Finding> {
    let refused = counted(count, "data connection");
    let summary = format!("The server refused {refused} without this test's token");
    let finding = Finding::info("server.refused-connections", Cause::STRANGER_REFUSED, summary);
    (count > 0).then_some(finding)
}

/// Warns if the two ports of a path have different MTUs. Our tests use the lower one.
pub fn mtu_mismatch(client: &Port, server: &Port) -> Option<Finding> {
    let (ours, theirs) = (client.mtu_bytes, server.mtu_bytes);
    let summary =
        format!("The two ports' MTUs differ, so the path can use at most {}", ours.min(theirs));
    let (role, lower) = if ours < theirs { ("client", client) } else { ("server", server) };
    let risk = "Programs that do not compare MTUs may fail here";
    let remedy = match lower.kind {
        LinkKind::InfiniBand => {
            format!("{risk}. The subnet manager sets them: see its configuration").into()
        }
        _ => NextStep::with_command(
            format!("{risk}. If the switches allow it, on the {role}"),
            format!("ip link set {} mtu 9000", lower.interface_for_shell()),
        ),
    };
    let finding = Finding::warning("run.mtus-differ", Cause::MTU_MISMATCH, summary)
        .evidence(format!("client: {} has MTU {ours}", client.name))
        .evidence(format!("server: {} has MTU {theirs}", server.name))
        .next(remedy);
    (ours != theirs).then_some(finding)
}

/// Warns if an end used another GID index, MTU, service level or traffic class than was asked for.
pub fn ignored_settings(request: &PathRequest, host: &Host) -> Option<Finding> {
    let service = request.service;
    let gid_index = request.end(host.role).gid_index;
    let settings = [
        ("GID index", gid_index.map(u32::from), host.gid_index.map(u32::from)),
        ("MTU", service.mtu_bytes, host.mtu_bytes),
        ("service level", service.sl.map(u32::from), host.sl.map(u32::from)),
        ("traffic class", service.tclass.map(u32::from), host.tclass.map(u32::from)),
    ];
    let differs = |(name, asked, got): (&str, Option<u32>, Option<u32>)| {
        let (asked, got) = asked.zip(got).filter(|(asked, got)| asked != got)?;
        Some(format!("{name} {asked} was asked for, and {got} was used"))
    };
    let evidence: Vec<String> = settings.into_iter().filter_map(differs).collect();
    let summary = format!("The {} did not get a setting that was asked for", host.role);
    let finding = Finding::warning("run.setting-ignored", Cause::SETTING_IGNORED, summary)
        .next("rdma_cm picks the RoCE version and path itself: --via verbs sets them by hand");
    (!evidence.is_empty()).then_some(Finding { evidence, ..finding })
}
