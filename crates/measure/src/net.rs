//! Opening TCP listeners.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use model::Fault;
use socket2::{Domain, Socket, Type};

/// Binds and listens, with the longest backlog that the kernel allows. Returns the port.
pub(crate) fn listen(socket: &Socket, address: SocketAddr) -> Result<u16, Fault> {
    // A restarted server must be able to bind while its old connections are in TIME-WAIT.
    let reuse = socket.set_reuse_address(address.port() != 0);
    reuse.map_err(|error| Fault::call("setsockopt", error))?;
    socket.bind(&address.into()).map_err(|error| Fault::call(&format!("bind {address}"), error))?;
    socket.listen(i32::MAX).map_err(|error| Fault::call(&format!("listen {address}"), error))?;
    let bound = socket.local_addr().map_err(|error| Fault::call("getsockname", error))?;
    Ok(bound.as_socket().map_or(0, |bound| bound.port()))
}

/// Opens a non-blocking listener on `ip`, or on every IPv4 and IPv6 address if that is `None`. Also
/// returns the address to which it is bound.
pub fn listener(ip: Option<IpAddr>, port: u16) -> Result<(TcpListener, SocketAddr), Fault> {
    let open = |ip: IpAddr| {
        let socket =
            Socket::new(Domain::for_address((ip, 0).into()), Type::STREAM.nonblocking(), None)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        std::io::Result::Ok((socket, ip))
    };
    let opened = match ip {
        Some(ip) => open(ip),
        None => open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into())),
    };
    let (socket, ip) = opened.map_err(|error| Fault::call("socket", error))?;
    let port = listen(&socket, (ip, port).into())?;
    Ok((socket.into(), (ip, port).into()))
}
