//! Reads the subnets that this machine is on, through libibumad.
//!
//! 1. `local_ports` chooses the ports. Each that does not lead to a known subnet starts a walk.
//! 2. `walk` follows directed routes to every node, and asks for its ports.
//! 3. Where queries were lost, `detours` looks for a bad link on the way, and goes around it.
//! 4. `silent` asks the subnet manager about the nodes that still do not answer.
//! 5. `counters` reads the error counters, and after a while reads those that are not 0 again.

mod attributes;
mod counters;
mod detours;
mod local_ports;
mod querier;
mod query;
mod silent;
mod subnet;
mod walk;

use std::time::Duration;

use model::fabric::{CounterCoverage, FabricResult, FabricSource, Guid, NoFabricAccess};
use model::port_list::PortList;
use querier::Querier;
use rdma::umad::{self, LocalPort};
use subnet::Subnet;
use walk::Walk;

use super::builder::FabricBuilder;

/// The time between the two readings of counters, unless the user gives one.
const USUAL_INTERVAL: Duration = Duration::from_secs(3);

/// What the user asked of a live reading.
pub struct LiveOptions {
    /// The ports to read from. By default they are the machine's rails.
    pub ports: PortList,
    /// If set, every port's counters are read twice, this far apart.
    pub interval: Option<Duration>,
}

/// Reads each subnet that one of the chosen ports leads to.
pub fn read_live(options: &LiveOptions) -> Result<FabricResult, NoFabricAccess> {
    let machine = crate::read_machine()?;
    local_ports::require_infiniband(&machine, &options.ports)?;
    let all = umad::local_ports()?;
    let (chosen, others) = local_ports::choose(&all, &machine, &options.ports)?;
    let (mut subnets, mut read_from) = (Vec::<Subnet>::new(), Vec::new());
    let mut refusal = None;
    for port in &chosen {
        let senders = local_ports::senders(&all, port);
        if senders.is_empty() {
            refusal.get_or_insert(NoFabricAccess::NoManagementQueue(port.name.clone()));
        }
        for (management, general) in senders {
            if is_on_any(&subnets, management) {
                continue;
            }
            log::debug!("reading the subnet of {}", management.name);
            // A container may have the umad devices of only some of the ports that it can see.
            match read_subnet(management, general) {
                Ok(subnet) => {
                    subnets.push(subnet);
                    read_from.push(management.name.to_string());
                }
                Err(why) => _ = refusal.get_or_insert(why),
            }
        }
    }
    if subnets.is_empty() {
        return Err(refusal.unwrap_or(NoFabricAccess::NoPort));
    }
    let unread = chosen.into_iter().chain(others).filter(|it| !is_on_any(&subnets, it));
    let other_ports = unread.map(|it| format!("{}:{}", it.name.device, it.name.port)).collect();

    let mut builder = FabricBuilder::default();
    builder.subnet_managers = Some(Vec::new());
    let mut coverage = CounterCoverage::default();
    for mut subnet in subnets {
        let interval = options.interval.unwrap_or(USUAL_INTERVAL);
        subnet.read_counters_again(interval, options.interval.is_some())?;
        subnet.add_to(&mut builder, &mut coverage)?;
    }
    let fabric = builder.finish();
    let (source, counters) = (FabricSource::Live, Some(coverage));
    Ok(FabricResult { source, read_from, other_ports, counters, ..fabric })
}

fn read_subnet(management: &LocalPort, general: &LocalPort) -> Result<Subnet, NoFabricAccess> {
    let mut querier = Querier::open(management, general)?;
    let walk = Walk::run(&mut querier)?;
    let walk = walk.ok_or_else(|| NoFabricAccess::NoAnswer(management.name.clone()))?;
    Ok(Subnet::new(walk, querier)?)
}

/// The planes of an XDR port have one GUID, so the number of the port counts too.
fn is_on_any(subnets: &[Subnet], local: &LocalPort) -> bool {
    let mut ports = subnets.iter().flat_map(|it| it.walk.ports());
    ports
        .any(|((_, number), port)| port.guid == Some(Guid(local.guid)) && number == local.name.port)
}
