//! The questions that are put to a fabric, as datagrams.
//!
//! Every datagram is made here, and its method is always Get. So nothing can be set or cleared.

use rdma::umad::Mad;

const GET: u8 = 0x01;
/// A directed route holds at most this many hops.
const MOST_HOPS: usize = 63;

/// The ports by which a datagram leaves each node on its way. It needs no LIDs and no routing
/// tables, and so no subnet manager. The empty route leads to this machine's own adapter.
#[derive(Debug, Clone, Default)]
pub(super) struct Route(Vec<u8>);

impl Route {
    /// This route and one more hop, unless that is too long.
    pub fn through(&self, port: u8) -> Option<Self> {
        (self.0.len() < MOST_HOPS).then(|| Self([&self.0[..], &[port]].concat()))
    }

    pub fn ports(&self) -> &[u8] {
        &self.0
    }

    pub fn ask(&self, attribute: Attribute, port: u8) -> Query {
        Query::Directed(self.clone(), attribute, port)
    }
}

/// What a node's subnet management agent can be asked for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Attribute {
    NodeDescription = 0x10,
    NodeInfo = 0x11,
    PortInfo = 0x15,
    SmInfo = 0x20,
    MellanoxExtendedPortInfo = 0xff90,
}

/// A management class, with its number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Class {
    DirectedRoute = 0x81,
    Administration = 0x03,
    Performance = 0x04,
}

impl Class {
    pub fn version(self) -> u8 {
        if self == Self::Administration { 2 } else { 1 }
    }

    /// Where the attribute begins in a datagram.
    pub fn data_offset(self) -> usize {
        if self == Self::Administration { 56 } else { 64 }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Query {
    /// An attribute of the node at the end of a route, and the port that it is about.
    Directed(Route, Attribute, u8),
    /// What the performance agent at this LID can do.
    PerformanceAbilities {
        lid: u16,
    },
    PortCounters {
        lid: u16,
        port: u8,
    },
    /// What the subnet manager knows of the link at this port.
    LinkRecord {
        lid: u16,
        port: u8,
    },
    /// What it knows of the node with this LID.
    NodeRecord {
        lid: u16,
    },
}

impl Query {
    pub fn class(&self) -> Class {
        match self {
            Self::Directed(..) => Class::DirectedRoute,
            Self::PerformanceAbilities { .. } | Self::PortCounters { .. } => Class::Performance,
            Self::LinkRecord { .. } | Self::NodeRecord { .. } => Class::Administration,
        }
    }

    /// The kernel uses the upper half of the transaction's number, so `id` is the lower half.
    pub fn datagram(&self, id: u32) -> Mad {
        let (class, mut mad) = (self.class(), [0; 256]);
        let mut put = |at: usize, bytes: &[u8]| mad[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &[1, class as u8, class.version(), GET]);
        put(12, &id.to_be_bytes());
        // The last byte of the administrator's mask, which says which fields of a record must match.
        let (data, component_mask) = (class.data_offset(), 55);
        let attribute: u16 = match *self {
            Self::Directed(ref route, attribute, port) => {
                put(7, &[route.0.len() as u8]);
                put(23, &[port]);
                // The permissive LID as source and destination: the whole way is directed.
                put(32, &[0xff; 4]);
                put(129, &route.0);
                attribute as u16
            }
            Self::PerformanceAbilities { .. } => 0x01,
            Self::PortCounters { port, .. } => {
                put(data + 1, &[port]);
                0x12
            }
            Self::LinkRecord { lid, port } => {
                put(component_mask, &[0b11]);
                put(data, &lid.to_be_bytes());
                put(data + 2, &[port]);
                0x20
            }
            Self::NodeRecord { lid } => {
                put(component_mask, &[0b1]);
                put(data, &lid.to_be_bytes());
                0x11
            }
        };
        put(16, &attribute.to_be_bytes());
        mad
    }
}
