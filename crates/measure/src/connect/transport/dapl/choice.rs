//! Choosing the dat.conf entry for a test, and the settings for its provider.

use model::machine::LinkKind;
use model::path::{Negotiated, RdmaEnd};
use model::{Fault, QpType};
use rdma::dat::conf::{self, DatConf, DatEntry, ProviderKind};
use rdma::dat::{EnvironmentVariable, loadable};

use crate::connect::transport::ConnectSetup;

pub(super) struct ProviderChoice {
    pub entry: DatEntry,
    pub settings: Vec<EnvironmentVariable>,
    /// The path settings that every connection will get, if we know them for certain.
    pub negotiated: Option<Negotiated>,
}

/// If the setup has an RDMA port, the entry must be for that port. Otherwise it is the entry that
/// the user named, on any port.
pub(super) fn choose(setup: &ConnectSetup) -> Result<ProviderChoice, Fault> {
    let (found, named) = (DatConf::find()?, setup.provider.as_deref());
    let Some(port) = &setup.port else {
        let (found, name) = found.zip(named).ok_or_else(|| Fault::unsupported(conf::missing()))?;
        let entry = found.named(name, loadable)?.clone();
        let is_infiniband = |port: &model::machine::Port| port.kind == LinkKind::InfiniBand;
        if entry.kind() == ProviderKind::Ucm
            && !inventory::read_machine()?.active_ports().any(is_infiniband)
        {
            let why = format!("in {entry} is a ucm entry, which needs InfiniBand");
            return Err(Fault::unsupported(why));
        }
        return Ok(ProviderChoice { entry, settings: Vec::new(), negotiated: None });
    };
    let address = setup.address.ip();
    if address.is_ipv6() {
        return Err(Fault::unsupported(format!("the path has {address}, and uDAPL needs IPv4")));
    }
    check_datagrams(setup.qp_type, port.kind)?;
    let place = (&port.name, address);
    let entry = conf::entry_for(found.as_ref(), named, place, setup.qp_type, loadable)?;
    let refusal = match entry.kind() {
        ProviderKind::Scm if port.kind != LinkKind::Iwarp => {
            return Ok(over_sockets(entry, setup, port));
        }
        ProviderKind::Scm => "is an scm entry, and iWARP needs a cma entry",
        ProviderKind::Ucm => {
            "is a ucm entry, which only `rdmalens dtestcm` can use, and only on InfiniBand"
        }
        ProviderKind::Cma if setup.qp_type == QpType::Ud => {
            "is a cma entry, and that provider has no UD"
        }
        _ => return Ok(ProviderChoice { entry, settings: Vec::new(), negotiated: None }),
    };
    Err(Fault::unsupported(format!("in {entry} {refusal}")))
}

/// Refuses UD on anything but InfiniBand. The providers that have UD make address handles from a
/// LID alone.
pub fn check_datagrams(qp_type: QpType, link: LinkKind) -> Result<(), Fault> {
    if qp_type != QpType::Ud || link == LinkKind::InfiniBand {
        return Ok(());
    }
    let link = link.title();
    Err(Fault::unsupported(format!("UD through uDAPL needs InfiniBand, and this port is {link}")))
}

/// Makes the settings for the scm provider. Without them it listens on the machine's first
/// interface, and the client would not find it there.
fn over_sockets(entry: DatEntry, setup: &ConnectSetup, port: &RdmaEnd) -> ProviderChoice {
    let (sl, tclass) = (setup.service.sl.unwrap_or(0), setup.service.tclass.unwrap_or(0));
    let mtu_bytes = setup.service.mtu_bytes;
    let mut settings = vec![("DAPL_IB_SL", sl.to_string()), ("DAPL_TCLASS", tclass.to_string())];
    settings.extend(mtu_bytes.map(|bytes| ("DAPL_IB_MTU", bytes.to_string())));
    settings.extend(conf::interface_of(setup.address.ip()).map(|name| ("DAPL_SCM_NETDEV", name)));
    if port.pkey.index != 0 {
        settings.push(("DAPL_IB_PKEY", port.pkey.value.to_string()));
    }
    // scm has no setting for the GID, and always uses index 0.
    let gid_index = (port.kind == LinkKind::Roce).then_some(0);
    let negotiated = Some(Negotiated { gid_index, mtu_bytes, sl, tclass });
    ProviderChoice { entry, settings, negotiated }
}
