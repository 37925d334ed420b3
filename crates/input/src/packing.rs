//! Compressed input, which is recognised by its first bytes and never by its name.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::text::decode;

/// Enough bytes to recognise every packing.
const MAGIC_BYTES: u64 = 8;

/// Unpacks and decodes `raw` as it is read, in constant memory.
///
/// The bytes that come out are meant as UTF-8, but are not checked: invalid sequences, NULs, colour
/// codes and line ends are as the file has them. A read fails where a gzip file is cut short.
///
/// A packing that we cannot read is refused with a command that can. `retry` ends that command: for
/// `| rdmalens explain`, the advice is `xzcat FILE | rdmalens explain`.
pub fn stream<'a>(mut raw: impl Read + 'a, retry: &str) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    let count = raw.by_ref().take(MAGIC_BYTES).read_to_end(&mut start)?;
    let refuse =
        |tool| io::Error::other(format!("only gzip is unpacked; try: {tool} FILE {retry}"));
    let is_gzip = match start[..] {
        [0x1f, 0x8b, ..] => true,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => return Err(refuse("xzcat")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(refuse("zstdcat")),
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..] => return Err(refuse("bzcat")),
        [b'P', b'K', 3, 4, ..] => return Err(refuse("unzip -p")),
        _ => false,
    };
    // An input that has ended is not read again, since a terminal would wait for a second Ctrl-D.
    let rest = raw.take(if (count as u64) < MAGIC_BYTES { 0 } else { u64::MAX });
    let whole = Cursor::new(start).chain(rest);
    let unpacked: Box<dyn Read> = if is_gzip {
        log::debug!("the input is packed with gzip");
        Box::new(MultiGzDecoder::new(whole))
    } else {
        Box::new(whole)
    };
    Ok(decode(unpacked))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(raw: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream(raw, "| more")?.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(bytes).unwrap();
        packer.finish().unwrap()
    }

    #[test]
    fn joined_gzip_files_are_unpacked_and_then_decoded() {
        let joined = [gzip(b"\xff\xfea\0"), gzip(b"b\0")].concat();
        assert_eq!(read(&joined[..]).unwrap(), b"ab");
        assert!(read(&joined[..joined.len() - 1]).is_err());
    }

    #[test]
    fn other_packings_are_refused_even_if_a_pipe_splits_their_first_bytes() {
        let error = read(b"BZ".chain(&b"h51AY&SY"[..])).unwrap_err();
        assert_eq!(error.to_string(), "only gzip is unpacked; try: bzcat FILE | more");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn invalid_utf8_and_nuls_pass_through(nuls in 1..20usize, rest: Vec<u8>) {
            let bytes = [vec![0; nuls], rest].concat();
            prop_assert_eq!(&read(&bytes[..])?, &bytes);
            prop_assert_eq!(&read(&gzip(&bytes)[..])?, &bytes);
        }
    }
}
