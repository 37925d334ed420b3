//! Tests that cannot run here say so by name, instead of passing in silence.

use std::env;
use std::fs::File;
use std::io::Write;

use crate::say;

/// Names a file that gains a line for each skip, so that `cargo xtask test` can list them.
pub const SKIP_LOG_VARIABLE: &str = "RDMALENS_SKIP_LOG";

/// Returns whether `CI=true` is set, in which case no test may be skipped for a missing package.
pub fn in_ci() -> bool {
    env::var_os("CI").is_some_and(|value| value == "true")
}

/// Reports that a test leaves out `what` because of `why`. Panics when `CI=true`.
#[track_caller]
pub fn skip(what: &str, why: &str) {
    assert!(!in_ci(), "CI may not skip {what}: {why}");
    record(what, why);
}

pub(crate) fn record(what: &str, why: &str) {
    let line = format!("{what}: {why}").replace('\n', " ");
    say(&format!("Skipped {line}"));
    if let Some(path) = env::var_os(SKIP_LOG_VARIABLE) {
        let log = File::options().create(true).append(true).open(&path);
        log.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()))
            .unwrap_or_else(|error| panic!("cannot record a skip in {}: {error}", path.display()));
    }
}
