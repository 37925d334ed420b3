//! The types of `top` and `watch`, in the order in which a sample passes through them:
//!
//! - A [`sample::PortSample`] is one reading of a port's counters.
//! - A [`series::CounterSeries`] turns readings into rises, and a [`history::NodeHistory`] holds
//!   those of every port, with the latest snapshot and the [`probe`]s of other nodes.
//! - `diagnose` makes [`condition::Condition`]s of a history. They are held for a time.
//! - [`top::TopResult`] and [`status::WatchStatus`] are what the two commands show.
//!
//! Every moment is a `Duration` since the machine booted, so setting the clock changes no rate.

pub mod condition;
pub mod history;
pub mod probe;
pub mod sample;
pub mod series;
pub mod status;
pub mod top;
