//! The control connection: a TCP connection on which the two ends prove the key, and then exchange
//! [`protocol::Message`]s.
//!
//! A client calls [`dial`] and [`greet_server`], and a server calls [`greet_client`]. Each then makes
//! a [`ControlLink`].

mod greet;
mod link;

pub use greet::{Authenticated, dial, greet_client, greet_server};
pub use link::ControlLink;
