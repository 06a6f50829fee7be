//! The addresses of a TCP connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

/// IPv4-mapped addresses are normalized to IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
}

impl Connection {
    pub(crate) fn new(client: SocketAddr, server: SocketAddr) -> Connection {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Connection { client: canonical(client), server: canonical(server) }
    }

    pub(crate) fn from_accepted_socket(socket: BorrowedFd<'_>) -> io::Result<Connection> {
        let client = rustix::net::getpeername(socket)?.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Connection::new(client.try_into()?, rustix::net::getsockname(socket)?.try_into()?))
    }
}
