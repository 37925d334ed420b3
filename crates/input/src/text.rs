//! Bytes to text. This is the only place in rdmalens that knows about encodings.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Converts UTF-16 that has a byte-order mark to UTF-8, and drops the mark.
///
/// All other bytes pass through unchecked, so that a large log costs nothing to decode.
pub(crate) fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Decodes a whole file, however an editor or a Windows shell saved it.
///
/// The text has no byte-order marks and no colour codes, and its lines end in `\n` alone. Invalid
/// bytes become U+FFFD, so that one Latin-1 comment does not make the whole file unreadable.
pub fn text(bytes: &[u8]) -> String {
    let mut decoded = Vec::with_capacity(bytes.len());
    decode(bytes).read_to_end(&mut decoded).expect("reading from memory cannot fail");
    let text = lossy_without_colours(&decoded);
    // Files that were joined have a mark at the start of each part, and a file that was converted
    // twice has two carriage returns.
    let text = text.trim_start_matches('\u{feff}').to_owned();
    drop(decoded);
    let line_ends = ["\n\u{feff}", "\r\r\n", "\r\n", "\r"];
    // Most files have none, and looking is many times quicker than copying.
    let has =
        |text: &str, end: &str| memchr::memmem::find(text.as_bytes(), end.as_bytes()).is_some();
    line_ends
        .iter()
        .fold(text, |text, end| if has(&text, end) { text.replace(end, "\n") } else { text })
}

/// Makes a string of a line from [`stream`](crate::stream), without the colour codes that
/// `grep --color` or `jq -C` leave. Invalid bytes become U+FFFD. A clean line is not copied.
pub fn lossy_without_colours(line: &[u8]) -> Cow<'_, str> {
    // `from_utf8` checks valid text several times faster than `from_utf8_lossy` does.
    let text = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
    let Some(first) = text.find('\x1b') else { return text };
    let mut plain = text[..first].to_owned();
    for piece in text[first + 1..].split('\x1b') {
        let is_parameter = |c: char| c.is_ascii_digit() || c == ';';
        let after = piece.strip_prefix('[').map(|it| it.trim_start_matches(is_parameter));
        match after.and_then(|it| it.strip_prefix(['m', 'K'])) {
            Some(rest) => plain += rest,
            None => plain.extend(["\x1b", piece]),
        }
    }
    plain.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_not_text_is_replaced() {
        assert_eq!(text(b"caf\xe9\nb"), "caf\u{fffd}\nb");
        assert_eq!(text(b"\xff\xfea\0b"), "a\u{fffd}");
        assert_eq!(text(b""), "");
    }

    #[test]
    fn without_a_mark_nothing_is_taken_for_utf16() {
        assert_eq!(text(b"a\0b\0"), "a\0b\0");
    }

    #[test]
    fn colour_codes_are_dropped_and_other_escapes_kept() {
        assert_eq!(text(b"\x1b[01;31m\x1b[Knode\x1b[m[1-2]\x1b[0m\r\n"), "node[1-2]\n");
        assert_eq!(text(b"a\x1b[2J\x1b"), "a\x1b[2J\x1b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_way_of_saving_reads_the_same(clean in "[ -~\nµ語🙂]{1,40}") {
            for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
                let saved = clean.replace('\n', ending);
                let marked = format!("\u{feff}{saved}");
                let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
                let (little, big): (Vec<u8>, Vec<u8>) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
                for bytes in [saved.as_bytes(), marked.as_bytes(), &little, &big] {
                    prop_assert_eq!(&text(bytes), &clean);
                }
            }
        }
    }
}
