//! The answers of switches and adapters. Offsets are in bits, as in rdma-core's `libibmad/fields.c`.

use model::fabric::{Guid, LaneSpeed, LinkRate, ManagerState, NodeKind};
use model::machine::Counters;

/// The field at this offset, in the big-endian order of the wire.
fn bits(data: &[u8], offset: usize, width: usize) -> u64 {
    let bytes = &data[offset / 8..(offset + width).div_ceil(8)];
    let all = bytes.iter().fold(0u128, |all, &byte| all << 8 | u128::from(byte));
    (all >> (bytes.len() * 8 - offset % 8 - width) & ((1 << width) - 1)) as u64
}

#[derive(Debug, Clone, Copy)]
pub(super) struct NodeInfo {
    pub kind: NodeKind,
    pub ports: u8,
    pub guid: Guid,
    pub port_guid: Guid,
    pub device_id: u16,
    /// The port at which the query arrived.
    pub port: u8,
    vendor_id: u32,
}

impl NodeInfo {
    pub const BYTES: usize = 40;

    pub fn parse(data: &[u8]) -> Self {
        Self {
            kind: match bits(data, 16, 8) {
                2 => NodeKind::Switch,
                3 => NodeKind::Router,
                _ => NodeKind::Adapter,
            },
            ports: bits(data, 24, 8) as u8,
            guid: Guid(bits(data, 96, 64)),
            port_guid: Guid(bits(data, 160, 64)),
            device_id: bits(data, 240, 16) as u16,
            port: bits(data, 288, 8) as u8,
            vendor_id: bits(data, 296, 24) as u32,
        }
    }

    pub fn is_switch(&self) -> bool {
        self.kind == NodeKind::Switch
    }

    /// Whether it has Mellanox's ExtendedPortInfo, the only attribute that tells FDR10 from QDR.
    /// These are the chips that the stock tools ask, and Bull's versions of them.
    pub fn may_have_fdr10(&self) -> bool {
        matches!(self.device_id, 0x1003..=0x101b | 0xa2d2 | 0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0)
            || self.vendor_id == 0x119f
    }
}

/// A NodeDescription has 64 bytes, and ends in 0 only if it is shorter.
pub(super) fn description(data: &[u8]) -> String {
    let text = data[..64].split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

/// The CapabilityMask and CapabilityMask2 of a port. A switch has them only in its port 0.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Capabilities(u64, u64);

impl Capabilities {
    pub fn has_subnet_manager(self) -> bool {
        self.0 & 0x2 != 0
    }

    fn has_extended_speeds(self) -> bool {
        self.0 & 0x4000 != 0
    }

    fn has_extended_speeds_2(self) -> bool {
        self.has_extended_speeds() && self.0 & 0x8000 != 0 && self.1 & 0x800 != 0
    }
}

/// A set of widths as PortInfo codes them, and a set of speeds with a bit for each `LaneSpeed`.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rates {
    widths: u64,
    speeds: u64,
}

impl Rates {
    /// Each bit with its number of lanes, the widest first.
    const WIDTHS: [(u64, u8); 5] = [(8, 12), (4, 8), (2, 4), (16, 2), (1, 1)];

    pub fn shared_with(self, other: Self) -> Self {
        Self { widths: self.widths & other.widths, speeds: self.speeds & other.speeds }
    }

    /// The widest width that has at most `most` lanes.
    pub fn width(self, most: u8) -> Option<u8> {
        Self::WIDTHS
            .iter()
            .find(|(bit, lanes)| self.widths & bit != 0 && *lanes <= most)
            .map(|it| it.1)
    }

    pub fn speed(self) -> Option<LaneSpeed> {
        LaneSpeed::ALL.iter().copied().rfind(|&it| self.speeds & 1 << it as u8 != 0)
    }

