//! A queue pair that an old librdmacm connected, with attributes of its own choosing.

use model::Fault;
use model::machine::LinkKind;
use model::path::{Negotiated, Service};
use rdma::cm::too_old;
use rdma::verbs::{QpTransition, QueuePair};

/// Sets what can still be set, and refuses a connection that is not the one asked for.
pub fn settle(qp: &QueuePair, link: LinkKind, asked: Service) -> Result<Option<Negotiated>, Fault> {
    if link == LinkKind::Iwarp {
        return Ok(None);
    }
    let Some(got) = qp.negotiated()? else { return Ok(None) };
    if asked.mtu_bytes.is_some() && got.mtu_bytes > asked.mtu_bytes {
        return Err(too_old("lower the path MTU (--mtu, or else the smaller port's)"));
    }
    if asked.sl.is_some_and(|sl| sl != got.sl) {
        return Err(too_old("set the service level (--sl)"));
    }
    qp.modify(&QpTransition::retimed()).map(|()| Some(got))
}
