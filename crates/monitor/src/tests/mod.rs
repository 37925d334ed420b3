//! The tracker and the rules together, on a synthetic node and with a synthetic clock.

mod counters;
mod links;
mod memory;
mod node;
mod probes;
