//! What a server allows.

use serde::{Deserialize, Serialize};

use crate::{text, units};

named_enum! {
    /// One of a server's limits. Each is set by the flag `--max-NAME` of `serve`.
    pub enum Limit {
        /// The clients that are connected at one time.
        Clients,
        /// The queue pairs and sockets of all running tests.
        Connections,
        /// The buffers of all running tests.
        Memory,
        /// The threads of all running tests.
        Threads,
        /// The length of one test.
        Time,
    }
}

impl Limit {
    /// Writes an amount of this limit with its unit. A large size is rounded up to whole MiB.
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

    /// The message for a test that asked for more than is allowed.
    pub(crate) fn exceeded(self, asked: u64, allowed: u64) -> String {
        let most = self.show(allowed);
        match self {
            Self::Clients => format!("the server is full, with {most}"),
            // The test was stopped at the limit, so we do not know how long it would have taken.
            Self::Time if asked <= allowed => {
                format!("a test must end within {most}, its set-up and warm-up included")
            }
            _ => format!("{} asked for; the limit is {most}", self.show(asked)),
        }
    }
}

/// What a test holds on the server while it runs. In [`Limits`], it is the most that all tests
/// together may hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// Queue pairs or sockets.
    pub connections: u64,
    /// The size of the buffers.
    pub memory_bytes: u64,
    /// The threads that move traffic.
    pub threads: u64,
}

/// The limits that protect a server from its clients.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// How many clients may be connected at one time.
    pub clients: u64,
    /// The most that all running tests together may hold.
    pub total: Demand,
    /// The longest that one test may take.
    pub time_ns: u64,
}

impl Limits {
    /// The limits of `serve` with no flags.
    pub const DEFAULT: Self = Self {
        clients: 128,
        total: Demand { connections: 100_000, memory_bytes: 8 << 30, threads: 1024 },
        time_ns: 3_600_000_000_000,
    };
}
