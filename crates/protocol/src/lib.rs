//! The bytes that the two ends of a run exchange. This crate does no I/O, reads no clock and draws no
//! random numbers: its callers pass those in. It is internal to rdmalens.
//!
//! A control connection begins with a [`handshake`], in which both ends prove that they hold the same
//! [`Key`]. After that, each [`Message`] travels in a [`frame`] with a MAC. A client asks for a test
//! with [`Message::Run`], and the server ends it with an [`Outcome`]. [`cluster`] has what a
//! coordinator asks of its nodes. `docs/protocol.md` describes all of this.
//!
//! The other modules are smaller formats: the [`announcement`] of a server that ssh started, the
//! [`join`] records on a test's own sockets, and the formats of [`dtestcm`] and [`pingpong`].

#![warn(missing_docs)]

pub mod announcement;
pub mod cluster;
pub mod dtestcm;
pub mod frame;
pub mod handshake;
pub mod join;
mod key;
pub mod message;
pub mod pingpong;

pub use key::Key;
pub use message::{Message, Outcome, Token, out_of_turn};
