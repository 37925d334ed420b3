//! Internal to rdmalens's tests: stands between a client and its server, and changes what they say.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result};
pub use model::Role;
use protocol::frame::{Opener, Sealer};
use protocol::handshake::{GREETING_BYTES, Greeting, Handshake, PROOF_BYTES};
use protocol::{Key, Message};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy)]
pub enum Alteration {
    /// Each end seems a later release to the other: every object has a field more.
    NewerFields,
    /// Spoils a message from this end, once a test holds its resources.
    Spoil(Role, Damage),
    /// Spoils the first answer of a drop-in's server, which has no handshake and no frames.
    SpoilRecord(Damage),
}

#[derive(Debug, Clone, Copy)]
pub enum Damage {
    Junk,
    Truncated,
    Oversized,
}

/// Objects whose keys are data, so that one more is no unknown field.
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

/// Joins each caller to `server`, for ever. `tell` gets the name of each message that was changed.
pub fn run(
    listener: &TcpListener,
    server: &str,
    key: &str,
    alteration: Alteration,
    tell: &(dyn Fn(&str) + Sync),
) {
    thread::scope(|scope| {
        for client in listener.incoming().flatten() {
            scope.spawn(move || {
                if let Err(error) = join(&client, server, key, alteration, tell) {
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
    tell: &(dyn Fn(&str) + Sync),
) -> Result<()> {
    let server = &TcpStream::connect(server).with_context(|| format!("cannot reach {server}"))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    if let Alteration::SpoilRecord(damage) = alteration {
        return spoil_record(client, server, damage, tell);
    }
    let handshake = overhear(client, server, key)?;
    thread::scope(|scope| {
        for (sender, from, to) in [(Role::Client, client, server), (Role::Server, server, client)] {
            let codec = (handshake.session(sender).0, handshake.session(sender.other()).1);
            scope.spawn(move || {
                // Either end may hang up at any time, which the other then learns.
                let _ = relay(from, to, codec, sender, alteration, tell);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    });
    Ok(())
}

/// Passes the handshake on unchanged.
fn overhear(client: &TcpStream, server: &TcpStream, key: &str) -> Result<Handshake> {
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
    tell: &dyn Fn(&str),
) -> Result<()> {
    let mut bytes = [0; 8192];
    while let count @ 1.. = from.read(&mut bytes)? {
        opener.feed(&bytes[..count]);
        while let Ok(Some(message)) = opener.open() {
            let mut json = serde_json::to_value(&message)?;
            let name = json["message"].as_str().unwrap_or_default().to_owned();
            match alteration {
                Alteration::Spoil(end, damage)
                    if end == sender && matches!(message, Message::Prepare | Message::Prepared) =>
                {
                    tell(&name);
                    // The junk is well sealed, so it gets as far as the JSON reader.
                    let junk = sealer.seal_json(b"\x1b[2J junk");
                    return spoil(from, to, junk, damage);
                }
                Alteration::NewerFields => {
                    add_fields(&mut json);
                    tell(&name);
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

fn spoil_record(
    client: &TcpStream,
    mut server: &TcpStream,
    damage: Damage,
    tell: &dyn Fn(&str),
) -> Result<()> {
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut { client }, &mut { server }));
        let mut record = vec![0; 1024];
        let length = server.read(&mut record)?;
        record.truncate(length);
        if let Damage::Junk = damage {
            record.fill(0x1b);
        }
        tell("record");
        spoil(server, client, record, damage)
    })
}

/// Sends `whole`, half of it, or far too much; and nothing after that.
fn spoil(mut from: &TcpStream, mut to: &TcpStream, whole: Vec<u8>, damage: Damage) -> Result<()> {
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
