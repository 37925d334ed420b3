//! Synthetic machines: no hardware has been examined.

use model::checkup::*;
use model::machine::{Address, Gid, LinkKind, Port, PortName};
use model::{Cause, Finding, Machine, Role};

fn port(device: &str, kind: LinkKind, ip: &str) -> Port {
    let ip: std::net::Ipv4Addr = ip.parse().unwrap();
    let interface = format!("if-{device}");
    Port {
        name: PortName { device: device.into(), port: 1 },
        kind,
        state: "active".into(),
        bits_per_second: Some(200_000_000_000),
        mtu_bytes: 4096,
        lid: 1,
        gids: vec![Gid {
            index: 3,
            value: ip.to_ipv6_mapped(),
            roce_version: Some(2),
            interface: None,
        }],
        pkeys: Vec::new(),
        addresses: vec![Address {
            ip: ip.into(),
            prefix: 24,
            interface,
            interface_index: 2,
            interface_mtu: None,
            ipoib: None,
        }],
        driver: None,
        firmware: None,
        max_message_bytes: 1 << 30,
        needs_grh: false,
        adapter: Default::default(),
        bond_member_bits_per_second: None,
    }
}

/// The findings of a sound machine with two ports, once `change` has spoilt it.
fn after(change: impl FnOnce(&mut Checkup)) -> Vec<String> {
    let ports = vec![
        port("hca0", LinkKind::InfiniBand, "192.0.2.1"),
        port("hca1", LinkKind::Roce, "198.51.100.1"),
    ];
    let link = PcieLink { transfers_per_second: 16_000_000_000, lanes: 16 };
    let device = |port: &Port| Device {
        name: port.name.device.clone(),
        access: FileAccess::Usable,
        pcie: Some(Pcie { address: "0000:41:00.0".into(), current: link, most: link }),
        ..Device::default()
    };
    let health = |port: &Port| PortHealth {
        name: port.name.clone(),
        answers_any_arp: Some(true),
        ..PortHealth::default()
    };
    let mut checkup = Checkup {
        devices: ports.iter().map(device).collect(),
        ports: ports.iter().map(health).collect(),
        machine: Machine { ports, ..Machine::default() },
        ..Checkup::default()
    };
    change(&mut checkup);
    let result = DoctorResult {
        machines: vec![Examined { role: Role::Client, checkup }],
        trials: Vec::new(),
    };
    let findings = super::examine(&result);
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
    assert_eq!(
        after(|it| it.machine.ports.iter_mut().for_each(|port| port.state = "down".into())),
        ["error link-down"; 2]
    );
    let errors = || [("symbol_error".to_owned(), 9)].into();
    assert_eq!(after(|it| it.ports[0].counts = errors()), ["info packet-loss"]);
    assert_eq!(
        after(|it| (it.ports[0].counts, it.ports[0].rises) = (errors(), errors())),
        ["warning packet-loss"]
    );
}

#[test]
fn links() {
    assert_eq!(
        after(|it| it.machine.ports[0].state = "init".into()),
        ["warning no-subnet-manager"]
    );
    assert_eq!(after(|it| it.ports[0].width = Some("1X EDR".into())), ["warning link-degraded"]);
    assert_eq!(
        after(|it| it.devices[0].pcie.as_mut().unwrap().current.lanes = 8),
        ["warning pcie-degraded"]
    );
    assert_eq!(
        after(|it| it.machine.ports[1].addresses[0].ip = [192, 0, 2, 2].into()),
        ["warning wrong-route"]
    );
}

#[test]
fn flow_control() {
    let with = |pfc: &[u8], default_tclass| {
        let settings = FlowControl {
            pfc: Some(pfc.into()),
            global_pause: Some(false),
            default_tclass,
            ..FlowControl::default()
        };
        after(|it| it.ports[1].flow_control = Some(settings))
    };
    assert_eq!(with(&[3], Some(106)), [""; 0]);
    assert_eq!(with(&[3], Some(0)), ["warning flow-control"]);
    assert_eq!(with(&[], None), ["info flow-control"]);
}

#[test]
fn gpus() {
    let sound = Gpus {
        nvidia: 8,
        amd: 0,
        peer_memory_module: Some("nvidia_peermem".into()),
        redirecting_bridges: Some(vec![]),
    };
    assert_eq!(after(|it| it.gpus = Some(sound.clone())), [""; 0]);
    let redirecting_bridges = Some(vec!["0000:02:04.0".into()]);
    assert_eq!(
        after(|it| it.gpus = Some(Gpus { redirecting_bridges, ..sound.clone() })),
        ["warning gpu-direct"]
    );
    assert_eq!(after(|it| it.devices[0].iommu_translates = Some(true)), [""; 0]);
    assert_eq!(
        after(|it| (it.gpus, it.devices[0].iommu_translates) = (Some(sound), Some(true))),
        ["warning gpu-direct"]
    );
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
fn silence_for_large_messages_alone_is_an_mtu() {
    let judged = |small_arrived| {
        let mut findings = [Finding::new(Cause::PEER_UNREACHABLE, "")];
        let trials = [Trial { bytes: 8, ok: small_arrived }, Trial { bytes: 16384, ok: false }];
        super::only_large_messages_fail(&trials, &mut findings);
        findings[0].cause.clone()
    };
    assert_eq!([judged(true), judged(false)], [Cause::MTU_MISMATCH, Cause::PEER_UNREACHABLE]);
}
