//! The two machines between which a path is chosen.

use std::net::IpAddr;

use log::debug;
use model::machine::{LinkKind, Port};
use model::{Machine, Path, PathRequest, Role, Via};

use super::matching::{RailEnds, rail_pairs};

/// The client's machine and the server's, with the rails that they have in common. Each array holds
/// the client's value and then the server's.
pub struct MachinePair<'a> {
    pub(super) machines: [&'a Machine; 2],
    /// Each machine's address on the control connection.
    pub(super) control: [IpAddr; 2],
    pub(super) rails: Vec<RailEnds<'a>>,
}

/// Says for `-v` why a port is in no pair of rails.
fn why_no_rail(machine: &Machine, port: &model::machine::Port) -> &'static str {
    if port.adapter.manages_nvswitch {
        "not a rail, since it leads only to NVSwitches"
    } else if machine.is_rail(&port.name) {
        "like the rails, but it is a spare or leads to another network"
    } else if !port.adapter.beside_gpu && machine.rails().iter().any(|it| it.adapter.beside_gpu) {
        "not a rail, since it is not beside a GPU"
    } else {
        "not a rail, since it is another kind of adapter than the rails"
    }
}

impl<'a> MachinePair<'a> {
    /// Matches the two machines' rails. `control` are their addresses on the control connection.
    pub fn new(machines: [&'a Machine; 2], control: [IpAddr; 2]) -> Self {
        let rails = rail_pairs(machines[0], machines[1]);
        for (end, role) in Role::ALL.iter().enumerate() {
            for port in &machines[end].ports {
                match rails.iter().find(|ends| ends[end] == Some(port)).map(|ends| ends[1 - end]) {
                    Some(Some(it)) => debug!("{role}: {port}: a rail, paired with {}", it.name),
                    Some(None) => debug!("{role}: {port}: a rail with no partner"),
                    None => debug!("{role}: {port}: {}", why_no_rail(machines[end], port)),
                }
            }
        }
        Self { machines, control, rails }
    }

    pub(crate) fn machine(&self, role: Role) -> &'a Machine {
        self.machines[role as usize]
    }

    /// The client's port and the server's on an RDMA path. A path over sockets has none.
    pub(crate) fn ports(&self, path: &Path) -> impl Iterator<Item = &'a Port> + use<'a> {
        let port = |role| self.machine(role).port(&path.end(role).rdma.as_ref()?.name);
        [Role::Client, Role::Server].map(port).into_iter().flatten()
    }

    /// Both tests are needed. Two containers may have one name, and two hosts behind a tunnel may
    /// have the same addresses.
    pub(crate) fn same_machine(&self) -> bool {
        let [a, b] = self.machines;
        a.name == b.name && a.addresses == b.addresses
    }

    pub(crate) fn have_a_rail_in_common(&self) -> bool {
        !self.rails.is_empty()
    }

    /// If an end has no active RDMA port, says which and why.
    pub(crate) fn no_rdma_because(&self) -> Option<String> {
        self.machines.iter().find_map(|machine| {
            let (name, reason) = (&machine.name, machine.no_rdma_because()?);
            Some(format!("there is no active RDMA port on {name}: {reason}"))
        })
    }

    /// Turns `--via auto` into verbs if an end cannot open rdma_cm. It does not for iWARP, which
    /// connects only through rdma_cm.
    pub(super) fn with_verbs_if_no_cm(&self, request: &PathRequest) -> PathRequest {
        let lacks_cm = self.machines.iter().any(|machine| machine.no_cm_because.is_some());
        let is_iwarp = self.machines[0].active_ports().all(|port| port.kind == LinkKind::Iwarp);
        let mut request = request.clone();
        if request.via.is_none() && lacks_cm && !is_iwarp {
            debug!("RDMA will use verbs, since an end cannot open rdma_cm");
            request.via = Some(Via::Verbs);
        }
        request
    }
}
