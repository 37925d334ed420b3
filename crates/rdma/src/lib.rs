//! libibverbs, librdmacm, libibumad, libdat2 and the GPUs' libraries behind safe types that own their resources.
//! Internal to rdmalens.
//!
//! Each library is loaded when it is first needed, so the binary starts on a machine that has none.
//! Each type keeps alive whatever must outlive it. Values can therefore be dropped in any order,
//! and the resources are still freed in the order that verbs requires. A failed call gives a
//! [`model::Fault`] that names it. This crate measures nothing and judges nothing.
//!
//! - [`verbs`] moves data. A [`verbs::DeviceList`] opens a [`verbs::DeviceContext`]. On it you make
//!   a [`verbs::ProtectionDomain`], a [`verbs::CompletionQueue`], a [`verbs::MemoryRegion`] and a
//!   [`verbs::QueuePair`]. You post a [`verbs::WorkRequest`], and poll for its
//!   [`verbs::WorkCompletion`].
//! - [`mlx5`] posts and polls without libmlx5, by writing and reading the adapter's queues.
//! - [`gpu`] gives a GPU's memory in place of the host's, as a [`gpu::GpuRegion`].
//! - [`cm`] connects queue pairs by IP address. A [`cm::CmId`] is one connection or listener, and
//!   its [`cm::EventChannel`] reports each step as a [`cm::CmEvent`].
//! - [`umad`] sends management datagrams, with which `fabric` asks switches and adapters.
//! - [`dat`] is uDAPL. A [`dat::conf::DatEntry`] from dat.conf opens a [`dat::DatAdapter`], and
//!   [`dat::Endpoints`] holds the connections.

#![warn(missing_docs)]

#[allow(unsafe_code)]
pub mod cm;
pub mod dat;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
pub mod gpu;
#[allow(unsafe_code)]
pub mod mlx5;
mod open_files;
#[allow(unsafe_code)]
pub mod socket;
#[allow(unsafe_code)]
pub mod umad;
#[allow(unsafe_code)]
pub mod verbs;

pub use open_files::ensure_spare_files;
