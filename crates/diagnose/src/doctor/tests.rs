//! The rules on synthetic snapshots. Each test spoils one thing on a sound machine.

use model::machine::{Address, Gid, LinkKind, Port, PortName};
use model::snapshot::*;
use model::{Cause, Finding, Machine, Role};

fn port(device: &str, kind: LinkKind, ip: &str) -> Port {
    let ip: std::net::Ipv4Addr = ip.parse().unwrap();
    let gid = Gid { index: 3, value: ip.to_ipv6_mapped(), roce_version: Some(2), interface: None };
    let (ip, interface) = (ip.into(), format!("if-{device}"));
    let address =
        Address { ip, prefix: 24, interface, interface_index: 2, interface_mtu: None, ipoib: None };
    Port {
        bits_per_second: Some(200_000_000_000),
        mtu_bytes: 4096,
        lid: 1,
        gids: vec![gid],
        addresses: vec![address],
        ..Port::new(PortName { device: device.into(), port: 1 }, kind, "active")
    }
}

/// The findings of a sound machine with two ports, once `change` has spoilt it.
fn after(change: impl FnOnce(&mut Snapshot)) -> Vec<String> {
    let infiniband = port("hca0", LinkKind::InfiniBand, "192.0.2.1");
    judged(vec![infiniband, port("hca1", LinkKind::Roce, "198.51.100.1")], change)
}

/// The same for a node with three RoCE rails beside its GPUs.
fn on_gpu_node(change: impl FnOnce(&mut Snapshot)) -> Vec<String> {
    let rail = |number| {
        let mut rail = port(&format!("hca{number}"), LinkKind::Roce, &format!("10.{number}.0.1"));
        rail.adapter.beside_gpu = true;
        rail.adapter.model = Some("15b3:1021".into());
        rail
    };
    judged((0..3).map(rail).collect(), |snapshot| {
        snapshot.gpus = Some(Gpus { amd: 3, redirecting_bridges: Some(vec![]), ..Gpus::default() });
        change(snapshot);
    })
}

fn judged(ports: Vec<Port>, change: impl FnOnce(&mut Snapshot)) -> Vec<String> {
    let link = PcieRate { transfers_per_second: 16_000_000_000, lanes: 16 };
    let pcie =
        PcieLink { address: "0000:41:00.0".into(), current: link, most: link, slot_most: None };
    let device = |port: &Port| DeviceSnapshot {
        name: port.name.device.clone(),
        access: FileAccess::Usable,
        pcie: Some(pcie.clone()),
        ..DeviceSnapshot::default()
    };
    let details = |port: &Port| PortSnapshot {
        name: port.name.clone(),
        answers_any_arp: Some(true),
        ..PortSnapshot::default()
    };
    let mut snapshot = Snapshot {
        devices: ports.iter().map(device).collect(),
        ports: ports.iter().map(details).collect(),
        machine: Machine { ports, ..Machine::default() },
        ..Snapshot::default()
    };
    change(&mut snapshot);
    let findings = super::judge_snapshot(&snapshot, Role::Client);
    assert!(findings.iter().all(|finding| !finding.next_steps.is_empty()), "{findings:?}");
    findings.iter().map(|finding| format!("{} {}", finding.severity, finding.cause)).collect()
}

#[test]
fn a_sound_machine_has_no_finding() {
    assert_eq!(after(|_| {}), [""; 0]);
    assert_eq!(after(|it| it.ports[0].width = Some("2X HDR".into())), [""; 0]);
    assert_eq!(after(|it| it.inherited_limits.open_files = Some(1024)), [""; 0]);
}

#[test]
fn spare_ports_and_old_counts_are_notes() {
    assert_eq!(after(|it| it.machine.ports[1].state = "down".into()), ["info link-down"]);
    let down = after(|it| it.machine.ports.iter_mut().for_each(|port| port.state = "down".into()));
    assert_eq!(down, ["error link-down"; 2]);
    let errors = || [("symbol_error".to_owned(), 9)].into();
    assert_eq!(after(|it| it.ports[0].counts = errors()), ["info packet-loss"]);
    let rising = after(|it| (it.ports[0].counts, it.ports[0].rises) = (errors(), errors()));
    assert_eq!(rising, ["warning packet-loss"]);
}

#[test]
fn links() {
    let unmanaged = after(|it| it.machine.ports[0].state = "init".into());
    assert_eq!(unmanaged, ["warning no-subnet-manager"]);
    assert_eq!(after(|it| it.ports[0].width = Some("1X EDR".into())), ["warning link-degraded"]);
    let narrow = after(|it| it.devices[0].pcie.as_mut().unwrap().current.lanes = 8);
    assert_eq!(narrow, ["warning pcie-degraded"]);
    let one_subnet = after(|it| it.machine.ports[1].addresses[0].ip = [192, 0, 2, 2].into());
    assert_eq!(one_subnet, ["warning wrong-route"]);
}

