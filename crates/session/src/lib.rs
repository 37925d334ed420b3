//! What joins the parts into commands. Internal to rdmalens.

pub mod explain;
pub mod profile;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        pub use ::profile::windows::{Interrupt, host_name};
    } else {
        pub mod client;
        pub mod counters;
        pub mod key;
        pub mod path;
        pub mod serve;
        pub mod ssh;

        pub use inventory::{host_name, raise_soft_limits, share_one_heap};
        pub use measure::Progress;
        pub use measure::control::Interrupt;
    }
}

pub use diagnose::{compare, judge, refuse_tcp_fallback};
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

/// For a result's `started`.
pub fn now() -> String {
    // A clock that was never set may be before 1970, which cannot be written.
    let now = std::time::SystemTime::now().max(std::time::UNIX_EPOCH);
    humantime::format_rfc3339_seconds(now).to_string()
}
