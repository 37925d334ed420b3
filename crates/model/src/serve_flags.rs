//! How a server was started. Advice to start it again repeats these flags, so that the new server is
//! no more open than the old one.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::limits::{Limit, Limits};

/// The TCP port of the control connection, unless the user gives another.
pub const DEFAULT_PORT: u16 = 18520;

/// The flags of a running `serve`. They are values and not text, since they come from a peer and go
/// into a command that the user may paste.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ServeFlags {
    /// With none, it listens on every address.
    pub bind: Option<IpAddr>,
    /// The port that it really listens on, even if it asked for any free one.
    pub port: u16,
    /// Whether it exits after one client.
    pub once: bool,
    /// Whether it serves clients that have no key.
    pub open: bool,
    /// The values of the `--max-` flags.
    pub limits: Limits,
}

impl ServeFlags {
    /// A server with the default limits, which demands the key.
    pub fn at(bind: Option<IpAddr>, port: u16) -> Self {
        Self { bind, port, once: false, open: false, limits: Limits::DEFAULT }
    }

    /// The command that starts such a server. It has only the flags that differ from the defaults.
    pub fn command(&self) -> String {
        let mut line = "rdmalens serve".to_owned();
        line.extend((self.port != DEFAULT_PORT).then(|| format!(" --port {}", self.port)));
        line.extend(self.bind.map(|address| format!(" --bind {address}")));
        line.extend(self.once.then_some(" --once"));
        line.extend(self.open.then_some(" --open"));
        for &limit in Limit::ALL {
            let amount = amount(&self.limits, limit);
            if amount != self::amount(&Limits::DEFAULT, limit) {
                line += &format!(" --max-{limit} {}", exactly(limit, amount));
            }
        }
        line
    }
}

fn amount(limits: &Limits, limit: Limit) -> u64 {
    match limit {
        Limit::Clients => limits.clients,
        Limit::Connections => limits.total.connections,
        Limit::Memory => limits.total.memory_bytes,
        Limit::Threads => limits.total.threads,
        Limit::Time => limits.time_ns,
    }
}

/// Writes an amount as the flag takes it, in the largest unit that needs no rounding.
fn exactly(limit: Limit, amount: u64) -> String {
    let units: &[(u64, &str)] = match limit {
        Limit::Memory => &[(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")],
        Limit::Time => &[(60_000_000_000, "m"), (1_000_000_000, "s"), (1_000_000, "ms"), (1, "ns")],
        _ => &[],
    };
    let (scale, unit) =
        units.iter().find(|(scale, _)| amount.is_multiple_of(*scale)).unwrap_or(&(1, ""));
    format!("{}{unit}", amount / scale)
}
