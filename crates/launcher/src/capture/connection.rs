//! Routes one captured connection: by its address before the handshake, and by its greeting after it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use sealpoint_crypto::Hex;
use sealpoint_http::proxy::{self, ConnectionPreface, ProxyMode};
use sealpoint_ipc::messages::LauncherMessage;
use sealpoint_policy::RoutingTable;
use sealpoint_sandbox::capture::{DNS_PORT, SANDBOX_IPV4, SANDBOX_IPV6};
use sealpoint_ssh::Address;
use sealpoint_types::{Origin, Protocol};
use sealpoint_vault::SshHost;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    dns,
    greeting::{CLIENT_TIMEOUT, GUESS_TIMEOUT, Greeting},
    names::NameTable,
    relay::relay_streams,
};
use crate::{
    egress::{Denial, DenialReason, format_host},
    router::{Router, resolve_host},
};

pub(super) enum Route {
    Dns,
    BaseUrl,
    Ssh {
        host: SshHost,
        is_alias: bool,
    },
    /// The greeting decides. There is no upstream connection yet if it may select the gateway or a proxy.
    Inspect {
        destination: Destination,
        upstream: Option<TcpStream>,
        is_client_first: bool,
    },
}

pub(super) struct Destination {
    /// The hosts that the client may mean. There is at least one.
    hosts: Vec<String>,
    /// `None` for a synthetic address, which stands for the only entry of `hosts`.
    address: Option<IpAddr>,
    port: u16,
}

impl Route {
    /// Returns `None` if the connection is to be refused.
    pub(super) async fn select(router: &Router, names: &NameTable, address: SocketAddr) -> Option<Self> {
        let (routing_table, port) = (router.routing_table(), address.port());
        if port == DNS_PORT {
            return Some(Self::Dns);
        } else if address == (Ipv4Addr::LOCALHOST, router.port).into() {
            return Some(Self::BaseUrl);
        } else if [IpAddr::from(SANDBOX_IPV4), SANDBOX_IPV6.into()].contains(&address.ip())
            || router.forwarded_addresses.lock().contains(&address)
        {
            // The server would be in the sandbox, and none has taken the connection.
            return None;
        }
        let mut destination = Destination::from_address(address, names, &routing_table);
        if let Some(route) = destination.find_ssh_route(&routing_table) {
            return Some(route);
        }
        let denial = Denial::new(&destination.hosts[0], port, DenialReason::NotListed);
        destination.hosts.retain(|host| router.egress.allows_host(&routing_table, host, Some(port)));
        let host = router.enforce(destination.hosts.first().ok_or(denial)).await?;
        let is_bound = destination
            .hosts
            .iter()
            .any(|host| routing_table.find_routes(Protocol::Http, host, port).next().is_some());
        // Loopback is always connected first, so that a closed port refuses the connection.
        let is_proxied = !Origin::new(host, port, false).is_loopback()
            && [true, false].into_iter().any(|tls| router.is_proxied(&Origin::new(host, port, tls)));
        if let Some(address) = destination.address.filter(|_| is_proxied && !is_bound) {
            router.enforce(router.check_address(host, (address, port).into())).await?;
        }
        let upstream = if is_bound || is_proxied { None } else { Some(destination.connect(router).await?) };
        let is_client_first = is_bound || [true, false].map(Origin::default_port).contains(&port);
        Some(Self::Inspect { destination, upstream, is_client_first })
    }

    pub(super) async fn serve(
        self,
        mut client: TcpStream,
        upload: TaskTrackerToken,
        router: &Router,
        names: &NameTable,
        host_key_seed: Hex<32>,
    ) -> Option<()> {
        match self {
            Self::Dns => Box::pin(dns::serve_tcp(client, router, names)).await,
            Self::BaseUrl => {
                router
                    .transfer_http(client, ConnectionPreface::new(ProxyMode::BaseUrl, Vec::new()), true)
                    .await
            }
            Self::Ssh { host, is_alias } => {
                router
                    .transfer(client, LauncherMessage::Ssh { host: host.into(), is_alias, host_key_seed })
                    .await
            }
            Self::Inspect { destination, upstream, is_client_first } => {
                let mut bytes = Vec::new();
                let timeout = if is_client_first { CLIENT_TIMEOUT } else { GUESS_TIMEOUT };
                let greeting = Greeting::read(&mut client, upstream.as_ref(), timeout, &mut bytes).await?;
                destination.dispatch(client, greeting, bytes, upstream, upload, router).await
            }
        }
    }
}

impl Destination {
    fn from_address(address: SocketAddr, names: &NameTable, routing_table: &RoutingTable) -> Self {
        let (address, port) = (address.ip(), address.port());
        if let Some(name) = names.find_assigned_name(address) {
            return Self { hosts: vec![name], address: None, port };
        }
        let mut hosts = vec![format_host(address)];
        hosts.extend(names.find_static_names(address));
        if [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&address) {
            // Clients resolve `localhost` and its subdomains themselves.
            let bindings = routing_table.keys.iter().flat_map(|key| &key.bindings);
            let origins = bindings.map(|binding| &binding.origin).filter(|origin| origin.port == port);
            let bound_hosts =
                origins.map(|origin| &origin.host).chain(routing_table.hosts.iter().map(|host| &host.host));
            let known_hosts = bound_hosts.filter(|host| host.ends_with(".localhost")).cloned();
            hosts.extend(known_hosts.chain(["localhost".into()]));
        }
        Self { hosts, address: Some(address), port }
    }

