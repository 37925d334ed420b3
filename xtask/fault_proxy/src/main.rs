//! The fault proxy as a program, for the guests of `cargo xtask faults`.

use std::net::TcpListener;

use anyhow::{Result, bail};
use model::Role;
use rdmalens_fault_proxy::{Alteration, Damage};

const USAGE: &str = "usage: rdmalens-fault-proxy SERVER PORT \
                     (newer fields | client|server|record junk|truncated|oversized)";

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [server, port, what, how] = &words[..] else { bail!(USAGE) };
    let damage = || match how.as_str() {
        "junk" => Ok(Damage::Junk),
        "truncated" => Ok(Damage::Truncated),
        "oversized" => Ok(Damage::Oversized),
        _ => bail!(USAGE),
    };
    let alteration = match what.as_str() {
        "newer" => Alteration::NewerFields,
        "client" => Alteration::DamageMessage(Role::Client, damage()?),
        "server" => Alteration::DamageMessage(Role::Server, damage()?),
        "record" => Alteration::DamageRecord(damage()?),
        _ => bail!(USAGE),
    };
    let (key, server) = (std::env::var("RDMALENS_KEY")?, format!("{server}:{port}"));
    let listener = TcpListener::bind(("0.0.0.0", port.parse()?))?;
    println!("listening");
    rdmalens_fault_proxy::run(&listener, &server, &key, alteration, &|name| {
        println!("changed {name}")
    });
    Ok(())
}
