#![no_main]

use libfuzzer_sys::Corpus;

// Keep only inputs that parse. Otherwise the corpus would fill with variants of invalid JSON.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| -> Corpus {
    if checks::saved(bytes) { Corpus::Keep } else { Corpus::Reject }
});

libfuzzer_sys::fuzz_mutator!(|room: &mut [u8], size: usize, most: usize, seed: u32| {
    checks::json::mutate(room, size, most, seed)
        .unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(room, size, most))
});
