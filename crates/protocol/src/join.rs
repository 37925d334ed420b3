//! The records that the two ends exchange over a test's own TCP socket. `connect --via verbs` connects
//! its queue pairs with them.

use crate::Token;

/// The length of every record: the test's token, and then four big-endian 32-bit words.
pub const RECORD_BYTES: usize = 32;

/// A request about one connection. The server answers with a record of the same kind and slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinRecord {
    /// Connect to the sender's queue pair.
    Join {
        /// The connection's index in the test.
        slot: u32,
        /// The number of the sender's queue pair.
        qpn: u32,
        /// The first packet sequence number that the sender will use.
        first_psn: u32,
    },
    /// Take a connection down.
    Leave {
        /// The connection's index in the test.
        slot: u32,
    },
}

impl JoinRecord {
    /// The record as it is sent, beginning with `token`.
    pub fn to_bytes(self, token: &Token) -> [u8; RECORD_BYTES] {
        let words = match self {
            Self::Join { slot, qpn, first_psn } => [1, slot, qpn, first_psn],
            Self::Leave { slot } => [2, slot, 0, 0],
        };
        let mut bytes = [0; RECORD_BYTES];
        bytes[..16].copy_from_slice(token);
        bytes[16..].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        bytes
    }

    /// It is `None` unless the bytes are a record with this test's `token`.
    pub fn parse(bytes: &[u8; RECORD_BYTES], token: &Token) -> Option<Self> {
        let (words, _) = bytes.strip_prefix(token)?.as_chunks();
        match <[[u8; 4]; 4]>::try_from(words).ok()?.map(u32::from_be_bytes) {
            [1, slot, qpn, first_psn] => Some(Self::Join { slot, qpn, first_psn }),
            [2, slot, ..] => Some(Self::Leave { slot }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_read_back_only_with_their_token(
            slot: u32, qpn: u32, first_psn: u32, token: Token, other: Token,
        ) {
            for record in [JoinRecord::Join { slot, qpn, first_psn }, JoinRecord::Leave { slot }] {
                prop_assert_eq!(JoinRecord::parse(&record.to_bytes(&token), &token), Some(record));
                prop_assert_eq!(JoinRecord::parse(&record.to_bytes(&token), &other), None);
            }
        }
    }
}
