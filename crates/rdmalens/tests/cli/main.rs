//! The binary as a user runs it, over TCP on loopback, so on any machine.

mod browser;
mod cluster;
mod connect;
mod explain;
mod failures;
mod formats;
mod gates;
mod hangup;
mod harness;
mod listening;
mod manual;
mod newer_peer;
mod outputs;
mod pages;
mod profile;
mod profile_arguments;
mod profile_probes;
mod profile_signals;
mod results;
mod serve;
mod ssh;
mod sshd;
mod strict;
mod transfer;
mod usage;
