//! Fuzzes the fixed-size records of dtestcm, pingpong and `connect --via verbs`.

use protocol::{dtestcm, join, pingpong};

use crate::shown;

/// Gives the input to the parser of each kind of record. Returns whether any accepted it.
pub fn records(bytes: &[u8]) -> bool {
    of_dtestcm(bytes) | of_pingpong(bytes) | of_join(bytes)
}

fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

/// Reads the input as a server's record followed by a client's flags.
fn of_dtestcm(bytes: &[u8]) -> bool {
    let parsed = dtestcm::DtestcmRecord::parse(&padded(bytes));
    let Ok(record) = parsed.inspect_err(|fault| shown::line(&fault.to_string())) else {
        return false;
    };
    shown::line(&record.provider);
    assert_eq!(dtestcm::DtestcmRecord::parse(&record.to_bytes()).as_ref(), Ok(&record));
    let rest = bytes.get(dtestcm::RECORD_BYTES..).unwrap_or_default();
    if let Some((client, server)) = dtestcm::DtestcmFlags::parse(&padded(rest)).zip(record.flags) {
        assert_eq!(client.conflict(client), None);
        client.conflict(server).inspect(|why| shown::line(why));
        assert!(client.first_port == 0 || dtestcm::cm_port(client.first_port) > 0);
    }
    true
}

fn of_pingpong(bytes: &[u8]) -> bool {
    let parsed = pingpong::PingpongRecord::parse(bytes);
    let Ok(Some(record)) = parsed.inspect_err(|fault| shown::line(&fault.to_string())) else {
        return false;
    };
    assert!(record.to_bytes().eq_ignore_ascii_case(&bytes[..pingpong::RECORD_BYTES]));
    true
}

fn of_join(bytes: &[u8]) -> bool {
    const TOKEN: &protocol::Token = b"synthetic token.";
    let Some(record) = join::JoinRecord::parse(&padded(bytes), TOKEN) else { return false };
    assert!(bytes.starts_with(TOKEN));
    assert_eq!(join::JoinRecord::parse(&record.to_bytes(TOKEN), TOKEN), Some(record));
    true
}
