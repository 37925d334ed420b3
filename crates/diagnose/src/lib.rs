//! Evidence in, findings out. It opens no file and asks no device.
//!
//! Internal to rdmalens.

mod bare;
pub mod cluster;
mod compare;
mod conditions;
mod counter_table;
mod doctor;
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
mod saved;

pub use bare::{Code, explain_codes};
pub use compare::compare;
pub use conditions::{cm_retries, mtu_mismatch, open_server, overridden, sharing, strangers};
pub use doctor::{compare_ends, judge_machines, only_large_messages_fail};
pub use fallback::{refuse_tcp_fallback, tcp_fallback};
pub use gate::judge;
pub use log::LogReader;
pub use losses::{counters, fold_retries, is_trouble, lost_messages};
pub use run::{Context, cause, findings};
pub use saved::warn_of_newer_result;

/// Begins a sentence, unless with a name such as `mlx5_0` or `uDAPL`.
fn capital(text: &str) -> String {
    if !text.split(' ').next().unwrap_or_default().chars().all(|c| c.is_ascii_lowercase()) {
        return text.to_owned();
    }
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
