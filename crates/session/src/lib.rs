//! What joins the parts into commands. Internal to rdmalens.

pub mod explain;

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        pub mod client;
        pub mod control;
        pub mod counters;
        pub mod key;
        pub mod path;
        mod run;
        pub mod serve;
        pub mod ssh;
        mod test_profile;

        pub use run::run;
    }
}

use model::{Fault, Finding, Observation, Role};

/// The findings of a fault that ended a command before it had a peer.
pub fn explain_alone(role: Role, fault: Fault) -> Vec<Finding> {
    diagnose::findings(&[Observation { role, fault, count: 1 }], &diagnose::Context::default())
}

#[cfg(target_os = "linux")]
pub fn first_finding(role: Role, fault: Fault) -> Finding {
    let plain = Finding::new("TODO", model::Cause::CALL_FAILED, fault.to_string());
    explain_alone(role, fault).into_iter().next().unwrap_or(plain)
}
