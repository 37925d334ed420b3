//! Fuzzes the readers of host lists and host files.

use std::collections::BTreeSet;

use model::hostlist::{self, MOST_HOSTS};

use crate::shown;

/// Checks that every host read from the input is safe to pass to ssh. Returns whether the input
/// parsed.
pub fn hosts(bytes: &[u8]) -> bool {
    let text = input::text(bytes);
    let read = [hostlist::expand(&text), hostlist::of_file(&text)];
    read.iter().flatten().for_each(|hosts| check(hosts));
    read.iter().any(Result::is_ok)
}

fn check(hosts: &[String]) {
    let distinct = BTreeSet::from_iter(hosts);
    assert!(distinct.len() == hosts.len() && hosts.len() <= MOST_HOSTS);
    for host in hosts {
        // Each host becomes an argument of ssh, so it must not look like an option.
        assert!(!host.is_empty() && !host.starts_with('-') && !host.contains(' '), "{host:?}");
        shown::line(host);
    }
    // Findings name nodes in this form, for the user to paste into --hosts.
    let list = hostlist::compress(hosts.iter().map(String::as_str));
    let again = hostlist::expand(&list).unwrap_or_else(|flaw| panic!("{list}: {flaw}"));
    assert!(BTreeSet::from_iter(&again) == distinct, "{list} names other hosts");
}
