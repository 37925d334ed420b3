//! What a server allows.

use serde::{Deserialize, Serialize};

use crate::{text, units};

named_enum! {
    /// Each is set by the flag `--max-NAME` of `serve`.
    pub enum Limit {
        Clients,
        Connections,
        Memory,
        Threads,
        Time,
    }
}

impl Limit {
    /// An amount with its unit.
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Memory if amount >= 1 << 24 => {
                units::size(amount.checked_next_multiple_of(1 << 20).unwrap_or(amount))
            }
            Self::Memory => units::size(amount),
            Self::Time => units::round_time(amount),
            _ => text::counted(amount, self.to_string().trim_end_matches('s')),
        }
    }

    pub(crate) fn exceeded(self, asked: u64, allowed: u64) -> String {
        let most = self.show(allowed);
        match self {
            Self::Clients => format!("the server is full, with {most}"),
            // What a test that was stopped at the limit would have taken is not known.
            Self::Time if asked <= allowed => {
                format!("a test must end within {most}, its set-up and warm-up included")
            }
            _ => format!("{} asked for; the limit is {most}", self.show(asked)),
        }
    }
}

/// What a test holds on the server while it runs, or the most that all tests together may hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub connections: u64,
    pub memory_bytes: u64,
    pub threads: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub clients: u64,
    pub total: Demand,
    /// For each test.
    pub time_ns: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        clients: 128,
        total: Demand { connections: 100_000, memory_bytes: 8 << 30, threads: 1024 },
        time_ns: 3_600_000_000_000,
    };
}
