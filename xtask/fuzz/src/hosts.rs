//! Host lists and host files.

use std::collections::BTreeSet;

use model::hostlist::{self, MOST_HOSTS};

use crate::shown;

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
        // Each becomes an argument of ssh.
        assert!(!host.is_empty() && !host.starts_with('-') && !host.contains(' '), "{host:?}");
        shown::line(host);
    }
    // Findings name nodes in this form, for the user to paste into --hosts.
    let list = hostlist::compress(hosts.iter().map(String::as_str));
    let again = hostlist::expand(&list).unwrap_or_else(|flaw| panic!("{list}: {flaw}"));
    assert!(BTreeSet::from_iter(&again) == distinct, "{list} names other hosts");
}
