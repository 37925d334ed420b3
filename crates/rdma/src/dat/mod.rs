//! uDAPL: dat.conf, and libdat2 with the provider libraries that it calls.
//!
//! Providers are not thread-safe, so an adapter and everything made on it have one owner.
//! [`ProtectionZone`] takes the [`DatAdapter`], [`EventDispatchers`] takes the zone, and
//! [`Endpoints`] takes the dispatchers. Each has a `free` method that returns what it took, so that
//! every step of a teardown can be timed.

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
