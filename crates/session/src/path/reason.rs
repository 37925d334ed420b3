//! Tells the user why a pair of ports was chosen.

use model::machine::Port;
use model::text::counted;
use model::{PathRequest, Role};

use super::machine_pair::MachinePair;
use super::pairs::CandidatePair;

/// The reason for a run that has a single path.
pub(super) fn of_one(
    pair: &CandidatePair<'_>,
    request: &PathRequest,
    machines: &MachinePair<'_>,
) -> String {
    let connectivity = pair.connectivity_in_words();
    if request.names_a_device() {
        return format!("as asked; {connectivity}");
    }
    let rails = &machines.rails;
    let has_choice = machines.machines.iter().any(|it| it.ports.len() > 1) && !rails.is_empty();
    let mut words = match rails.len() {
        0 => format!("the two machines have no rail in common; {connectivity}"),
        2.. if !rails.iter().any(|ends| ends.iter().all(|it| it.is_some_and(Port::is_active))) => {
            format!(
                "no rail is up at both ends, so this crosses from one to another; {connectivity}"
            )
        }
        _ if !has_choice => format!("the only RDMA port; {connectivity}"),
        1 => format!("the only rail; {connectivity}. {}", what_rails_are(machines)),
        count => format!(
            "one of {} (--device all measures each); {connectivity}. {}",
            counted(count as u64, "rail"),
            what_rails_are(machines)
        ),
    };
    let is_rail = |port: &&Port| rails.iter().any(|ends| ends[1] == Some(port));
    let mut ports = machines.machine(Role::Server).network_ports();
    let of_host = ports.find(|port| port.addresses.iter().any(|it| it.ip == machines.control[1]));
    if let Some(port) = of_host.filter(|port| !rails.is_empty() && !is_rail(port)) {
        words += &format!("; HOST's address is on {}, which is not one", port.name.device);
    }
    words
}

pub(super) fn what_rails_are(machines: &MachinePair<'_>) -> &'static str {
    let mut rails = machines.machines.iter().flat_map(|it| it.rails());
    match rails.any(|port| port.adapter.beside_gpu) {
        true => "The rails are the ports beside the GPUs",
        false => "The rails are the ports of the fastest kind of adapter",
    }
}
