//! The machine: libibverbs, librdmacm and libdat2 behind safe owning types, and its devices,
//! addresses, counters and limits.
//!
//! The libraries are loaded on first use, so the binary starts where there are none. Each type
//! keeps alive whatever must outlive it, so any order of dropping frees in the order verbs demands.
//! Internal to rdmalens.

#[allow(unsafe_code)]
pub mod cm;
pub mod dat;
#[allow(unsafe_code)]
mod ffi;
mod open_files;
#[allow(unsafe_code)]
pub mod socket;
#[allow(unsafe_code)]
pub mod verbs;

pub use open_files::ensure_spare_files;
