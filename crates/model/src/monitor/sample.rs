//! What is read of a port at every interval.

use std::time::Duration;

use crate::machine::PortName;

/// One value of a counter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    /// The value as the kernel gave it.
    pub value: u64,
    /// When it was read. Each counter has its own time, because firmware may be slow to answer.
    pub at: Duration,
}

/// The counters of one port.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct PortSample {
    /// The port.
    pub name: PortName,
    /// The physical interfaces whose counters are added up in `readings`.
    pub interfaces: Vec<String>,
    /// By the counter's name. One that could not be read is left out.
    pub readings: Vec<(String, Reading)>,
    /// The counters of trouble that the port has, and that could not be read.
    pub unreadable: Vec<String>,
}
