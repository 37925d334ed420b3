//! The contents of messages, and how they are verified.
//!
//! There is one fixed pattern of bytes. Message number n is the part of it that starts at offset `n
//! % VARIANTS`, which is called its variant. So a sender never rewrites its buffer, and yet each
//! message differs from the one before.

use model::Fault;
use model::transfer::VARIANTS;

/// Returns at least the first `len` bytes of the pattern. No byte is 0, because a checked buffer is
/// wiped with zeros. The first bytes count up from 1, so a message's first byte shows its variant.
pub(super) fn pattern_bytes(len: usize) -> Vec<u8> {
    let mut state = 0x9e37_79b9_7f4a_7c15u64;
    let mut bytes = vec![0; len.max(VARIANTS).next_multiple_of(8)];
    for word in bytes.as_chunks_mut::<8>().0 {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        *word = state.to_le_bytes().map(|byte| byte.max(1));
    }
    bytes.iter_mut().zip(1..=VARIANTS as u8).for_each(|(byte, count)| *byte = count);
    bytes
}

pub(super) fn variant(number: u32) -> usize {
    number as usize % VARIANTS
}

/// The variant that begins with this byte. A damaged byte gives the wrong variant, so the check
/// then fails as it should.
pub(super) fn variant_starting(first: u8) -> usize {
    usize::from(first.wrapping_sub(1)) % VARIANTS
}

/// Compares one piece of a message. `offset` is where the piece starts and `bytes` is the message's
/// size, for the fault's text.
pub(super) fn check(got: &[u8], wanted: &[u8], offset: usize, bytes: usize) -> Result<(), Fault> {
    if got == wanted {
        return Ok(());
    }
    let at = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    let what = format!(
        "in a message of {bytes} bytes, the byte at offset {} is {:#04x} and should be {:#04x}",
        offset + at,
        got[at],
        wanted[at],
    );
    Err(Fault::Corrupt { what })
}

pub(super) fn check_length(got: usize, bytes: usize) -> Result<(), Fault> {
    if got == bytes {
        return Ok(());
    }
    Err(Fault::Corrupt { what: format!("a message of {bytes} bytes arrived with {got}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_differ_from_their_first_byte_and_hold_no_zero() {
        let run = pattern_bytes(100_000);
        assert!(!run.contains(&0) && run.starts_with(&pattern_bytes(24)));
        for number in 0..40 {
            assert_eq!(variant_starting(run[variant(number)]), variant(number));
        }
    }

    #[test]
    fn the_first_wrong_byte_is_named() {
        assert_eq!(check(&[1, 2, 3], &[1, 2, 3], 0, 3), Ok(()));
        let what = check(&[1, 0, 0], &[1, 2, 3], 4096, 8192).unwrap_err().to_string();
        let wanted =
            "in a message of 8192 bytes, the byte at offset 4097 is 0x00 and should be 0x02";
        assert_eq!(what, wanted);
    }
}
