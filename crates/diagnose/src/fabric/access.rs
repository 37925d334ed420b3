//! Why this machine cannot read its fabric, and what to do instead.

use std::io::{Error, ErrorKind};

use itertools::Itertools;
use model::fabric::NoFabricAccess;
use model::machine::PortName;
use model::{Cause, Finding, NextStep, Report, Role};

use crate::run::explain_fault;

/// The report of a live reading that could not begin.
pub fn cannot_read(why: NoFabricAccess) -> Report {
    Report { findings: vec![finding(why)], ..Report::default() }
}

fn finding(why: NoFabricAccess) -> Finding {
    let list = |ports: &[PortName]| ports.iter().join(", ");
    let from_file = NextStep::with_command(
        "Or read what ibnetdiscover wrote on a host that can",
        "rdmalens fabric fabric.txt",
    );
    let finding = match why {
        NoFabricAccess::NoPort => {
            Finding::new("fabric.no-port", Cause::NO_RDMA_DEVICE, "This machine has no InfiniBand port to read a fabric from")
                .next_command("If it should have one, see why not", "rdmalens doctor")
        }
        NoFabricAccess::NoSuchPort(name, ports) => {
            let has = if ports.is_empty() { "no RDMA port".to_owned() } else { list(&ports) };
            let summary = format!("--device names {name}, which this machine does not have");
            return Finding::new("fabric.no-such-port", Cause::NO_RDMA_DEVICE, summary).evidence(format!("it has {has}"));
        }
        NoFabricAccess::NotInfiniBand(ports) => {
            let summary = "Only an InfiniBand fabric can be read. The switches of RoCE, iWARP and EFA do not answer its queries";
            return Finding::new("fabric.not-infiniband", Cause::UNSUPPORTED, summary)
                .evidence(format!("not InfiniBand: {}", list(&ports)))
                .next_command("To find a slow switch by measuring, give Slurm's list of switches", "rdmalens cluster --hostfile hosts --ssh --topology /etc/slurm/topology.conf");
        }
        NoFabricAccess::NoLink(ports) => {
            Finding::new("fabric.no-link", Cause::LINK_DOWN, "No InfiniBand port here has a link to read the fabric through")
                .evidence(format!("down: {}", list(&ports)))
                .next_command("See why", "rdmalens doctor")
        }
        NoFabricAccess::NoManagementQueue(port) => {
            Finding::new("fabric.no-management-queue", Cause::UNSUPPORTED, format!("{port} may not send subnet management packets"))
                .next("On a virtual function, run this on the host instead. On an XDR adapter, add its SMI device with `rdma dev add`")
        }
        NoFabricAccess::CannotOpen(port, errno) => cannot_open(&port, Error::from_raw_os_error(errno)),
        NoFabricAccess::NoAnswer(port) => {
            Finding::new("fabric.own-adapter-silent", Cause::NODE_SILENT, format!("This machine's own {port} does not answer management queries"))
                .evidence("it is a virtual function, the fabric is protected with M_Keys, or the adapter has hung")
                .next_command("Look at the adapter", "rdmalens doctor")
        }
        NoFabricAccess::Failed(fault) => explain_fault(Role::Client, fault),
    };
    finding.next(from_file)
}

fn cannot_open(port: &PortName, error: Error) -> Finding {
    let summary = format!("The umad device of {port} cannot be opened");
    let finding = Finding::new("fabric.umad-device", Cause::DEVICE_ACCESS, summary)
        .evidence(format!("libibumad: {error}"));
    let in_container = "In a container, pass /dev/infiniband into it, with the umad files";
    match error.kind() {
        ErrorKind::PermissionDenied => finding
            .next_command(
                "Usually only root may open /dev/infiniband/umad*. Run it so",
                "sudo rdmalens fabric",
            )
            .next(in_container),
        ErrorKind::NotFound => finding.next(in_container),
        _ => finding
            .next_command("Load the module that makes those devices. As root", "modprobe ib_umad")
            .next(in_container),
    }
}
