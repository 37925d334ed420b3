//! Compares text by its letters alone, so that a message matches however it was spaced or wrapped.

use itertools::Itertools;

/// Joins two lines when the first one ended by itself.
pub(crate) const BREAK: u8 = b'\n';
/// Joins two lines when the first is as wide as any near it, and so may have been cut.
pub(crate) const WRAP: u8 = b'\r';

/// Whether comparisons skip this byte. Versions of a program often differ in just these.
pub(crate) fn is_filler(byte: u8) -> bool {
    matches!(byte, b' ' | BREAK | WRAP | b'=' | b':' | b',')
}

/// Gives the text in lower case and without fillers.
pub(crate) fn squeeze(text: &[u8]) -> Vec<u8> {
    text.iter().filter(|&&byte| !is_filler(byte)).map(u8::to_ascii_lowercase).collect()
}

/// If the squeezed `letters` come next at `at`, gives the place after them.
pub(crate) fn after_letters(text: &[u8], mut at: usize, letters: &[u8]) -> Option<usize> {
    for letter in letters {
        while is_filler(*text.get(at)?) {
            at += 1;
        }
        if text[at].to_ascii_lowercase() != *letter {
            return None;
        }
        at += 1;
    }
    Some(at)
}

/// The squeezed text of all known messages. It shows whether a line continues a wrapped message.
#[derive(Default)]
pub(crate) struct Dictionary(Vec<u8>);

impl Dictionary {
    pub fn new<'a>(phrases: impl Iterator<Item = &'a [u8]>) -> Self {
        Self(phrases.unique().collect::<Vec<_>>().join(&b' '))
    }

    /// Whether some message has these letters in a row.
    pub fn contains(&self, letters: &[u8]) -> bool {
        memchr::memmem::find(&self.0, letters).is_some()
    }
}
