//! The binary on Soft-RoCE, between two guests. Node 1 is the client and node 2 the server.

mod connect;
mod doctor;
mod explain;
mod failures;
mod harness;
mod monitor;
mod old_library;
mod pingpong;
mod rails;
mod transfer;
mod transfer_failures;