    /// The best rate in the set, for a link that runs at `active`. Some chips claim 8 or 12 lanes,
    /// although their connectors have 4.
    pub fn best(self, active: LinkRate) -> Option<LinkRate> {
        let width = self.width(active.width.max(4))?.max(active.width);
        Some(LinkRate { width, speed: self.speed()?.max(active.speed) })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct PortInfo {
    pub lid: u16,
    pub capabilities: Capabilities,
    pub has_link: bool,
    pub is_active: bool,
    pub active: Rates,
    pub enabled: Rates,
    pub supported: Rates,
}

impl PortInfo {
    /// `of_switch` are the capabilities of port 0, if this is another port of a switch.
    pub fn parse(data: &[u8], of_switch: Option<Capabilities>) -> Self {
        let capabilities =
            of_switch.unwrap_or(Capabilities(bits(data, 160, 32), bits(data, 480, 16)));
        let rates = |widths, base, extended: u64, extended_2: u64| {
            let mut speeds = bits(data, base, 4) & 0x7;
            if capabilities.has_extended_speeds() {
                speeds |= (extended & 0xf) << LaneSpeed::Fdr as u8;
            }
            if capabilities.has_extended_speeds_2() && extended_2 != 0 {
                speeds |= 1 << LaneSpeed::Xdr as u8;
            }
            Rates { widths: bits(data, widths, 8), speeds }
        };
        // 30 is the code for "no extended speed", and not a set of bits.
        let extended_enabled = Some(bits(data, 507, 5)).filter(|&it| it != 30).unwrap_or(0);
        Self {
            lid: bits(data, 128, 16) as u16,
            capabilities,
            has_link: bits(data, 264, 4) == 5,
            is_active: bits(data, 260, 4) == 4,
            active: rates(248, 280, bits(data, 496, 4), bits(data, 449, 2)),
            enabled: rates(232, 284, extended_enabled, bits(data, 453, 3)),
            supported: rates(240, 256, bits(data, 500, 4), bits(data, 451, 2)),
        }
    }

    /// Adds what Mellanox's ExtendedPortInfo says about FDR10.
    pub fn add_fdr10(&mut self, data: &[u8]) {
        for (rates, offset) in
            [(&mut self.supported, 56), (&mut self.enabled, 88), (&mut self.active, 120)]
        {
            rates.speeds |= (bits(data, offset, 8) & 1) << LaneSpeed::Fdr10 as u8;
        }
    }
}

/// The state and the priority in an SMInfo.
pub(super) fn manager_state(data: &[u8]) -> (Option<ManagerState>, u8) {
    (ManagerState::ALL.get(bits(data, 164, 4) as usize).copied(), bits(data, 160, 4) as u8)
}

/// Whether a ClassPortInfo says that one query gives the sums over all of a switch's ports.
pub(super) fn has_all_port_select(data: &[u8]) -> bool {
    bits(data, 16, 16) & 0x100 != 0
}

/// The error counters in a PortCounters that are not 0, named as in sysfs. VL15Dropped and
/// PortRcvSwitchRelayErrors are left out, because they rise in every sound fabric.
pub(super) fn error_counters(data: &[u8]) -> Counters {
    const FIELDS: [(&str, usize, usize); 10] = [
        ("symbol_error", 32, 16),
        ("link_error_recovery", 48, 8),
        ("link_downed", 56, 8),
        ("port_rcv_errors", 64, 16),
        ("port_rcv_remote_physical_errors", 80, 16),
        ("port_xmit_discards", 112, 16),
        ("port_xmit_constraint_errors", 128, 8),
        ("port_rcv_constraint_errors", 136, 8),
        ("local_link_integrity_errors", 152, 4),
        ("excessive_buffer_overrun_errors", 156, 4),
    ];
    let counts = FIELDS.iter().map(|&(name, offset, width)| (name, bits(data, offset, width)));
    counts.filter(|it| it.1 > 0).map(|(name, count)| (name.to_owned(), count)).collect()
}

/// The LID and the port at the far end, in the subnet administrator's LinkRecord.
pub(super) fn far_end(record: &[u8]) -> (u16, u8) {
    (bits(record, 32, 16) as u16, bits(record, 24, 8) as u8)
}

/// The NodeInfo and the description in the subnet administrator's NodeRecord.
pub(super) fn node_record(record: &[u8]) -> (NodeInfo, String) {
    (NodeInfo::parse(&record[4..]), description(&record[4 + NodeInfo::BYTES..]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A 4x port that is up. Each of `more` is the index of a byte, and its value.
    fn port(more: &[(usize, u8)]) -> PortInfo {
        let mut data = [0; 64];
        let usual = [(29, 0x13), (30, 0x13), (31, 2), (32, 0x74), (33, 0x50), (35, 0x47)];
        usual.iter().chain(more).for_each(|&(index, value)| data[index] = value);
        PortInfo::parse(&data, None)
    }

    #[test]
    fn an_extended_speed_counts_only_with_its_capability() {
        let (extended, both, xdr_capable) = ((22, 0x40), (22, 0xc0), (60, 0x08));
        let (ndr, xdr) = ((62, 0x8f), (56, 0x29));
        let speed = |more: &[_]| port(more).active.speed().unwrap();
        assert_eq!(speed(&[ndr]), LaneSpeed::Qdr);
        assert_eq!(speed(&[extended, (62, 0x1f)]), LaneSpeed::Fdr);
        assert_eq!(speed(&[extended, ndr]), LaneSpeed::Ndr);
        assert_eq!(speed(&[both, ndr, xdr]), LaneSpeed::Ndr);
        assert_eq!(speed(&[extended, xdr_capable, ndr, xdr]), LaneSpeed::Ndr);
        let fastest = port(&[both, xdr_capable, ndr, xdr]);
        for rates in [fastest.active, fastest.enabled, fastest.supported] {
            assert_eq!((rates.width(12), rates.speed()), (Some(4), Some(LaneSpeed::Xdr)));
        }
    }

    #[test]
    fn extended_speeds_that_are_turned_off_are_not_enabled() {
        assert_eq!(port(&[(22, 0x40), (63, 30)]).enabled.speed(), Some(LaneSpeed::Qdr));
        assert_eq!(port(&[(22, 0x40), (63, 6)]).enabled.speed(), Some(LaneSpeed::Hdr));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_answer_is_read(data in prop::collection::vec(any::<u8>(), 192)) {
            let port = PortInfo::parse(&data[..64], None);
            prop_assert_eq!(port.lid, u16::from_be_bytes([data[16], data[17]]));
            let (node, name) = node_record(&data);
            prop_assert_eq!(node.guid.0.to_be_bytes(), &data[16..24]);
            prop_assert!(name.chars().count() <= 64);
            let overruns = error_counters(&data).get("excessive_buffer_overrun_errors").copied();
            prop_assert_eq!(overruns.unwrap_or(0), u64::from(data[19] & 0xf));
        }
    }
}
