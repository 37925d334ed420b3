//! Internal to rdmalens: real Linux RDMA without hardware, as Soft-RoCE in QEMU guests.
//! `docs/lab.md` is the manual.
//!
//! A [`Lab`] is a set of guests, each a [`Node`] that runs commands. Tests get one from
//! [`on_shared_guests`]; tasks and benchmarks call [`Lab::prepare`] and [`Lab::boot`].

#![warn(missing_docs)]

mod channel;
mod cleanup;
mod folder;
mod image;
mod lab;
mod lock;
mod network;
mod node;
mod options;
mod output;
pub mod packages;
mod process;
mod qemu;
mod skip;
mod testing;
mod tool;
mod wire;

pub use folder::{DAT_CONF, KEY, SHARED_FOLDER};
pub use image::Kernel;
pub use lab::{Lab, MAX_HOSTS};
pub use node::{Node, held_by_programs, until_all_is_freed};
pub use options::LabOptions;
pub use output::GuestOutput;
pub use process::{DEFAULT_LIMIT, NewOutput, Process};
pub use skip::{SKIP_LOG_VARIABLE, in_ci, skip};
pub use testing::{available, on_own_guests, on_shared_guests};
pub use tool::{bounded, quote, text_of};

/// Prints a message at once. The test harness would capture an `eprintln!` and show it only later.
fn say(message: &str) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// Locks a mutex even after a panic, since failing tests unwind through this crate.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