#[test]
fn flow_control() {
    let with = |pfc: &[u8], default_tclass| {
        let (pfc, global_pause) = (Some(pfc.into()), Some(false));
        let settings = FlowControl { pfc, global_pause, default_tclass, ..FlowControl::default() };
        after(|it| it.ports[1].flow_control = Some(settings))
    };
    assert_eq!(with(&[3], Some(106)), [""; 0]);
    assert_eq!(with(&[3], Some(0)), ["warning flow-control"]);
    assert_eq!(with(&[], None), ["info flow-control"]);
}

#[test]
fn acs_and_the_iommu_matter_between_a_rail_and_its_gpu() {
    assert_eq!(on_gpu_node(|_| {}), [""; 0]);
    let acs = on_gpu_node(|it| it.devices[1].redirecting_bridges = vec!["0000:02:04.0".into()]);
    assert_eq!(acs, ["warning gpu-direct"]);
    assert_eq!(after(|it| it.devices[0].iommu_translates = Some(true)), [""; 0]);
    let translated = |beside_gpu, data_direct| {
        on_gpu_node(|it| {
            it.devices[0].iommu_translates = Some(true);
            for port in &mut it.machine.ports {
                (port.adapter.beside_gpu, port.adapter.data_direct) = (beside_gpu, data_direct);
            }
        })
    };
    assert_eq!(translated(true, false), ["warning gpu-direct"]);
    assert_eq!(translated(false, false), ["info gpu-direct"]);
    assert_eq!(translated(true, true), [""; 0]);
}

#[test]
fn a_rail_that_is_unlike_the_others() {
    assert_eq!(on_gpu_node(|it| it.machine.ports[1].addresses.clear()), ["warning gid-unusable"]);
    assert_eq!(on_gpu_node(|it| it.machine.ports[1].mtu_bytes = 1024), ["warning mtu-mismatch"]);
    let slowed = |model: Option<&str>| {
        on_gpu_node(|it| {
            it.machine.ports.iter_mut().for_each(|port| port.adapter.model = model.map(Into::into));
            it.machine.ports[1].bits_per_second = Some(100_000_000_000);
        })
    };
    assert_eq!(slowed(Some("14e4:1760")), ["warning link-degraded"]);
    // A software device has no model.
    assert_eq!(slowed(None), [""; 0]);
}

#[test]
fn an_uplink_that_every_rail_was_built_with_is_one_note() {
    let with_uplinks = |slot_speed| {
        let link = |transfers_per_second| PcieRate { transfers_per_second, lanes: 16 };
        on_gpu_node(|it| {
            for device in &mut it.devices {
                device.uplinks.push(PcieLink {
                    address: format!("above {}", device.name),
                    current: link(8_000_000_000),
                    most: link(16_000_000_000),
                    slot_most: Some(link(slot_speed)),
                });
            }
        })
    };
    assert_eq!(with_uplinks(8_000_000_000), ["info pcie-degraded"]);
    assert_eq!(with_uplinks(16_000_000_000), ["warning pcie-degraded"; 3]);
}

#[test]
fn a_counter_is_judged_by_its_width() {
    let at = |name: &str, count| after(|it| it.ports[0].counts = [(name.to_owned(), count)].into());
    assert_eq!(at("link_downed", 2), [""; 0]);
    assert_eq!(at("link_downed", 254), ["info packet-loss"]);
    assert_eq!(at("link_downed", 255), ["warning link-flapping"]);
    assert_eq!(at("symbol_error", 255), ["info packet-loss"]);
    assert_eq!(at("symbol_error", 65_535), ["warning packet-loss"]);
    assert_eq!(at("excessive_buffer_overrun_errors", 15), ["warning packet-loss"]);
    for name in ["port_xmit_wait", "port_xmit_data"] {
        assert_eq!(at(name, u32::MAX.into()), [""; 0]);
    }
    let rising = |name: &str| after(|it| it.ports[0].rises = [(name.to_owned(), 1)].into());
    assert_eq!(rising("link_downed"), ["warning link-flapping"]);
    assert_eq!(rising("np_cnp_sent"), ["info congestion"]);
    assert_eq!(rising("port_xmit_wait"), [""; 0]);
    // bnxt_re's, then irdma's.
    for name in ["to_retransmits", "seq_err_naks_rcvd", "RetransSegs", "Nak Sequence Error"] {
        assert_eq!(rising(name), ["warning packet-loss"], "{name}");
    }
    for name in ["tx_cnp_pkts", "cnpHandled"] {
        assert_eq!(rising(name), ["info congestion"], "{name}");
    }
}

#[test]
fn a_rail_that_has_changed_its_link_layer_leaves_a_gpu_without_one() {
    let with = |gpu_count| {
        on_gpu_node(|it| {
            it.machine.gpu_count = gpu_count;
            (it.machine.ports[2].kind, it.machine.ports[2].state) =
                (LinkKind::InfiniBand, "down".into());
        })
    };
    assert_eq!(with(3), ["warning link-down"]);
    assert_eq!(with(4), ["info link-down"]);
    assert_eq!(on_gpu_node(|it| it.machine.gpu_count = 4), ["warning adapter-failure"]);
    assert_eq!(on_gpu_node(|it| it.machine.gpu_count = 6), [""; 0]);
}

