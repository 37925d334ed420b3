//! Counts and times a program's verbs and rdma_cm calls, from inside it.
//!
//! Built twice. With `cfg(preloaded)` it is a shared library with no Rust runtime, which takes the
//! place of the exported calls (`exported`, `lookups`, `references`) and patches the providers'
//! function tables (`data_path`). Built by cargo, it gives the profiler that library and the layout
//! of its `ledger`.
//! Internal to rdmalens.

#![cfg_attr(preloaded, no_std)]
#![allow(unsafe_code)]
// Cargo's build checks the hooks, and exports none of them.
#![cfg_attr(not(preloaded), allow(dead_code))]

// The generated layouts name `::std`.
#[cfg(preloaded)]
extern crate self as std;
#[cfg(preloaded)]
pub(crate) use {bare::os, core::mem, core::option, core::ptr};

mod account;
#[cfg(any(preloaded, test))]
mod bare;
mod data_path;
mod exported;
pub mod ledger;
mod loader;
mod lookups;
mod objects;
mod references;
mod symbols;
mod system;

#[cfg(not(preloaded))]
use abi::rdma;
#[cfg(preloaded)]
use bare::rdma;

#[cfg(not(preloaded))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preloaded.so"));
