//! Counts and times a program's verbs and rdma_cm calls, from inside it.
//!
//! This crate is built twice. With `cfg(preloaded)`, `build.rs` makes it a shared library that has
//! no Rust runtime. That library takes the place of the functions that libibverbs, librdmacm and
//! libmlx5 export (`exported`, `lookups`, `references`), and patches the providers' tables of functions
//! (`data_path`).
//!
//! Built by cargo, it gives the profiler that library as [`LIBRARY`], and the layout of
//! [`counters::SharedCounters`], the file in which the library counts.
//!
//! Internal to rdmalens.

#![cfg_attr(preloaded, no_std)]
#![allow(unsafe_code)]
#![warn(missing_docs)]
// Cargo's build compiles the hooks only to check them, and exports none.
#![cfg_attr(not(preloaded), allow(dead_code))]

// The generated layouts name `::std`.
#[cfg(preloaded)]
extern crate self as std;
#[cfg(preloaded)]
pub(crate) use {core::mem, core::option, core::ptr, without_std::os};

pub mod counters;
mod data_path;
mod exported;
mod loader;
mod lookups;
mod objects;
mod references;
mod slow_calls;
mod symbols;
mod system;
mod this_thread;
#[cfg(any(preloaded, test))]
mod without_std;

#[cfg(not(preloaded))]
use abi::rdma;
#[cfg(preloaded)]
use without_std::rdma;

/// The shared library. The profiler writes it to a file and names that in `LD_PRELOAD`.
#[cfg(not(preloaded))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preloaded.so"));
