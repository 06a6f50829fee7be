//! Opens every TCP connection to a target, directly or through an HTTP proxy.

use std::{
    error::Error,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        dns::{GaiResolver, Name},
        proxy::Tunnel,
    },
    proxy::matcher::{Intercept, Matcher},
};
use sealpoint_policy::{Revocable, RevocationScope};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::Settings;
use tokio::net::TcpStream;
use tower::ServiceExt;

/// Applies to the TCP connection, and separately to the handshake on it.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type BoxError = Box<dyn Error + Send + Sync>;

/// Selects the HTTP proxy, if any, for each target.
pub struct ProxySelector(Matcher);

impl ProxySelector {
    /// For connections that carry a key. Plain HTTP is never proxied, because the proxy could read the key.
    pub fn from_settings(settings: &Settings) -> Self {
        let proxy = settings.upstream_proxy.clone().unwrap_or_default();
        Self(Matcher::builder().https(proxy).no(settings.no_proxy.clone().unwrap_or_default()).build_lossy())
    }

    /// Uses the user's proxy variables, for traffic that carries no key.
    pub fn from_environment() -> Self {
        Self(Matcher::from_env())
    }

    /// SSH targets are looked up with `origin.tls` set.
    pub fn select_proxy(&self, origin: &Origin) -> Option<Intercept> {
        self.0.intercept(&format!("{}://{origin}", origin.scheme()).parse().ok()?)
    }
}

/// Opens a connection that `revocation` closes. It always closes abortively, even if the process dies.
///
/// After an ordinary close the kernel keeps retransmitting, so a request could arrive after a lock.
pub async fn connect_revocable(
    origin: &Origin,
    proxy_selector: &ProxySelector,
    revocation: &RevocationScope,
) -> Result<Revocable<TcpStream>, Refusal> {
    let connecting = async {
        let stream = connect(origin, proxy_selector).await?;
        stream.set_zero_linger().map_err(|error| connect_refusal(origin, &error))?;
        Ok(revocation.register(stream))
    };
    revocation.run_until_revoked(connecting).await?
}

/// Opens an ordinary connection, for traffic that carries no key.
pub async fn connect(origin: &Origin, proxy_selector: &ProxySelector) -> Result<TcpStream, Refusal> {
    let connecting = async {
        let target: Uri = format!("http://{origin}").parse()?;
        let mut connector = HttpConnector::new_with_resolver(tower::service_fn(resolve_name));
        connector.set_nodelay(true);
        let stream = match proxy_selector.select_proxy(origin) {
            None => connector.oneshot(target).await?,
            Some(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), connector);
                let tunnel = match proxy.basic_auth() {
                    Some(credentials) => tunnel.with_auth(credentials.clone()),
                    None => tunnel,
                };
                tunnel.oneshot(target).await?
            }
        };
        Ok::<_, BoxError>(stream.into_inner())
    };
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    connected
        .unwrap_or_else(|_| Err(format!("timed out after {} s", CONNECT_TIMEOUT.as_secs()).into()))
        .map_err(|error| connect_refusal(origin, &*error))
}

pub fn connect_refusal(origin: &Origin, error: &dyn Error) -> Refusal {
    Refusal::new(RefusalCode::UpstreamFailed, format!("Cannot reach {origin}: {}", format_error_chain(error)))
}

/// Joins an error's message with those of its sources.
pub fn format_error_chain(error: &dyn Error) -> String {
    let mut parts: Vec<_> =
        std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}

/// Resolves `localhost` and its subdomains to loopback regardless of the resolver (RFC 6761). Plain HTTP relies on it.
async fn resolve_name(name: Name) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let addresses = if Origin::new(name.as_str(), 0, false).is_loopback() {
        vec![(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()]
    } else {
        GaiResolver::new().oneshot(name).await?.collect()
    };
    Ok(addresses.into_iter())
}
