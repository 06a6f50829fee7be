//! Binds the console's listening sockets.

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, TcpListener},
};

use sealpoint_platform::{PortOwner, claim_port};

const MAX_BIND_ATTEMPTS: usize = 20;

/// Binds both loopback addresses, since a browser could otherwise reach another process on the unbound one.
pub(crate) fn bind_localhost(requested_port: u16) -> io::Result<(u16, Vec<tokio::net::TcpListener>)> {
    let mut attempts_left = if requested_port == 0 { MAX_BIND_ATTEMPTS } else { 1 };
    loop {
        attempts_left -= 1;
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, requested_port))?;
        let port = v4.local_addr()?.port();
        let v6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Ok(v6) => Some(v6),
            Err(error) if error.kind() == ErrorKind::AddrInUse && attempts_left > 0 => continue,
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            // IPv6 is unavailable, so no other process can bind it either.
            Err(_) => None,
        };
        let into_async = |listener: TcpListener| {
            // Keeps sandboxed sessions from connecting, until the process exits.
            std::mem::forget(claim_port(PortOwner::Console, &listener)?);
            tokio::net::TcpListener::from_std(listener)
        };
        return Ok((port, [v4].into_iter().chain(v6).map(into_async).collect::<io::Result<_>>()?));
    }
}
