//! What a node description says about the host that an adapter is in.
//!
//! Hosts set it to `HOST DEVICE`, such as `gpu07 mlx5_3` or `gpu07 HCA-4`. Until they do, it is
//! the firmware's own, such as `MT4129 ConnectX7   Mellanox Technologies`.

use super::FabricNode;

/// Words that are in makers' descriptions, and in no host's.
const MAKERS_WORDS: [&str; 7] =
    ["Mellanox", "NVIDIA", "Nvidia", "QLogic", "Voltaire", "Technologies", "InfiniHost"];
/// Names that many hosts have before they are given their own.
const PLACEHOLDERS: [&str; 3] = ["localhost", "(none)", "@"];
/// The chip number of SHARP's aggregation nodes.
const AGGREGATION_DEVICE_ID: u16 = 0xcf09;

impl FabricNode {
    /// Whether it is the part of a switch that does SHARP's sums, and not a host's adapter.
    pub fn is_aggregation_node(&self) -> bool {
        self.device_id == Some(AGGREGATION_DEVICE_ID)
            || self.description.as_ref().unwrap_or(&self.name).ends_with("Aggregation Node")
    }

    /// An adapter's host, and what that host calls it. The second is empty if only a host is named.
    pub fn host_and_device(&self) -> Option<(&str, &str)> {
        let named = self.description.as_deref().and_then(host_and_device);
        named.or(host_and_device(&self.name)).filter(|_| !self.is_aggregation_node())
    }
}

fn host_and_device(description: &str) -> Option<(&str, &str)> {
    let text = description.trim();
    let (host, device) = text.split_once(' ').unwrap_or((text, ""));
    let is_makers = text.split(' ').any(|word| MAKERS_WORDS.contains(&word));
    let is_placeholder = host.split('.').next().is_some_and(|it| PLACEHOLDERS.contains(&it));
    (!host.is_empty() && !is_makers && !is_placeholder).then(|| (host, device.trim()))
}

#[test]
fn only_a_description_that_a_host_wrote_names_one() {
    assert_eq!(host_and_device("gpu07 mlx5_3 "), Some(("gpu07", "mlx5_3")));
    assert_eq!(host_and_device("gpu07"), Some(("gpu07", "")));
    for unnamed in ["MT4129 ConnectX7   Mellanox Technologies", "localhost.localdomain HCA-1", ""] {
        assert_eq!(host_and_device(unnamed), None);
    }
}
