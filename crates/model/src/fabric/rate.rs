//! The widths and speeds of InfiniBand links.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The speed of one lane, the slowest first.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
#[allow(missing_docs, reason = "these are the field's own names")]
pub enum LaneSpeed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

impl LaneSpeed {
    /// Every speed, the slowest first.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// A lane's nominal rate, from which the kernel and ibstat work out a port's.
    pub fn bits_per_second(self) -> u64 {
        const GIGA: u64 = 1_000_000_000;
        match self {
            Self::Sdr => 5 * GIGA / 2,
            Self::Ddr => 5 * GIGA,
            Self::Qdr | Self::Fdr10 => 10 * GIGA,
            Self::Fdr => 14 * GIGA,
            Self::Edr => 25 * GIGA,
            Self::Hdr => 50 * GIGA,
            Self::Ndr => 100 * GIGA,
            Self::Xdr => 200 * GIGA,
        }
    }
}

/// A width and a speed, written as `4x HDR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LinkRate {
    /// The number of lanes.
    pub width: u8,
    /// The speed of each.
    pub speed: LaneSpeed,
}

impl LinkRate {
    /// The nominal rate of all lanes.
    pub fn bits_per_second(self) -> u64 {
        u64::from(self.width) * self.speed.bits_per_second()
    }

    /// The figure by which links are compared. Up to QDR a fifth of the nominal rate is line coding,
    /// so FDR10 is faster than QDR. 2x HDR and 4x EDR are equal.
    pub fn capacity(self) -> u64 {
        self.bits_per_second() / 5 * if self.speed <= LaneSpeed::Qdr { 4 } else { 5 }
    }

    /// `4x HDR (200 Gb/s)`.
    pub fn title(self) -> String {
        format!("{self} ({})", crate::units::link_rate(self.bits_per_second()))
    }
}

impl fmt::Display for LinkRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x {}", self.width, self.speed)
    }
}
