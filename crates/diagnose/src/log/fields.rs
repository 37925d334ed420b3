//! The variable parts of a report: how each is spelt, and what it tells.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use model::codes::{dat, network_direct, status};
use model::fault::Side;
use model::machine::LinkKind;

use super::formats;
use super::passage::{BREAK, WRAP, is_filler};
use super::vocabulary::{self, Words};
use crate::dump;

/// What a report told. The first reading of a field stands.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Fields {
    pub status: Option<u32>,
    pub vendor_err: Option<u32>,
    pub hardware_syndrome: Option<u8>,
    pub qpn: Option<u32>,
    pub side: Option<Side>,
    pub operation: Option<&'static str>,
    pub call: Option<&'static str>,
    pub errno: Option<i32>,
    /// A connection-manager event, or an asynchronous one, or uDAPL's.
    pub event: Option<u32>,
    pub reason: Option<i32>,
    pub dat_code: Option<u32>,
    pub nd_status: Option<u32>,
    pub words: Vec<u32>,
    pub host: Option<String>,
    pub peer: Option<String>,
    pub address: Option<String>,
    pub device: Option<String>,
    pub link: Option<LinkKind>,
    pub gid: Option<Ipv6Addr>,
    pub peer_gid: Option<Ipv6Addr>,
    pub gid_index: Option<u32>,
    pub timeout: Option<u32>,
    pub size: Option<u64>,
    pub memlock_bytes: Option<Option<u64>>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Value {
    Nothing,
    Status(u32),
    Vendor(u32),
    Hardware(u8),
    Qpn(u32),
    Request(Side, Option<&'static str>),
    Call(&'static str),
    Errno(i32),
    Event(u32),
    Reason(i32),
    DatCode(u32),
    NdStatus(u32),
    Word(u32),
    Host(String),
    Peer(String),
    Address(String),
    Device(String),
    Link(LinkKind),
    Gid(Ipv6Addr),
    PeerGid(Ipv6Addr),
    GidIndex(u32),
    Timeout(u32),
    Size(u64),
    Memlock(Option<u64>),
}

impl Fields {
    pub fn set(&mut self, value: Value) {
        fn first<T>(field: &mut Option<T>, value: T) {
            field.get_or_insert(value);
        }
        match value {
            Value::Nothing => {}
            Value::Status(value) => first(&mut self.status, value),
            Value::Vendor(value) => first(&mut self.vendor_err, value),
            Value::Hardware(value) => first(&mut self.hardware_syndrome, value),
            Value::Qpn(value) => first(&mut self.qpn, value),
            Value::Request(side, operation) => {
                first(&mut self.side, side);
                self.operation = self.operation.or(operation);
            }
            Value::Call(value) => first(&mut self.call, value),
            Value::Errno(value) => first(&mut self.errno, value),
            Value::Event(value) => first(&mut self.event, value),
            Value::Reason(value) => first(&mut self.reason, value),
            Value::DatCode(value) => first(&mut self.dat_code, value),
            Value::NdStatus(value) => first(&mut self.nd_status, value),
            // A template is filled in from its end.
            Value::Word(value) => self.words.insert(0, value),
            Value::Host(value) => first(&mut self.host, value),
            Value::Peer(value) => first(&mut self.peer, value),
            Value::Address(value) => first(&mut self.address, value),
            Value::Device(value) => first(&mut self.device, value),
            Value::Link(value) => first(&mut self.link, value),
            Value::Gid(value) => first(&mut self.gid, value),
            Value::PeerGid(value) => first(&mut self.peer_gid, value),
            Value::GidIndex(value) => first(&mut self.gid_index, value),
            Value::Timeout(value) => first(&mut self.timeout, value),
            Value::Size(value) => first(&mut self.size, value),
            Value::Memlock(value) => first(&mut self.memlock_bytes, value),
        }
    }

    /// Takes from `other` what is not known here.
    pub fn complete(&mut self, other: &Self) {
        macro_rules! take {
            ($($field:ident),+) => { $(if self.$field.is_none() { self.$field.clone_from(&other.$field); })+ };
        }
        take!(vendor_err, hardware_syndrome, qpn, side, operation, errno, peer, device, link);
        take!(gid, peer_gid, gid_index, timeout, size, memlock_bytes);
    }
}

pub(super) enum Field {
    /// Decimal, unless it begins with `0x`, or `is_hex`.
    Number {
        is_hex: bool,
        value: fn(i64) -> Option<Value>,
    },
    /// Eight hex digits.
    Word,
    /// Letters, digits and the given marks.
    Name {
        marks: &'static str,
        value: fn(&str) -> Option<Value>,
    },
    OneOf(&'static LazyLock<Words>),
}

fn within(number: i64, most: u32) -> Option<u32> {
    u32::try_from(number).ok().filter(|&number| number <= most)
}

impl Field {
    /// `name`, or `name:x` for a number in hex that may lack its `0x`.
    pub fn named(name: &str) -> Self {
        let (name, is_hex) = name.strip_suffix(":x").map_or((name, false), |name| (name, true));
        let number = |value| Self::Number { is_hex, value };
        let word = |marks, value| Self::Name { marks, value };
        match name {
            "n" => number(|_| Some(Value::Nothing)),
            "status" => number(|n| within(n, status::ALL.len() as u32 - 1).map(Value::Status)),
            "syndrome" => number(|n| status::of_syndrome(n.try_into().ok()?).map(Value::Status)),
            "dat-status" => number(|n| {
                dat::TRANSFER_STATUSES.get(usize::try_from(n).ok()?)?.1.map(Value::Status)
            }),
            "vendor" => number(|n| within(n, u32::MAX).map(Value::Vendor)),
            "hardware" => number(|n| n.try_into().ok().map(Value::Hardware)),
            "qpn" => number(|n| within(n, 0xff_ffff).map(Value::Qpn)),
            "pingpong-request" => number(|n| match n {
                1 => Some(Value::Request(Side::Recv, None)),
                2 => Some(Value::Request(Side::Send, None)),
                _ => Some(Value::Nothing),
            }),
            "mlx4-opcode" => {
                number(|n| Some(Value::Request(dump::mlx4_side(n.try_into().ok()?)?, None)))
            }
            "errno" => {
                number(|n| within(n.abs(), 133).filter(|&n| n > 0).map(|n| Value::Errno(n as i32)))
            }
            "event" => number(|n| within(n, 0xffff).map(Value::Event)),
            "reason" => number(|n| (-133..=255).contains(&n).then_some(Value::Reason(n as i32))),
            "dat-code" => number(|n| within(n, u32::MAX).map(Value::DatCode)),
            "nd-status" => {
                number(|n| Some(Value::NdStatus(network_direct::of_code(n.try_into().ok()?)?.code)))
            }
            "gid-index" => number(|n| within(n, 1023).map(Value::GidIndex)),
            "timeout" => number(|n| within(n, 31).map(Value::Timeout)),
            "size" => number(|n| n.try_into().ok().map(Value::Size)),
            "memlock" => number(|n| Some(Value::Memlock(n.try_into().ok()))),
            "memlock-kib" => {
                number(|n| Some(Value::Memlock(u64::try_from(n).ok()?.checked_mul(1024))))
            }
            "word" => Self::Word,
            "name" => word("._-", |_| Some(Value::Nothing)),
            "host" => word("._-", |name| host(name).map(Value::Host)),
            "peer" => word("._-:%", |name| host(name).map(Value::Peer)),
            "address" => word(".", |name| host(name).map(Value::Address)),
            "device" => word("_-", |name| host(name).map(Value::Device)),
            "gid" => word(":.", |name| gid(name, 16).map(Value::Gid)),
            "peer-gid" => word(":.", |name| gid(name, 16).map(Value::PeerGid)),
            "decimal-gid" => word(":", |name| gid(name, 10).map(Value::Gid)),
            name => Self::OneOf(vocabulary::named(name)),
        }
    }

    /// Each way to read the field at `at`, best first, with where it ends.
    pub fn readings(&self, text: &[u8], at: usize, is_last: bool) -> Vec<(Value, usize)> {
        let mut start = at + text[at..].iter().take_while(|&&byte| is_filler(byte)).count();
        match self {
            Self::OneOf(words) => words.readings(text, start),
            Self::Word => {
                let spellings = spellings(text, start, false, &|byte| byte.is_ascii_hexdigit());
                let word = |(digits, end): (String, usize)| {
                    let word =
                        u32::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 8)?;
                    Some((Value::Word(word), end))
                };
                spellings.into_iter().filter_map(word).collect()
            }
            Self::Number { is_hex, value } => {
                let (start, radix, sign) = number_start(text, start, *is_hex);
                let is_digit = |byte: u8| char::from(byte).is_digit(radix);
                let number = |(digits, end): (String, usize)| {
                    let number = u64::from_str_radix(&digits, radix).ok()?;
                    Some((value(sign * i64::try_from(number).unwrap_or(i64::MAX))?, end))
                };
                spellings(text, start, is_last, &is_digit).into_iter().filter_map(number).collect()
            }
            Self::Name { marks, value } => {
                // The colons of `::ffff:…` are no filler.
                if marks.contains(':') && text[at..start].ends_with(b"::") {
                    start -= 2;
                }
                let is_part =
                    |byte: u8| byte.is_ascii_alphanumeric() || marks.contains(char::from(byte));
                let name = |(name, end): (String, usize)| Some((value(&name)?, end));
                spellings(text, start, is_last, &is_part).into_iter().filter_map(name).collect()
            }
        }
    }
}

/// Where the digits start, their radix and their sign.
fn number_start(text: &[u8], mut at: usize, is_hex: bool) -> (usize, u32, i64) {
    let is_joint = |at: usize| usize::from(matches!(text.get(at), Some(&(BREAK | WRAP))));
    let sign = if text.get(at) == Some(&b'-') { -1 } else { 1 };
    if sign < 0 {
        at += 1 + is_joint(at + 1);
    }
    let x = at + 1 + is_joint(at + 1);
    match (text.get(at), text.get(x)) {
        (Some(b'0'), Some(b'x' | b'X')) => (x + 1 + is_joint(x + 1), 16, sign),
        _ => (at, if is_hex { 16 } else { 10 }, sign),
    }
}

/// A token that ends its line may go on in the next. Text that follows it in the template tells
/// which; the last field goes on only where the line was cut and the rest stands alone.
fn spellings(
    text: &[u8],
    start: usize,
    is_last: bool,
    is_part: &dyn Fn(u8) -> bool,
) -> Vec<(String, usize)> {
    const LONGEST: usize = 100;
    let run = |from: usize| {
        from + text[from.min(text.len())..]
            .iter()
            .take(LONGEST)
            .take_while(|&&byte| is_part(byte))
            .count()
    };
    let piece = |from: usize, to: usize| String::from_utf8_lossy(&text[from..to]).into_owned();
    let end = run(start);
    if end == start {
        return Vec::new();
    }
    let mut spellings = vec![(piece(start, end), end)];
    let Some(&joint @ (BREAK | WRAP)) = text.get(end) else { return spellings };
    let further = run(end + 1);
    if further > end + 1 && (!is_last || (joint == WRAP && may_follow_field(&text[further..]))) {
        let joined = (piece(start, end) + &piece(end + 1, further), further);
        spellings.insert(usize::from(joint == BREAK), joined);
    }
    spellings
}

/// Whether a report could go on so, where `12:00:01` or `5 epochs` begins a line of its own.
fn may_follow_field(rest: &[u8]) -> bool {
    match rest {
        [b':', digit, ..] => !digit.is_ascii_digit(),
        [] | [BREAK | WRAP | b',' | b';' | b':' | b')' | b']' | b'<', ..] => true,
        [b' ', b'(' | b'[' | b'-', ..] => true,
        [b' ', word @ ..] => {
            let word = word.split(|byte| is_filler(*byte)).next().unwrap_or_default();
            word.contains(&b'_')
                || (word.len() >= 3 && formats::has_letters(&word.to_ascii_lowercase()))
        }
        _ => false,
    }
}

/// It goes into commands, so it must not look like an option. A scope means nothing elsewhere.
fn host(name: &str) -> Option<String> {
    let name = name.split('%').next()?.trim_end_matches(['.', ':']);
    let is_unknown = matches!(name, "" | "0.0.0.0" | "unknown");
    (!is_unknown && !name.starts_with('-')).then(|| name.to_owned())
}

/// As an IPv6 address, or as sixteen bytes in `radix`.
fn gid(text: &str, radix: u32) -> Option<Ipv6Addr> {
    let bytes: Option<Vec<u8>> =
        text.split(':').map(|byte| u8::from_str_radix(byte, radix).ok()).collect();
    let sixteen = bytes.and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
    sixteen.map(Ipv6Addr::from).or_else(|| text.parse().ok())
}
