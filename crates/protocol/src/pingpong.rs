//! The record that rdma-core's pingpong programs swap over TCP.

use std::net::Ipv6Addr;

use model::Fault;

/// The stock programs' default TCP port.
pub const PORT: u16 = 18515;
/// The length of a record: `LLLL:QQQQQQ:PPPPPP:` and the 32 digits of a GID, all in hex, and a NUL.
pub const RECORD_BYTES: usize = 52;
/// What the client sends once it has the server's record.
pub const DONE: &[u8; 5] = b"done\0";
/// The Q_Key that the stock UD program uses.
pub const QKEY: u32 = 0x1111_1111;

/// What one end needs to know to send to the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PingpongRecord {
    /// The port's LID, which is 0 on RoCE.
    pub lid: u16,
    /// The queue pair's number, in 24 bits.
    pub qpn: u32,
    /// The sequence number of its first packet, in 24 bits.
    pub first_psn: u32,
    /// The port's GID. An end that uses none sends zeros.
    pub gid: Ipv6Addr,
}

impl PingpongRecord {
    /// The [`RECORD_BYTES`] bytes to send.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { lid, qpn, first_psn, gid } = self;
        format!("{lid:04x}:{qpn:06x}:{first_psn:06x}:{:032x}\0", gid.to_bits()).into_bytes()
    }

    /// Returns `None` while `bytes` are only the start of a record. Anything else is refused at its
    /// first wrong byte, so that we never wait for the rest of it.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let fits = |(at, byte): (usize, &u8)| match at {
            4 | 11 | 18 => *byte == b':',
            51.. => *byte == 0,
            _ => byte.is_ascii_hexdigit(),
        };
        if !bytes.iter().enumerate().all(fits) {
            let sent = bytes[..bytes.len().min(RECORD_BYTES)].escape_ascii();
            let reason = format!("it sent \"{sent}\", which is no pingpong address");
            return Err(Fault::protocol(reason));
        }
        let hex = |digits: &[u8]| {
            let values = digits.iter().filter_map(|&digit| char::from(digit).to_digit(16));
            values.fold(0u128, |sum, digit| sum << 4 | u128::from(digit))
        };
        Ok((bytes.len() >= RECORD_BYTES).then(|| Self {
            lid: hex(&bytes[..4]) as u16,
            qpn: hex(&bytes[5..11]) as u32,
            first_psn: hex(&bytes[12..18]) as u32,
            gid: hex(&bytes[19..51]).into(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_stock_layout() {
        let gid = "::ffff:192.0.2.1".parse().unwrap();
        let record = PingpongRecord { lid: 3, qpn: 0x11, first_psn: 0xabcdef, gid };
        assert_eq!(record.to_bytes(), b"0003:000011:abcdef:00000000000000000000ffffc0000201\0");
        assert!(PingpongRecord::parse(b"GET /").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_record_reads_back_only_when_whole_and_sound(
            lid: u16, qpn in 0..1u32 << 24, first_psn in 0..1u32 << 24, gid: u128, at in 0..RECORD_BYTES,
        ) {
            let record = PingpongRecord { lid, qpn, first_psn, gid: gid.into() };
            let mut bytes = record.to_bytes();
            prop_assert_eq!(PingpongRecord::parse(&bytes), Ok(Some(record)));
            prop_assert_eq!(PingpongRecord::parse(&bytes[..at]), Ok(None));
            bytes[at] = b'+';
            prop_assert!(PingpongRecord::parse(&bytes).is_err());
        }
    }
}
