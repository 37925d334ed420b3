//! The measurement engines and their transports. Internal to rdmalens.

pub mod connect;
mod cpu_log;
mod loan;
pub mod net;
mod peer;
mod progress;
mod sleeper;
mod sockets;
mod stop;
mod threads;
mod timed;
pub mod transfer;

pub use peer::PeerLink;
pub use progress::Progress;
pub use stop::StopFlags;
pub use timed::Timed;

/// From the kernel's generator, which cannot fail once the machine has booted.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// Random, so that a stray packet of an earlier run is out of sequence.
fn random_psn() -> u32 {
    u32::from_ne_bytes(random()) & 0xff_ffff
}
