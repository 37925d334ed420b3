//! Tests of the binary that need no QEMU guest, but are slow or need Debian packages: Chromium,
//! OpenSSH, ibsim, Python, procps, or the RDMA headers and libraries.

#[allow(dead_code, reason = "each test target uses only some of the shared helpers")]
#[path = "../common/harness.rs"]
mod harness;
#[path = "../common/listeners.rs"]
mod listeners;
#[allow(dead_code, reason = "each test target uses only some of the shared helpers")]
#[path = "../common/results.rs"]
mod results;

mod browser;
mod fabric;
mod pages;
mod profile_signals;
mod ssh;
mod sshd;
mod strict;
mod terminal;
mod widths;
