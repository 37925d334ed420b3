//! The call stacks of a profile.

use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};

use super::names::Time;

/// One function in a call stack.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Frame {
    /// The demangled name. It is an address or empty if the function has no symbol.
    pub function: String,
    /// The file name of a program or library, the name of a kernel module, or `kernel`.
    pub module: String,
    /// The layer of this frame alone, whoever called it.
    pub layer: String,
}

/// One distinct call stack, with all the time that was spent in it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Stack {
    /// The same frames can appear once for each kind of time.
    pub time: Time,
    /// The layer that the time is attributed to: that of the innermost RDMA frame, if there is one.
    pub layer: String,
    /// Summed over all threads and the whole run.
    pub ns: u64,
    /// Indexes into the part's `frames`, from the root to the leaf. Empty for folded stacks.
    #[serde(serialize_with = "on_one_line")]
    pub frames: Vec<u32>,
    /// When the time was spent: pairs of a step of the part's `timeline` and the nanoseconds in it.
    /// They may add up to less than `ns`, since only the heaviest are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "on_one_line")]
    pub steps: Vec<(u32, u64)>,
}

/// Writes a list of numbers without line breaks. With a line for each number, the indentation would
/// be most of a saved profile.
pub(super) fn on_one_line<S: Serializer>(list: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    serde_json::value::to_raw_value(list).map_err(S::Error::custom)?.serialize(to)
}
