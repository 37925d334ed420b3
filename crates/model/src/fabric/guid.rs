//! The 64-bit name that the maker gives to a node or a port.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A GUID, written as `0x` and 16 hex digits. As a JSON number it would lose digits in many programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String", into = "String")]
pub struct Guid(pub u64);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl FromStr for Guid {
    type Err = &'static str;

    /// The tools leave out `0x` and leading zeros in some places.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        u64::from_str_radix(digits, 16).map(Self).or(Err("a GUID is up to 16 hex digits"))
    }
}

impl TryFrom<String> for Guid {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Guid> for String {
    fn from(guid: Guid) -> Self {
        guid.to_string()
    }
}
