//! The two ends of a run.

named_enum! {
    /// One of the two ends of a run. As a number, it indexes arrays that hold a value for each end.
    pub enum Role {
        /// The end that dials, and drives the tests.
        Client,
        /// The end that waits for clients.
        Server,
    }
}

impl Role {
    /// The role of the opposite end.
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}
