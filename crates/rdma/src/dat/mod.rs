//! uDAPL: dat.conf, and libdat2 with the provider libraries that it calls.
//!
//! Providers are not thread-safe, so an adapter and all that is made on it have one owner: each of
//! [`DatAdapter`], [`ProtectionZone`], [`EventDispatchers`] and [`Endpoints`] takes the one before, and `free` returns it.

#[allow(unsafe_code)]
mod adapter;
pub mod conf;
#[allow(unsafe_code)]
mod endpoints;
#[allow(unsafe_code)]
mod environment;
#[allow(unsafe_code)]
mod queues;
#[allow(unsafe_code)]
mod registry;

pub use adapter::{DatAdapter, ProtectionZone};
pub use endpoints::{EndpointEvent, Endpoints};
pub use environment::EnvironmentVariable;
pub use queues::EventDispatchers;
pub use registry::loadable;
