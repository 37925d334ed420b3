//! What uDAPL's dtestcm puts on the wire: one record over TCP, and a pattern as private data.
//!
//! The record is `LLLL:QQQQQQQQ:SSSSSSSS:AAAAAAAA:provider` and a NUL, in 128 bytes. The stock
//! client ignores what follows the NUL, so our server puts its [`DtestcmFlags`] at the end. Our
//! client answers with its own flags only if it finds those. So a stock end sees nothing new.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use model::text::printable;
use model::{Fault, QpType};

/// The side channel's TCP port. No flag changes it.
pub const PORT: u16 = 15828;
/// The length of a [`DtestcmRecord`] on the wire.
pub const RECORD_BYTES: usize = 128;
/// The length of [`DtestcmFlags`] on the wire.
pub const FLAGS_BYTES: usize = 32;
/// The longest provider name. The stock client copies it into 64 bytes without checking.
pub const MOST_NAME_BYTES: usize = 63;
/// The byte that our client sends when its test has succeeded.
pub const FINISHED: u8 = b'.';
/// The private data of a client's connection request.
pub const REQUEST: [u8; 48] = counting_from(1);
/// The private data of a server's answer.
pub const REPLY: [u8; 48] = counting_from(2);

/// Our flags begin with this. In a stock record, their place holds arbitrary bytes.
const MAGIC: &[u8; 8] = b"rdmalens";

const fn counting_from(first: u8) -> [u8; 48] {
    let (mut bytes, mut at) = ([0; 48], 0);
    while at < bytes.len() {
        bytes[at] = first + at as u8;
        at += 1;
    }
    bytes
}

/// The rdma_cm port that the cma provider gives to a connection qualifier.
pub fn cm_port(qualifier: u32) -> u16 {
    u16::try_from(qualifier).unwrap_or((qualifier % 32_001 + 33_534) as u16)
}

/// Whether the stock client can read this provider name back.
pub fn is_sendable(name: &str) -> bool {
    let is_plain = |c: char| !c.is_whitespace() && !c.is_control();
    (1..=MOST_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain)
}

/// What a server sends to its client on the side channel.
#[derive(Debug, Clone, PartialEq)]
pub struct DtestcmRecord {
    /// The adapter's IPv4 address, with port 0. The ucm provider has an IPv6 address here, whose
    /// port is a LID and whose flow label is a queue pair's number.
    pub address: SocketAddr,
    /// The name of the server's entry in dat.conf.
    pub provider: String,
    /// Present only if the server is ours.
    pub flags: Option<DtestcmFlags>,
}

impl DtestcmRecord {
    /// Panics unless the name of the provider is [sendable](is_sendable).
    pub fn to_bytes(&self) -> [u8; RECORD_BYTES] {
        // The stock program prints each field as it lies in memory, which is in network order.
        let (lid, qpn, scope, ip) = match self.address {
            SocketAddr::V4(v4) => (0, 0, 0, u32::from_ne_bytes(v4.ip().octets())),
            SocketAddr::V6(v6) => (v6.port().to_be(), v6.flowinfo(), v6.scope_id().to_be(), 0),
        };
        assert!(is_sendable(&self.provider), "the name has been checked");
        let text = format!("{lid:04x}:{qpn:08x}:{scope:08x}:{ip:08x}:{}", self.provider);
        let mut bytes = [0; RECORD_BYTES];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        if let Some(flags) = self.flags {
            bytes[RECORD_BYTES - FLAGS_BYTES..].copy_from_slice(&flags.to_bytes());
        }
        bytes
    }

    /// Refuses anything that is not a record, and quotes its start in the fault.
    pub fn parse(bytes: &[u8; RECORD_BYTES]) -> Result<Self, Fault> {
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        let (address, provider) = str::from_utf8(text).ok().and_then(fields).ok_or_else(|| {
            let start = String::from_utf8_lossy(&text[..text.len().min(48)]);
            Fault::protocol(format!("it sent \"{}\", not a dtestcm address", printable(&start)))
        })?;
        let flags = bytes.last_chunk().and_then(DtestcmFlags::parse);
        Ok(Self { address, provider: provider.to_owned(), flags })
    }
}

fn fields(text: &str) -> Option<(SocketAddr, &str)> {
    let mut fields = text.splitn(5, ':');
    let mut number = || u32::from_str_radix(fields.next()?, 16).ok();
    let (lid, qpn, scope, ip) = (u16::try_from(number()?).ok()?, number()?, number()?, number()?);
    let address = match (ip, lid, qpn) {
        (1.., ..) => (Ipv4Addr::from(ip.to_ne_bytes()), 0).into(),
        (0, 1.., 1..) => {
            let (lid, scope) = (u16::from_be(lid), u32::from_be(scope));
            SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, lid, qpn, scope).into()
        }
        _ => return None,
    };
    Some((address, fields.next().filter(|name| is_sendable(name))?))
}

/// The flags on which the two ends must agree. The stock program never exchanges them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DtestcmFlags {
    /// UD with `-u`, and otherwise RC.
    pub qp_type: QpType,
    /// Whether this end uses librdmacm itself, and not a provider of libdat2.
    pub direct: bool,
    /// `-c`: the number of connections.
    pub count: u32,
    /// `-p`: the first connection qualifier.
    pub first_port: u32,
    /// How many qualifiers are used, which follows from `-m` and `-b`.
    pub ports: u32,
    /// `-d`: how long this end keeps the connections open. The ends may differ in this.
    pub delay_ms: u32,
}

