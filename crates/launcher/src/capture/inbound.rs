//! Forwards the host's loopback ports to the servers that listen in the sandbox.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use sealpoint_platform::{PortClaim, PortOwner, claim_port};
use sealpoint_sandbox::capture::Network;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::relay::relay_streams;
use crate::router::Router;

/// The kernel sends no event when a socket starts to listen.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A conflict on a port that the kernel chose is not worth a notice.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
const MAX_FORWARDED_ADDRESSES: usize = 1024;

/// Listens on a host address until it is dropped.
struct Forwarder {
    address: SocketAddr,
    listener: TcpListener,
    _claim: PortClaim,
    router: Arc<Router>,
}

pub(super) async fn forward_listeners(network: Arc<Network>, router: Arc<Router>) {
    let mut tasks = HashMap::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Ok(listeners) = network.list_listeners() else { continue };
        let addresses: HashSet<_> =
            listeners.into_iter().flat_map(list_loopback_addresses).take(MAX_FORWARDED_ADDRESSES).collect();
        tasks.retain(|address, _| addresses.contains(address));
        for address in addresses {
            if tasks.contains_key(&address) {
                continue;
            }
            match Forwarder::bind(address, router.clone()) {
                Ok(forwarder) => {
                    tasks.insert(
                        address,
                        AbortOnDropHandle::new(tokio::spawn(forwarder.serve(network.clone()))),
                    );
                }
                Err(error)
                    if error.kind() == io::ErrorKind::AddrInUse && address.port() < FIRST_EPHEMERAL_PORT =>
                {
                    router.notices.print(&format!(
                        "port {} is in use outside the sandbox, so only this session reaches its server on that port",
                        address.port()
                    ));
                }
                Err(_) => {}
            }
        }
    }
}

/// Returns the loopback addresses that a socket bound to `listener` may accept connections for.
fn list_loopback_addresses(listener: SocketAddr) -> impl Iterator<Item = SocketAddr> {
    let addresses = match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![Ipv4Addr::LOCALHOST.into()],
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        address => vec![address],
    };
    addresses
        .into_iter()
        .filter(IpAddr::is_loopback)
        .map(move |address| SocketAddr::new(address, listener.port()))
}

impl Forwarder {
    fn bind(address: SocketAddr, router: Arc<Router>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        let claim = claim_port(PortOwner::Session, &listener)?;
        let listener = TcpListener::from_std(listener)?;
        router.forwarded_addresses.lock().insert(address);
        Ok(Self { address, listener, _claim: claim, router })
    }

    async fn serve(self, network: Arc<Network>) {
        loop {
            match self.listener.accept().await {
                Ok((outside, _)) => {
                    tokio::spawn(forward_connection(
                        outside,
                        self.address,
                        network.clone(),
                        self.router.clone(),
                    ));
                }
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.router.forwarded_addresses.lock().remove(&self.address);
    }
}

async fn forward_connection(
    outside: TcpStream,
    address: SocketAddr,
    network: Arc<Network>,
    router: Arc<Router>,
) -> io::Result<()> {
    let Ok(inside) = network.connect(address).await else { return outside.set_zero_linger() };
    inside.set_nodelay(true)?;
    outside.set_nodelay(true)?;
    relay_streams(&inside, &outside, router.uploads.token()).await;
    Ok(())
}
