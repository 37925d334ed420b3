//! What joins the parts into commands. Internal to rdmalens.

pub mod explain;

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        pub mod client;
        pub mod control;
        pub mod key;
        pub mod path;
        mod run;
        pub mod serve;
        pub mod ssh;
        mod test_profile;

        pub use run::run;
    }
}