impl DtestcmFlags {
    /// The numbers are big-endian.
    pub fn to_bytes(self) -> [u8; FLAGS_BYTES] {
        let mut bytes = [0; FLAGS_BYTES];
        bytes[..8].copy_from_slice(MAGIC);
        (bytes[8], bytes[9]) = ((self.qp_type == QpType::Ud).into(), self.direct.into());
        let words = [self.count, self.first_port, self.ports, self.delay_ms];
        bytes[16..].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        bytes
    }

    /// Returns `None` if the bytes did not come from rdmalens.
    pub fn parse(bytes: &[u8; FLAGS_BYTES]) -> Option<Self> {
        let (words, _) = bytes[16..].as_chunks();
        let words = <[[u8; 4]; 4]>::try_from(words).ok()?;
        let [count, first_port, ports, delay_ms] = words.map(u32::from_be_bytes);
        let qp_type = if bytes[8] == 0 { QpType::Rc } else { QpType::Ud };
        let flags = Self { qp_type, direct: bytes[9] != 0, count, first_port, ports, delay_ms };
        bytes.starts_with(MAGIC).then_some(flags)
    }

    /// Says which flag keeps a client with these flags from finishing with that server, if any.
    pub fn conflict(self, server: Self) -> Option<String> {
        let ports = |flags: Self| {
            let first = u64::from(flags.first_port);
            (first, first + u64::from(flags.ports.max(1)) - 1)
        };
        let show = |flags| match ports(flags) {
            (first, last) if first == last => format!("port {first}"),
            (first, last) => format!("ports {first} to {last}"),
        };
        if self.count != server.count {
            Some(format!("the client has -c {}, and the server -c {}", self.count, server.count))
        } else if self.qp_type != server.qp_type {
            let end = if self.qp_type == QpType::Ud { "client" } else { "server" };
            Some(format!("only the {end} has -u"))
        } else if ports(self).0 < ports(server).0 || ports(self).1 > ports(server).1 {
            let (ours, theirs) = (show(self), show(server));
            Some(format!(
                "by -p, -m and -b the client would connect to {ours}, but the server listens on {theirs}"
            ))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FLAGS: DtestcmFlags = DtestcmFlags {
        qp_type: QpType::Rc,
        direct: true,
        count: 10,
        first_port: 45248,
        ports: 5,
        delay_ms: 0,
    };

    #[test]
    #[cfg(target_endian = "little")]
    fn the_stock_format_is_read_and_written() {
        let text = b"0000:00000000:00000000:020200c0:ofa-v2-ib0\0";
        let mut bytes = [0xa5; RECORD_BYTES];
        bytes[..text.len()].copy_from_slice(text);
        let address = "192.0.2.2:0".parse().unwrap();
        let record = DtestcmRecord { address, provider: "ofa-v2-ib0".into(), flags: None };
        assert_eq!(DtestcmRecord::parse(&bytes), Ok(record.clone()));
        assert!(DtestcmRecord { flags: Some(FLAGS), ..record }.to_bytes().starts_with(text));
    }

    #[test]
    fn private_data_and_ports() {
        assert_eq!((REQUEST[0], REQUEST[47], REPLY[0], REPLY[47]), (1, 48, 2, 49));
        assert_eq!([45_248, 65_535, 65_536].map(cm_port), [45_248, 65_535, 35_068]);
    }

    #[test]
    fn conflicts_name_the_flag() {
        let conflict = |client: DtestcmFlags| client.conflict(FLAGS).unwrap_or_default();
        let within = DtestcmFlags { first_port: 45250, ports: 3, delay_ms: 9, ..FLAGS };
        assert_eq!(conflict(within), "");
        let more = DtestcmFlags { count: 11, ..FLAGS };
        assert!(conflict(more).contains("-c 11, and the server -c 10"));
        let datagrams = DtestcmFlags { qp_type: QpType::Ud, ..FLAGS };
        assert_eq!(conflict(datagrams), "only the client has -u");
        assert!(conflict(DtestcmFlags { ports: 6, ..FLAGS }).contains("ports 45248 to 45253"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_read_back(
            ip in 1u32.., lid in 1u16.., qpn in 1u32.., scope: u32, words: [u32; 4], direct: bool,
            provider in "[!-~]{1,63}|[!-~]{63}",
        ) {
            let [count, first_port, ports, delay_ms] = words;
            let flags = DtestcmFlags { qp_type: QpType::Ud, direct, count, first_port, ports, delay_ms };
            let ucm = SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, lid, qpn, scope);
            for (address, flags) in [((Ipv4Addr::from(ip), 0).into(), Some(flags)), (ucm.into(), None)] {
                let record = DtestcmRecord { address, provider: provider.clone(), flags };
                prop_assert_eq!(DtestcmRecord::parse(&record.to_bytes()), Ok(record));
            }
        }

        #[test]
        fn junk_is_refused_in_printable_words(bytes: [u8; RECORD_BYTES]) {
            let fault = DtestcmRecord::parse(&bytes).unwrap_err();
            prop_assert!(!fault.to_string().contains(char::is_control));
        }
    }
}
