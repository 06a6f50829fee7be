//! The state that a session's connections share, and their two exits: the gateway and the host's network.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sealpoint_connector::ProxySelector;
use sealpoint_http::proxy::ConnectionPreface;
use sealpoint_ipc::messages::{ConnectionTransfer, LauncherMessage};
use sealpoint_platform::{PortOwner, is_port_claimed};
use sealpoint_policy::RoutingTable;
use sealpoint_types::Origin;
use tokio::{
    net::TcpStream,
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    egress::{Denial, DenialReason, EgressPolicy, normalize_address},
    notices::Notices,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
/// The delay before a name's next address is tried too (RFC 8305).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const ACKNOWLEDGMENT_TIMEOUT: Duration = Duration::from_secs(3);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// One lookup is several queries, and one connection tries several addresses. They get one record.
const DENIAL_DEDUPLICATION_PERIOD: Duration = Duration::from_secs(1);

/// A message for the gateway.
pub(crate) struct Envelope {
    pub(crate) message: LauncherMessage,
    pub(crate) stream: Option<std::net::TcpStream>,
    /// Dropped when the gateway has acknowledged `message`, or cannot.
    pub(crate) acknowledgment: Option<oneshot::Sender<()>>,
}

pub(crate) struct Router {
    pub(crate) egress: EgressPolicy,
    pub(crate) proxies: ProxySelector,
    pub(crate) notices: Arc<Notices>,
    /// The loopback port of the proxy and the base URLs.
    pub(crate) port: u16,
    /// Has a token for each connection whose outgoing data is still being relayed.
    pub(crate) uploads: TaskTracker,
    /// The host's addresses that forward to this session's servers.
    pub(crate) forwarded_addresses: Mutex<HashSet<SocketAddr>>,
    routing_table: watch::Receiver<Arc<RoutingTable>>,
    gateway: mpsc::Sender<Envelope>,
    has_transferred: AtomicBool,
    recent_denials: Mutex<HashMap<String, Instant>>,
}

impl Router {
    pub(crate) fn new(
        egress: EgressPolicy,
        notices: Arc<Notices>,
        port: u16,
        routing_table: watch::Receiver<Arc<RoutingTable>>,
        gateway: mpsc::Sender<Envelope>,
    ) -> Self {
        Self {
            egress,
            proxies: ProxySelector::from_environment(),
            notices,
            port,
            uploads: TaskTracker::new(),
            forwarded_addresses: Mutex::default(),
            routing_table,
            gateway,
            has_transferred: AtomicBool::new(false),
            recent_denials: Mutex::default(),
        }
    }

    pub(crate) fn routing_table(&self) -> Arc<RoutingTable> {
        self.routing_table.borrow().clone()
    }

    /// Whether the user's proxy variables apply to `origin`. They never apply to plain HTTP on loopback.
    pub(crate) fn is_proxied(&self, origin: &Origin) -> bool {
        (origin.tls || !origin.is_loopback()) && self.proxies.select_proxy(origin).is_some()
    }

    pub(crate) async fn transfer_http(
        &self,
        stream: TcpStream,
        mut preface: ConnectionPreface,
        is_session_descendant: bool,
    ) -> Option<()> {
        preface.base_url_scope = self.egress.get_base_url_scope();
        self.transfer(stream, LauncherMessage::Http(ConnectionTransfer { preface, is_session_descendant }))
            .await
    }

    /// Passes `stream` to the gateway.
    pub(crate) async fn transfer(&self, stream: TcpStream, message: LauncherMessage) -> Option<()> {
        self.has_transferred.store(true, Ordering::Relaxed);
        let envelope = Envelope { message, stream: Some(stream.into_std().ok()?), acknowledgment: None };
        self.gateway.send(envelope).await.ok()
    }

    pub(crate) fn check_listed(&self, host: &str, port: u16) -> Result<(), Denial> {
        let is_allowed = self.egress.allows_host(&self.routing_table(), host, Some(port));
        is_allowed.ok_or_else(|| Denial::new(host, port, DenialReason::NotListed))
    }

    /// Checks `host` against the allowlist and, if it is an address, against the restricted addresses.
    pub(crate) fn check_host(&self, host: &str, port: u16) -> Result<(), Denial> {
        self.check_listed(host, port)?;
        parse_addresses(host)
            .into_iter()
            .try_for_each(|address| self.check_address(host, (address, port).into()))
    }

    /// Checks an address of `host` against the restricted addresses.
    pub(crate) fn check_address(&self, host: &str, address: SocketAddr) -> Result<(), Denial> {
        let address = SocketAddr::new(normalize_address(address.ip()), address.port());
        let is_claimed_by = |owner| address.ip().is_loopback() && is_port_claimed(owner, address);
        let result = if is_claimed_by(PortOwner::Console) {
            Err(DenialReason::Console)
        } else if is_claimed_by(PortOwner::Session)
            && !self.forwarded_addresses.lock().contains(&address)
            && !self.egress.lists_explicitly(host, address)
        {
            Err(DenialReason::OtherSession)
        } else {
            self.egress.check_address(host, address)
        };
        result.map_err(|reason| Denial::new(host, address.port(), reason))
    }

    /// Connects to the first of `host`'s `addresses` that responds. Reports a denial.
    pub(crate) async fn connect(&self, host: &str, addresses: Vec<IpAddr>, port: u16) -> Option<TcpStream> {
        let connect_checked = async {
            addresses.iter().try_for_each(|address| self.check_address(host, (*address, port).into()))?;
            let stream = timeout(CONNECT_TIMEOUT, connect_first(addresses, port)).await.ok().flatten();
            let Some((stream, address)) = stream else { return Ok(None) };
            // The port may have been claimed since the first check.
            self.check_address(host, address).map(|()| Some(stream))
        };
        self.enforce(connect_checked.await).await?.filter(|stream| stream.set_nodelay(true).is_ok())
    }

    /// Reports a denial, and returns `None` for it.
    pub(crate) async fn enforce<T>(&self, decision: Result<T, Denial>) -> Option<T> {
        if let Err(denial) = &decision {
            self.report_denial(denial).await;
        }
        decision.ok()
    }

    /// Returns after the gateway has recorded `denial`, because it cannot identify a session that has exited.
    pub(crate) async fn report_denial(&self, denial: &Denial) {
        {
            let mut recent_denials = self.recent_denials.lock();
            recent_denials.retain(|_, reported_at| reported_at.elapsed() < DENIAL_DEDUPLICATION_PERIOD);
            if recent_denials.contains_key(&denial.target) {
                return;
            }
            recent_denials.insert(denial.target.clone(), Instant::now());
        }
        self.notices.print(&format!("egress_denied: {}", denial.describe()));
        self.request(LauncherMessage::EgressDenied {
            target: denial.target.clone(),
            refusal: denial.to_refusal(),
        })
        .await;
    }

    /// Waits for the data and the notices that are in transit when the command exits.
    pub(crate) async fn finish(&self) {
        self.uploads.close();
        let _ = timeout(DRAIN_TIMEOUT, self.uploads.wait()).await;
        if self.has_transferred.load(Ordering::Relaxed) {
            self.request(LauncherMessage::Finish).await;
        }
    }

    async fn request(&self, message: LauncherMessage) {
        let (sender, receiver) = oneshot::channel();
        let envelope = Envelope { message, stream: None, acknowledgment: Some(sender) };
        let _ = timeout(ACKNOWLEDGMENT_TIMEOUT, async {
            (self.gateway.send(envelope).await.ok(), receiver.await)
        })
        .await;
    }
}

/// Returns the addresses of `host`, or none if the lookup fails.
pub(crate) async fn resolve_host(host: &str) -> Vec<IpAddr> {
    match parse_addresses(host) {
        addresses if addresses.is_empty() => tokio::net::lookup_host((host, 0))
            .await
            .into_iter()
            .flatten()
            .map(|address| address.ip())
            .collect(),
        addresses => addresses,
    }
}

/// Returns the addresses that `host` has without a lookup: it is an address, `localhost` or a subdomain of that.
pub(crate) fn parse_addresses(host: &str) -> Vec<IpAddr> {
    let origin = Origin::new(host, 0, false);
    match origin.bare_host().parse() {
        Ok(address) => vec![address],
        Err(_) if origin.is_loopback() => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        Err(_) => Vec::new(),
    }
}

async fn connect_first(addresses: Vec<IpAddr>, port: u16) -> Option<(TcpStream, SocketAddr)> {
    let (mut addresses, mut attempts) = (addresses.into_iter(), JoinSet::new());
    loop {
        if let Some(address) = addresses.next().map(|address| SocketAddr::new(address, port)) {
            attempts.spawn(async move { Some((TcpStream::connect(address).await.ok()?, address)) });
        }
        tokio::select! {
            attempt = attempts.join_next() => if let Ok(Some(connection)) = attempt? {
                return Some(connection);
            },
            () = sleep(CONNECTION_ATTEMPT_DELAY), if addresses.len() > 0 => {}
        }
    }
}
