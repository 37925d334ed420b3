//! A TCP proxy for rdmalens's own tests. It sits between a client and its server, and changes their
//! messages. [`run`] starts it, and an [`Alteration`] says what it changes.

#![warn(missing_docs)]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
use model::Role;
use protocol::frame::{Opener, Sealer};
use protocol::handshake::{GREETING_BYTES, Greeting, Handshake, PROOF_BYTES};
use protocol::{Key, Message};
use serde_json::{Value, json};

/// The change that the proxy makes to the traffic.
#[derive(Debug, Clone, Copy)]
pub enum Alteration {
    /// Adds an unknown field to every JSON object, so that each end looks like a later release.
    NewerFields,
    /// Damages a message from this end, at a point where the test already holds its resources.
    DamageMessage(Role, Damage),
    /// Damages the first answer of a drop-in's server, whose protocol has no handshake and no
    /// frames.
    DamageRecord(Damage),
}

/// How a message is damaged. The proxy forwards nothing more from that sender afterwards.
#[derive(Debug, Clone, Copy)]
pub enum Damage {
    /// Replaces the contents with bytes that do not parse.
    Junk,
    /// Sends the first half, and then closes that direction of the connection.
    Truncated,
    /// Sends twice as many bytes as the largest message may have.
    Oversized,
}

/// The JSON objects that are maps. A key added to one would be more data, and not an unknown field.
const MAPS: [&str; 9] = [
    "activity_ns",
    "counters",
    "counts",
    "libraries",
    "missing_libraries",
    "operations",
    "rises",
    "setup",
    "unusable",
];

/// Forwards each connection on `listener` to `server`, and never returns. It calls `on_change` with the
/// name of each message that it changes.
pub fn run(
    listener: &TcpListener,
    server: &str,
    key: &str,
    alteration: Alteration,
    on_change: &(dyn Fn(&str) + Sync),
) {
    thread::scope(|scope| {
        for client in listener.incoming().flatten() {
            scope.spawn(move || {
                if let Err(error) = join(&client, server, key, alteration, on_change) {
                    eprintln!("fault_proxy: {error:#}");
                }
            });
        }
    });
}

fn join(
    client: &TcpStream,
    server: &str,
    key: &str,
    alteration: Alteration,
    on_change: &(dyn Fn(&str) + Sync),
) -> Result<()> {
    let server = &TcpStream::connect(server).with_context(|| format!("cannot reach {server}"))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    if let Alteration::DamageRecord(damage) = alteration {
        return damage_record(client, server, damage, on_change);
    }
    let handshake = relay_handshake(client, server, key)?;
    thread::scope(|scope| {
        for (sender, from, to) in [(Role::Client, client, server), (Role::Server, server, client)] {
            let codec = (handshake.session(sender).0, handshake.session(sender.other()).1);
            scope.spawn(move || {
                // An error here means that an end has hung up. The shutdown below tells the other
                // end.
                let _ = relay(from, to, codec, sender, alteration, on_change);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    });
    Ok(())
}

/// Forwards the handshake unchanged, and derives the session's keys from it.
fn relay_handshake(client: &TcpStream, server: &TcpStream, key: &str) -> Result<Handshake> {
    let pass = |mut from: &TcpStream, mut to: &TcpStream, length| -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        from.read_exact(&mut bytes)?;
        to.write_all(&bytes)?;
        Ok(bytes)
    };
    let greeting = |from, to| {
        Greeting::parse(&pass(from, to, GREETING_BYTES)?).ok().flatten().context("no greeting")
    };
    let (clients, servers) = (greeting(client, server)?, greeting(server, client)?);
    pass(client, server, PROOF_BYTES)?;
    pass(server, client, PROOF_BYTES)?;
    Ok(Handshake::new(Key::new(key.as_bytes()), &clients, &servers))
}

fn relay(
    mut from: &TcpStream,
    mut to: &TcpStream,
    (mut sealer, mut opener): (Sealer, Opener),
    sender: Role,
    alteration: Alteration,
    on_change: &dyn Fn(&str),
) -> Result<()> {
    let mut bytes = [0; 8192];
    while let count @ 1.. = from.read(&mut bytes)? {
        opener.feed(&bytes[..count]);
        while let Ok(Some(message)) = opener.open() {
            let mut json = serde_json::to_value(&message)?;
            let name = json["message"].as_str().unwrap_or_default().to_owned();
            match alteration {
                Alteration::DamageMessage(end, damage)
                    if end == sender && matches!(message, Message::Prepare | Message::Prepared) =>
                {
                    on_change(&name);
                    // The junk has a valid MAC, so it reaches the receiver's JSON reader.
                    let junk = sealer.seal_json(b"\x1b[2J junk");
                    return send_bad(from, to, junk, damage);
                }
                Alteration::NewerFields => {
                    add_fields(&mut json);
                    on_change(&name);
                }
                _ => {}
            }
            to.write_all(&sealer.seal_json(&serde_json::to_vec(&json)?))?;
        }
    }
    Ok(())
}

fn add_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_fields),
        Value::Object(fields) => {
            let inner = fields.iter_mut().filter(|(name, _)| !MAPS.contains(&name.as_str()));
            inner.for_each(|(_, value)| add_fields(value));
            fields.insert("from_a_later_release".into(), json!({"list": [1, "two", null]}));
        }
        _ => {}
    }
}

fn damage_record(
    client: &TcpStream,
    mut server: &TcpStream,
    damage: Damage,
    on_change: &dyn Fn(&str),
) -> Result<()> {
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut { client }, &mut { server }));
        let mut record = vec![0; 1024];
        let length = server.read(&mut record)?;
        record.truncate(length);
        if let Damage::Junk = damage {
            record.fill(0x1b);
        }
        on_change("record");
        send_bad(server, client, record, damage)
    })
}

/// Sends the damaged form of `whole`, and discards all that the sender says afterwards.
fn send_bad(
    mut from: &TcpStream,
    mut to: &TcpStream,
    whole: Vec<u8>,
    damage: Damage,
) -> Result<()> {
    match damage {
        Damage::Junk => to.write_all(&whole)?,
        Damage::Oversized => to.write_all(&vec![0xff; 2 * protocol::frame::MAX_MESSAGE_BYTES])?,
        Damage::Truncated => {
            to.write_all(&whole[..whole.len() / 2])?;
            to.shutdown(Shutdown::Write)?;
        }
    }
    std::io::copy(&mut from, &mut std::io::sink())?;
    Ok(())
}
