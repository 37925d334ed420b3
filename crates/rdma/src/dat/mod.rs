//! uDAPL: dat.conf, and libdat2 with the provider libraries that it calls.
//!
//! Providers are not thread-safe, so an adapter and all that is made on it have one owner: each of
//! [`Adapter`], [`Zone`], [`Queues`] and [`Endpoints`] takes the one before, and `free` returns it.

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

pub use adapter::{Adapter, Zone};
pub use endpoints::{Endpoints, Event};
pub use environment::Setting;
pub use queues::Queues;
pub use registry::loadable;