    fn find_ssh_route(&self, routing_table: &RoutingTable) -> Option<Route> {
        let has_name = |name: &str| self.hosts.iter().any(|host| host.eq_ignore_ascii_case(name));
        let by_alias = routing_table.hosts.iter().find(|host| {
            // An alias such as `github.com` is also a real host, whose other ports are not SSH.
            let is_ssh_port =
                self.port == Address::DEFAULT_PORT || self.port == host.port && !host.alias.contains('.');
            is_ssh_port && self.address.is_none() && has_name(&host.alias)
        });
        let by_address =
            || routing_table.hosts.iter().find(|host| host.port == self.port && has_name(&host.host));
        Some(Route::Ssh { host: by_alias.or_else(by_address)?.clone(), is_alias: by_alias.is_some() })
    }

    /// Returns the origin that the client means.
    fn resolve_origin(&self, greeting: &Greeting, routing_table: &RoutingTable) -> Origin {
        let is_tls = matches!(greeting, Greeting::Tls { .. });
        let find_bound_host = || {
            self.hosts
                .iter()
                .find(|host| routing_table.find_routes(Protocol::Http, host, self.port).next().is_some())
        };
        let host: &str = match (self.address, greeting.host()) {
            (None, _) => &self.hosts[0],
            (Some(_), Some(host)) => host,
            // A TLS client omits the server name only for an address.
            (Some(address), None) if is_tls => &format_host(address),
            (Some(_), None) => find_bound_host().unwrap_or(&self.hosts[0]),
        };
        Origin::new(host, self.port, is_tls)
    }

    /// `bytes` have been read from `client`, and contain `greeting`.
    async fn dispatch(
        self,
        mut client: TcpStream,
        greeting: Greeting,
        bytes: Vec<u8>,
        upstream: Option<TcpStream>,
        upload: TaskTrackerToken,
        router: &Router,
    ) -> Option<()> {
        let routing_table = router.routing_table();
        let origin = self.resolve_origin(&greeting, &routing_table);
        let is_bound = routing_table
            .find_routes(Protocol::Http, &origin.host, origin.port)
            .any(|route| origin.tls || route.binding().covers_origin(&origin));
        let is_web = matches!(greeting, Greeting::Tls { .. } | Greeting::Http { .. });
        let is_proxied = is_web && router.is_proxied(&origin);
        let decision = match &greeting {
            Greeting::ProxyRequest(preface) => {
                preface.mode.origin().map_or(Ok(()), |target| router.check_host(&target.host, target.port))
            }
            _ if is_bound => router.check_listed(&origin.host, origin.port),
            _ if is_proxied => router.check_host(&origin.host, origin.port),
            // A server that is shared with an allowed name must not serve as a way to its other names.
            _ => greeting
                .host()
                .filter(|_| self.address.is_none())
                .map_or(Ok(()), |host| router.check_listed(host, self.port)),
        };
        if let Err(denial) = decision {
            router.report_denial(&denial).await;
            if matches!(greeting, Greeting::Http { .. } | Greeting::ProxyRequest(_)) {
                Box::pin(proxy::write_refusal(&mut client, &denial.to_refusal())).await;
            }
            return None;
        }
        let upstream = match greeting {
            Greeting::ProxyRequest(preface) if preface.is_bound(&routing_table) => {
                preface.accept(&mut client).await.ok()?;
                return router.transfer_http(client, preface, true).await;
            }
            _ if is_bound => {
                let preface = ConnectionPreface::new(ProxyMode::Tunnel(origin.clone()), bytes);
                return router.transfer_http(client, preface, true).await;
            }
            Greeting::Http { .. } if is_proxied => {
                let preface = ConnectionPreface::new(
                    ProxyMode::Plain(origin.clone()),
                    to_absolute_form(&bytes, &origin)?,
                );
                Box::pin(proxy::relay(client, preface, &router.proxies)).await;
                return None;
            }
            _ if is_proxied => Box::pin(sealpoint_connector::connect(&origin, &router.proxies))
                .await
                .inspect_err(|refusal| {
                    router.notices.print(&format!("through the proxy in HTTPS_PROXY: {}", refusal.message))
                })
                .ok(),
            _ if upstream.is_some() => upstream,
            _ => self.connect(router).await,
        };
        let Some(mut upstream) = upstream else { return client.set_zero_linger().ok() };
        upstream.write_all(&bytes).await.ok()?;
        drop(bytes);
        relay_streams(&client, &upstream, upload).await;
        Some(())
    }

    async fn connect(&self, router: &Router) -> Option<TcpStream> {
        let addresses = match self.address {
            Some(address) => vec![address],
            None => resolve_host(&self.hosts[0]).await,
        };
        router.connect(&self.hosts[0], addresses, self.port).await
    }
}

/// Rewrites a request's target to the form that a proxy expects.
fn to_absolute_form(request: &[u8], origin: &Origin) -> Option<Vec<u8>> {
    let (method, rest) = request.split_at(request.iter().position(|byte| *byte == b' ')? + 1);
    Some([method, b"http://", origin.authority().as_bytes(), rest].concat())
}
