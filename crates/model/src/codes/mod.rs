//! The numbers of the RDMA stack, and the words that programs print for them.

pub mod cm;
pub mod dat;
pub mod errno;
pub mod events;
pub mod network_direct;
pub mod status;
pub mod vendor;
