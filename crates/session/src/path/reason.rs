//! Why a pair of ports was chosen, in words.

use model::machine::Port;
use model::text::counted;
use model::{PathRequest, Role};

use super::MachinePair;
use super::matching::rail_pairs;
use super::pairs::Pair;

pub(super) fn of_one(pair: &Pair<'_>, request: &PathRequest, sites: MachinePair<'_>) -> String {
    let grounds = pair.grounds_in_words();
    if request.client.device.is_some() || request.server.device.is_some() {
        return format!("as asked; {grounds}");
    }
    let rails = rail_pairs(sites.client.machine, sites.server.machine);
    let has_choice =
        Role::ALL.iter().any(|&role| sites.machine(role).ports.len() > 1) && !rails.is_empty();
    let mut words = match rails.len() {
        0 => format!("the two machines have no rail in common; {grounds}"),
        2.. if !rails.iter().any(|ends| ends.iter().all(|it| it.is_some_and(Port::is_active))) => {
            format!("no rail is up at both ends, so this crosses from one to another; {grounds}")
        }
        _ if !has_choice => format!("the only RDMA port; {grounds}"),
        1 => format!("the only rail; {grounds}. {}", what_rails_are(sites)),
        count => format!(
            "one of {} (--device all measures each); {grounds}. {}",
            counted(count as u64, "rail"),
            what_rails_are(sites)
        ),
    };
    let is_rail = |port: &&Port| rails.iter().any(|ends| ends[1] == Some(port));
    let mut ports = sites.server.machine.network_ports();
    let of_host = ports.find(|port| port.addresses.iter().any(|it| it.ip == sites.server.control));
    if let Some(port) = of_host.filter(|port| !rails.is_empty() && !is_rail(port)) {
        words += &format!("; HOST's address is on {}, which is not one", port.name.device);
    }
    words
}

pub(super) fn what_rails_are(sites: MachinePair<'_>) -> &'static str {
    let mut rails = Role::ALL.iter().flat_map(|&role| sites.machine(role).rails());
    match rails.any(|port| port.adapter.beside_gpu) {
        true => "The rails are the ports beside the GPUs",
        false => "The rails are the ports of the fastest kind of adapter",
    }
}
