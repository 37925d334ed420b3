//! A finding of `top` or `watch`, from when it starts until it clears.

use std::time::Duration;

use serde::Serialize;

use crate::Finding;

/// Something that is wrong in the latest sample.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Condition {
    /// What to tell the user.
    #[serde(flatten)]
    pub finding: Finding,
    /// The other node that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// Whether jobs should stay off this node, so that `/healthz` gives 503.
    pub unhealthy: bool,
    /// When it starts and clears.
    #[serde(skip)]
    pub kind: ConditionKind,
}

/// How a condition behaves over time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ConditionKind {
    /// It stays until someone mends it, as a wrong setting does. So it clears at once.
    Lasting,
    /// A state that may come and go, such as a link that is down. It is held after it ends.
    State,
    /// Something that has just happened, such as a burst of errors. It is held too.
    Event,
}

/// A condition that has started and has not cleared.
#[derive(Debug, Clone, PartialEq)]
pub struct HeldCondition {
    /// The condition as it was last seen.
    pub condition: Condition,
    /// How long ago that was. It is zero if the latest sample shows it.
    pub age: Duration,
    /// How long it will stand if it is not seen again.
    pub clears_in: Duration,
}

impl HeldCondition {
    /// The finding. If it is only held, its evidence says so.
    pub fn finding(&self) -> Finding {
        let [age, left] = [self.age, self.clears_in].map(crate::units::rough_time);
        let held = format!("this was last seen {age} ago, and is held for {left} more");
        self.condition.finding.clone().evidence_lines((!self.age.is_zero()).then_some(held))
    }
}

named_enum! {
    /// What has happened to a finding.
    pub enum Change {
        /// It is new.
        Started,
        /// Its summary, its severity or its effect on the node's health is not what it was.
        Changed,
        /// It has ended, and its hold has passed.
        Cleared,
    }
}

/// One line of `watch --json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FindingEvent {
    /// What has happened.
    pub event: Change,
    /// When, in RFC 3339 and UTC.
    pub time: String,
    /// The name of the node that is watched.
    pub host: String,
    /// The finding.
    #[serde(flatten)]
    pub condition: Condition,
}
