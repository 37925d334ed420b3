//! Messages and counters.
