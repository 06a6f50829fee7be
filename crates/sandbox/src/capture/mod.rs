//! The launcher's access to the sandbox's network namespace, through sockets that were opened inside it.

mod datagram;
mod socket_factory;
mod splice;
mod syn;

use std::{io, net::SocketAddr, os::fd::OwnedFd, sync::Arc};

pub use datagram::{DatagramSocket, Endpoints};
use socket_factory::SocketFactory;
pub use splice::splice_until_eof;
pub use syn::HeldSyn;
use tokio::net::{TcpListener, TcpStream};

use crate::addresses::{CAPTURE_PORT, SOCKET_FACTORY_PORT};
pub use crate::addresses::{DNS_PORT, SANDBOX_IPV4, SANDBOX_IPV6};

pub struct Network {
    /// IPv4, then IPv6 if it is available.
    pub families: Vec<Family>,
    listener: TcpListener,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    sock_diag: OwnedFd,
    _nftables: OwnedFd,
}

/// The sockets of one address family.
pub struct Family {
    /// Receives the UDP queries to [`DNS_PORT`] of every address.
    pub dns: Arc<DatagramSocket>,
    raw: Arc<DatagramSocket>,
    socket_factory: SocketFactory,
}

impl Network {
    /// Takes the descriptors that the sandbox sent. Must be called in a Tokio runtime.
    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let family_count = descriptors.len().saturating_sub(3) / 4;
        let mut take_next =
            || descriptors.next().ok_or_else(|| io::Error::other("a network descriptor is missing"));
        let (_nftables, sock_diag) = (take_next()?, take_next()?);
        let listener = std::net::TcpListener::from(take_next()?);
        listener.set_nonblocking(true)?;
        let mut take_family = || {
            Ok(Family {
                raw: DatagramSocket::new(take_next()?)?.into(),
                dns: DatagramSocket::new(take_next()?)?.into(),
                socket_factory: SocketFactory::new(take_next()?, take_next()?)?,
            })
        };
        let families = (0..family_count.max(1)).map(|_| take_family()).collect::<io::Result<_>>()?;
        Ok(Self { families, listener: TcpListener::from_std(listener)?, sock_diag, _nftables })
    }

    /// Accepts a connection whose SYN was released.
    pub async fn accept(&self) -> io::Result<(TcpStream, Endpoints)> {
        let (stream, source) = self.listener.accept().await?;
        let endpoints = Endpoints::new(source, stream.local_addr()?);
        Ok((stream, endpoints))
    }

    /// Connects to `address` on the sandbox's loopback interface.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let family = self.families.get(usize::from(address.is_ipv6())).ok_or(io::ErrorKind::Unsupported)?;
        family.socket_factory.create_socket().await?.connect(address).await
    }

    /// Returns the addresses on which the sandbox's processes listen.
    pub fn list_listeners(&self) -> io::Result<Vec<SocketAddr>> {
        #[cfg(target_os = "linux")]
        let mut addresses = crate::os::list_listeners(std::os::fd::AsFd::as_fd(&self.sock_diag))?;
        #[cfg(not(target_os = "linux"))]
        let mut addresses = Vec::<SocketAddr>::new();
        addresses.retain(|address| ![CAPTURE_PORT, SOCKET_FACTORY_PORT].contains(&address.port()));
        Ok(addresses)
    }
}

impl Family {
    /// Waits for a connection attempt that no listener in the sandbox has taken.
    pub async fn receive_syn(&self) -> io::Result<HeldSyn> {
        HeldSyn::receive(&self.raw).await
    }
}
