//! What changed between two readings of a fabric.

use serde::{Deserialize, Serialize};

use super::Link;

/// The links that differ between two readings of a fabric.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FabricChanges {
    /// How many links join the same ports at the same rate in both.
    pub unchanged: u32,
    /// The names of the switches that have lost all their links.
    pub lost_switches: Vec<String>,
    /// The other links, in the order of their kinds.
    pub links: Vec<LinkChange>,
}

/// One link that differs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LinkChange {
    /// How it differs. A link that was moved and slowed has an entry for each.
    pub change: LinkChangeKind,
    /// The link as it was. Null for one that was added.
    pub old: Option<Link>,
    /// The link as it is. Null for one that was lost.
    pub new: Option<Link>,
}

named_enum! {
    /// How a link differs, the most serious first.
    pub enum LinkChangeKind {
        /// Only the older reading has it.
        Lost,
        /// It has fewer or slower lanes.
        Slowed,
        /// One end is the same, and the other is on another port.
        Moved,
        /// It has counted link errors since the older reading.
        Errors,
        /// Only the newer reading has it.
        Added,
        /// It has more or faster lanes.
        Faster,
        /// It joins the same names and ports, but an end has a new GUID.
        Replaced,
    }
}
