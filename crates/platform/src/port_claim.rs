//! Marks a loopback listener as one that a session's launcher must not connect to.
//!
//! A claim is an abstract Unix socket that is named after the address, so it has the scope of the listener's network
//! namespace and ends with its process. macOS has no such sockets, and there no port is claimed.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::unix::net::{self, UnixDatagram},
};

#[derive(Clone, Copy, Debug)]
pub enum PortOwner {
    Console,
    /// A server in a sandbox, forwarded by its launcher.
    Session,
}

/// The claim ends when this is dropped.
pub struct PortClaim {
    _socket: Option<UnixDatagram>,
}

/// Also makes `listener` non-blocking, and closes the connections that were established before the claim.
pub fn claim_port(owner: PortOwner, listener: &TcpListener) -> io::Result<PortClaim> {
    let name = build_claim_name(owner, listener.local_addr()?);
    let claim = PortClaim { _socket: name.as_ref().map(UnixDatagram::bind_addr).transpose()? };
    listener.set_nonblocking(true)?;
    while listener.accept().is_ok() {}
    Ok(claim)
}

/// Returns true on any error but the absence of a claim.
pub fn is_port_claimed(owner: PortOwner, address: SocketAddr) -> bool {
    build_claim_name(owner, address).is_some_and(|name| {
        let result = UnixDatagram::unbound().and_then(|socket| socket.connect_addr(&name));
        !result.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    })
}

#[cfg(target_os = "linux")]
fn build_claim_name(owner: PortOwner, address: SocketAddr) -> Option<net::SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    net::SocketAddr::from_abstract_name(format!("sealpoint/{owner:?}/{address}")).ok()
}

#[cfg(not(target_os = "linux"))]
fn build_claim_name(_: PortOwner, _: SocketAddr) -> Option<net::SocketAddr> {
    None
}
