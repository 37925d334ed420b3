//! One rail of a cluster, and the port that each node has on it.

use model::path::DeviceRequest;
use model::readiness::Unready;

use super::switch_map::SwitchMap;
use crate::rails::WhyFewerRails;

/// What one node has on a rail.
#[derive(Debug, Clone, PartialEq)]
pub enum Attachment {
    /// This port, which is ready for traffic.
    Up(DeviceRequest),
    /// A port that is not ready: why not, and a description of the port for the user.
    Unready(Unready, String),
    /// No port, although the node should have one.
    Missing,
    /// No port, because the node has fewer rails than the others for a reason that is no fault.
    NotExpected(WhyFewerRails),
    /// Nothing is known, because the node is not up.
    Absent,
}

/// A set of ports, one on each node, that are measured with each other.
///
/// The default value stands for sockets, which have no ports and choose their own route.
#[derive(Debug, Default)]
pub struct ClusterRail {
    /// The name that most nodes give their port on it.
    pub name: Option<DeviceRequest>,
    /// Whether no other rail is measured. The result then leaves out its name.
    pub is_only: bool,
    /// One for each node.
    pub attachments: Vec<Attachment>,
    /// The link rate that most of its ports report.
    pub bits_per_second: Option<u64>,
    /// The link rate, or less if PCIe or one member of a bond limits most of its ports.
    pub usable_bits_per_second: Option<u64>,
    /// Whether adapters move the data, and not sockets or a software device.
    pub is_hardware: bool,
    /// Whether its ports are Amazon's EFAs.
    pub is_efa: bool,
    /// It is down on most nodes, so it may be a spare port. It gets a warning and is not measured.
    pub may_be_spare: bool,
    /// The switch that each node's port is on. It is empty without `--topology`.
    pub switches: SwitchMap,
}

impl ClusterRail {
    /// Whether the node can take part on this rail. Over sockets, every node can.
    pub fn has(&self, node: usize) -> bool {
        self.attachments.is_empty() || self.port(node).is_some()
    }

    /// The node's port, if it is ready for traffic.
    pub fn port(&self, node: usize) -> Option<&DeviceRequest> {
        match self.attachments.get(node)? {
            Attachment::Up(port) => Some(port),
            _ => None,
        }
    }

    /// What findings and results call it.
    pub(super) fn label(&self) -> Option<String> {
        self.name.as_ref().filter(|_| !self.is_only).map(DeviceRequest::to_string)
    }

    /// ` on mlx5_0:1`, to put into a sentence, or nothing if it has no label.
    pub(super) fn on_label(&self) -> String {
        self.label().map_or(String::new(), |label| format!(" on {label}"))
    }
}
