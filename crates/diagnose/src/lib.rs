//! Evidence in, findings out. It opens no file and asks no device.
//!
//! Internal to rdmalens.

mod advice;
mod bare;
pub mod cluster;
mod compare;
mod conditions;
mod counter_table;
mod doctor;
mod drop_in;
mod dump;
mod evidence;
mod fallback;
mod gate;
mod log;
mod losses;
#[cfg(test)]
mod manual;
mod port_faults;
pub mod profile;
pub mod rails;
mod rules;
mod run;
mod run_context;
mod saved;

pub use advice::Audience;
pub use bare::{Code, explain_codes};
pub use compare::compare;
pub use conditions::{
    ignored_settings, mtu_mismatch, open_server, refused_connections, shared_server,
};
pub use doctor::{compare_ends, judge_machines, only_large_messages_fail};
pub use drop_in::{DropInFailure, DropInRun};
pub use fallback::{refuse_tcp_fallback, tcp_fallback};
pub use gate::judge;
pub use log::LogReader;
pub use losses::{cm_retries, counter_findings, fold_retries, is_trouble_counter, lost_messages};
pub use run::{cause_of_fault, explain_fault, explain_fault_in, explain_faults};
pub use run_context::RunContext;
pub use saved::warn_of_newer_result;

/// Begins a sentence, unless with a name such as `mlx5_0` or `uDAPL`.
fn capital(text: &str) -> String {
    if !text.split(' ').next().unwrap_or_default().chars().all(|c| c.is_ascii_lowercase()) {
        return text.to_owned();
    }
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
