//! The machines and files here are synthetic.

use std::time::Duration;

use model::QpType;
use model::machine::{LinkKind, PortName};

use super::*;

fn port(device: &str, gigabits: u64, ip: &str) -> Port {
    let (ip, interface) = (ip.parse().unwrap(), device.into());
    let address =
        Address { ip, prefix: 24, interface, interface_index: 2, interface_mtu: None, ipoib: None };
    Port {
        bits_per_second: Some(gigabits * 1_000_000_000),
        addresses: vec![address],
        ..Port::new(PortName { device: device.into(), port: 1 }, LinkKind::Roce, "active")
    }
}

/// Runs `choose` with `-P provider` and a dat.conf of cma `entries`. Returns the device and the
/// name that it picked.
fn pick(
    provider: &str,
    entries: Option<&[(&str, &str)]>,
    choose: impl for<'a> Fn(&AdapterChooser<'a>) -> Result<ChosenAdapter<'a>, Fault>,
) -> Result<String, String> {
    let down = Port { state: "down".into(), ..port("down", 400, "127.0.9.1") };
    let (slow, fast) = (port("slow", 25, "127.0.1.1"), port("fast", 100, "127.0.2.1"));
    let ports = vec![down, slow, fast, port("six", 200, "2001:db8::1")];
    let options = &DtestcmOptions {
        host: None,
        provider: provider.into(),
        qp_type: QpType::Rc,
        count: 1,
        burst: 1,
        port: 1,
        many_listeners: false,
        wait: false,
        delay: Duration::ZERO,
        verbose: false,
        timeout: None,
    };
    let line = |(name, ip): &(&str, &str)| {
        format!("{name} u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"{ip} 0\" \"\"\n")
    };
    let text = entries.map(|entries| entries.iter().map(line).collect::<String>());
    let conf = Ok(text.map(|text| DatConf::parse("dat.conf", text.as_bytes())));
    let machine = &Machine { ports, ..Machine::default() };
    let adapter =
        choose(&AdapterChooser { options, machine, conf }).map_err(|it| it.to_string())?;
    Ok(format!("{} as {}", adapter.direct.unwrap().port.name.device, adapter.name))
}

#[test]
fn a_server_takes_its_entry_or_the_route_or_the_fastest() {
    let server = |provider, entries, dialled_ip: &str| {
        pick(provider, entries, |chooser| chooser.for_server(dialled_ip.parse().ok()))
    };
    assert_eq!(server(DEFAULT_PROVIDER, None, "").unwrap(), "fast as ofa-v2-ib0");
    assert_eq!(server("other", None, "127.0.7.1").unwrap(), "fast as other");
    assert_eq!(server(DEFAULT_PROVIDER, None, "127.0.1.1").unwrap(), "slow as ofa-v2-ib0");

    let entries =
        Some(&[(DEFAULT_PROVIDER, "127.0.9.1"), ("s", "127.0.1.1"), ("f", "127.0.2.1")][..]);
    assert_eq!(server("s", entries, "127.0.2.1").unwrap(), "slow as s");
    assert_eq!(server(DEFAULT_PROVIDER, entries, "").unwrap(), "fast as f");
    assert_eq!(server("other", entries, "").unwrap_err(), "dat.conf has no entry named other");
    let refusal = server("d", Some(&[("d", "127.0.9.1")]), "").unwrap_err();
    assert_eq!(refusal, "dat.conf, line 1: d is for down port 1, which is down");
}

#[test]
fn a_client_of_our_own_server_chooses_only_if_no_entry_was_asked_for() {
    let client = |provider| {
        pick(provider, Some(&[("s", "127.0.1.1")]), |chooser| {
            let (address, flags) = (([127, 0, 2, 2], 0).into(), Some(chooser.options.flags(true)));
            chooser
                .for_client(&DtestcmRecord { address, provider: "x".into(), flags }, address.ip())
        })
    };
    assert_eq!(client(DEFAULT_PROVIDER).unwrap(), "fast as x");
    assert!(client("y").unwrap_err().contains("no entry named y"));
}

#[test]
fn a_client_takes_the_servers_entry_or_its_own_or_the_servers_subnet() {
    let client = |provider, entries, (name, ip): (&str, &str)| {
        let address = SocketAddr::new(ip.parse().unwrap(), 0);
        let record = DtestcmRecord { address, provider: name.into(), flags: None };
        pick(provider, entries, |chooser| chooser.for_client(&record, [127, 0, 7, 1].into()))
    };
    let entries = Some(&[("s", "127.0.1.1"), ("f", "127.0.2.1")][..]);
    assert_eq!(client("s", entries, ("f", "127.0.2.2")).unwrap(), "fast as f");
    assert_eq!(client("s", entries, ("x", "127.0.1.2")).unwrap(), "slow as s");
    assert_eq!(client("y", None, ("x", "127.0.1.2")).unwrap(), "slow as x");
    assert!(client("y", entries, ("x", "127.0.1.2")).unwrap_err().contains("no entry named x"));
    assert_eq!(client("y", None, ("x", "127.0.8.2")).unwrap(), "fast as x");
    // No route leads there from a loopback address.
    assert!(client("y", None, ("x", "198.51.100.2")).unwrap_err().contains("has a route"));
}