#[test]
fn only_iwarp_cannot_do_without_rdma_cm() {
    let on = |kind| {
        on_gpu_node(|it| {
            it.cm_file = FileAccess::Missing;
            it.machine.ports.iter_mut().for_each(|port| port.kind = kind);
        })
    };
    assert_eq!(on(LinkKind::Roce), ["info device-access"]);
    assert_eq!(on(LinkKind::Iwarp), ["warning device-access"]);
}

#[test]
fn a_device_that_fails_or_has_lost_its_driver_is_a_warning() {
    let failed = on_gpu_node(|it| {
        it.machine.ports.pop();
        it.devices[2].unusable = Some(Unusable::Failed);
    });
    assert_eq!(failed, ["warning device-access"]);
    let idle = |driver: Option<&str>| {
        let (address, driver) = ("0000:41:00.0".into(), driver.map(str::to_owned));
        let adapter =
            IdleAdapter { address, driver, model: Some("15b3:1021".into()), beside_gpu: true };
        on_gpu_node(|it| it.idle_adapters.push(adapter))
    };
    assert_eq!(idle(None), ["warning software-missing"]);
    assert_eq!(idle(Some("mlx5_core")), ["info software-missing"]);
}

#[test]
fn a_container_with_one_of_its_hosts_devices_is_sound() {
    let findings = after(|it| {
        it.machine.ports.pop();
        it.devices[1].access = FileAccess::Missing;
    });
    assert_eq!(findings, ["info device-access"]);
}

#[test]
fn no_answer_to_large_messages_alone_points_to_an_mtu() {
    let judged = |small_arrived| {
        let mut findings = [Finding::new("test.no-answer", Cause::PEER_UNREACHABLE, "")];
        let trial = |bytes, ok| TrialMessage { device: None, bytes, ok };
        let trials = [trial(8, small_arrived), trial(16384, false)];
        super::only_large_messages_fail(&trials, &mut findings);
        findings[0].cause.clone()
    };
    assert_eq!([judged(true), judged(false)], [Cause::MTU_MISMATCH, Cause::PEER_UNREACHABLE]);
}

#[test]
fn what_a_snapshot_does_not_know_is_not_judged() {
    let judged = |snapshot| -> Vec<String> {
        let findings = super::judge_snapshot(&snapshot, Role::Client);
        findings.iter().map(|it| format!("{} {}", it.severity, it.rule.id())).collect()
    };
    let of_states = |kind, states: [&str; 2]| {
        let port =
            |n: usize| Port::new(PortName { device: format!("hca{n}"), port: 1 }, kind, states[n]);
        Snapshot::of_ports(vec![port(0), port(1)])
    };
    for &kind in LinkKind::ALL {
        assert_eq!(judged(of_states(kind, ["active"; 2])), [""; 0]);
        assert_eq!(judged(of_states(kind, ["down"; 2])), ["error port.down"; 2]);
    }
    let unmanaged = of_states(LinkKind::InfiniBand, ["active", "init"]);
    assert_eq!(judged(unmanaged), ["warning port.no-subnet-manager"]);
    assert_eq!(judged(Snapshot::default()), ["error device.none"]);
    let unread = Snapshot { unread: vec![SnapshotPart::Ports], ..Snapshot::default() };
    assert_eq!(judged(unread), [""; 0]);
    assert_eq!(on_gpu_node(|it| it.machine.ports[1].mtu_bytes = 0), [""; 0]);
    let without_module = |unread: &[SnapshotPart]| {
        on_gpu_node(|it| (it.gpus.as_mut().unwrap().nvidia, it.unread) = (3, unread.into()))
    };
    assert_eq!(without_module(&[]), ["info gpu-direct"]);
    assert_eq!(without_module(&[SnapshotPart::KernelModules]), [""; 0]);
}

#[test]
fn a_port_beside_a_gpu_is_a_rail_even_if_its_model_is_unknown() {
    let findings = on_gpu_node(|it| {
        it.machine.ports.iter_mut().for_each(|port| port.adapter.model = None);
        it.machine.ports[1].state = "down".into();
    });
    assert_eq!(findings, ["warning link-down"]);
}

/// A release that does not know `Withheld` calls such a device `Failed`.
#[test]
fn a_device_whose_file_is_forbidden_is_a_note() {
    for unusable in [Unusable::Withheld, Unusable::Failed] {
        let findings = after(|it| {
            it.machine.ports.pop();
            (it.devices[1].unusable, it.devices[1].access) =
                (Some(unusable), FileAccess::Forbidden);
        });
        assert_eq!(findings, ["info device-access"]);
    }
}
