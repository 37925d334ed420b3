//! Control messages, authentication and the older tools' wire formats. Bytes in, bytes out: no I/O,
//! clock or randomness. `docs/protocol.md` describes the control protocol.
//!
//! Internal to rdmalens.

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
