//! Serves a connection to a bound host: terminates TLS, then authorizes and forwards each request.

use std::{sync::Arc, time::Duration};

use http::{
    Request, Response,
    header::{EXPECT, HOST},
    request::Parts,
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use sealpoint_connector::BoxError;
use sealpoint_policy::{Agent, KeyScope, PolicyEngine, RevocationScope, RoutingTable};
use sealpoint_types::{Channel, Effect, Origin, Protocol, Refusal, RefusalCode};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Notify,
};
use tokio_rustls::TlsAcceptor;

use super::{
    anonymous,
    authority::{CertificateAuthority, CertificateRejected},
    first_request,
    preface::{ConnectionPreface, ProxyMode},
    prefixed_stream::PrefixedStream,
    relay,
};
use crate::{
    aws,
    body::Body,
    outbound::OutboundRequest,
    pool::{Pool, UpstreamConnector},
    presented::{PresentedCredential, is_outside_api, take_optional_placeholder},
    refusal::build_refusal_response,
    request_body::RequestBody,
    uri::{parse_origin, to_origin_form},
};

const HTTP2_PREFACE: &[u8] = b"PRI ";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Supplies the routing table and the session for the connections of one `sp run`.
pub trait SessionProvider: Send + Sync + 'static {
    /// Whether a connection may carry more than one request.
    const KEEP_ALIVE: bool = true;

    fn routing_table(&self) -> Arc<RoutingTable>;

    /// Returns the redactor for responses to requests without a key. By default it has no secrets.
    fn get_keyless_redactor(&self) -> sealpoint_redact::SharedRedactor {
        sealpoint_redact::SharedRedactor::default()
    }

    /// Returns the policy engine and the session's agent, or the reason that no key can be used.
    fn get_session(&self) -> impl Future<Output = Result<(&PolicyEngine, Arc<Agent>), Refusal>> + Send;

    /// Returns a proxy URL that replaces a configured `upstream-proxy` for requests without a key.
    fn get_proxy_override(&self) -> Option<String> {
        None
    }
}

pub struct Proxy<P> {
    session_provider: P,
    authority: CertificateAuthority,
    /// Keyless requests never share a connection with requests that carry a key.
    keyless_pool: Arc<Pool>,
}

/// State shared by all requests on one connection.
struct ClientContext {
    mode: ProxyMode,
    base_url_scope: KeyScope,
    /// Whether the peer socket belongs to the session's command or a descendant.
    is_session_descendant: bool,
    /// Whether the TLS server name differs from the `CONNECT` host.
    has_sni_mismatch: bool,
}

struct Destination {
    origin: Origin,
    /// The key that a base URL selects.
    selected_key: Option<String>,
    /// Fails if the `CONNECT` target, the TLS server name and the `Host` header disagree.
    validation: Result<(), Refusal>,
}

impl<P: SessionProvider> Proxy<P> {
    pub fn new(session_provider: P, authority: CertificateAuthority) -> Arc<Self> {
        Arc::new(Self { session_provider, authority, keyless_pool: Arc::default() })
    }

    /// An error is caused by the client, which observes it as a closed connection.
    pub async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        preface: ConnectionPreface,
        is_session_descendant: bool,
    ) -> Result<(), BoxError> {
        let mut client = ClientContext {
            mode: preface.mode.clone(),
            base_url_scope: preface.base_url_scope.clone(),
            is_session_descendant,
            has_sni_mismatch: false,
        };
        if let ProxyMode::Tunnel(origin) = &mut client.mode {
            origin.tls = tokio::time::timeout(HANDSHAKE_TIMEOUT, preface.is_tls_handshake(&stream)).await??;
        }
        let stream = preface.rewind(stream).reset_on_drop()?;
        let ProxyMode::Tunnel(origin @ Origin { tls: true, .. }) = &client.mode else {
            return self.serve_http(stream, client).await;
        };
        let acceptor = TlsAcceptor::from(self.authority.get_server_config(origin.bare_host())?);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))
            .await?
            .map_err(|error| CertificateRejected::from_handshake_error(error, origin))?;
        client.has_sni_mismatch = stream
            .get_ref()
            .1
            .server_name()
            .is_some_and(|name| Origin::new(name, origin.port, true) != *origin);
        self.serve_http(stream, client).await
    }

    async fn serve_http(
        self: Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        client: ClientContext,
    ) -> Result<(), BoxError> {
        let parse_head = |bytes: &[u8]| {
            let has_head = bytes.starts_with(HTTP2_PREFACE) || first_request::parse(bytes)?.is_some();
            Ok(has_head.then(|| bytes.to_vec()))
        };
        let Some(buffered_bytes) = first_request::read(&mut stream, parse_head).await else { return Ok(()) };
        let stream = PrefixedStream::new(buffered_bytes, stream);
        // The next `http://` request could be for any host, so it must be routed on a new connection.
        let keep_alive = P::KEEP_ALIVE && !matches!(client.mode, ProxyMode::Plain(_));
        let response_ready = Arc::new(Notify::new());
        let shared = Arc::new((self, client, response_ready.clone()));
        let service = service_fn(move |request: Request<Incoming>| {
            let (shared, is_http2) = (shared.clone(), request.version() == http::Version::HTTP_2);
            async move {
                let (proxy, client, response_ready) = &*shared;
                let (head, body) = request.into_parts();
                let error_format = aws::ErrorFormat::from_request(&head);
                let response = proxy.handle_request(Request::from_parts(head, body), client).await;
                let response = response.unwrap_or_else(|refusal| match error_format {
                    Some(error_format) => error_format.build_response(&refusal),
                    None => build_refusal_response(&refusal),
                });
                if keep_alive {
                    return Ok::<_, !>(response);
                }
                if is_http2 {
                    response_ready.notify_one();
                }
                Ok(if is_http2 { response } else { relay::set_connection_close(response) })
            }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().auto_date_header(false).header_read_timeout(None);
        server.http2().auto_date_header(false).max_header_list_size(256 << 10);
        let mut connection = Box::pin(server.serve_connection_with_upgrades(TokioIo::new(stream), service));
        if !keep_alive {
            tokio::select! {
                result = &mut connection => return result,
                () = response_ready.notified() => connection.as_mut().graceful_shutdown(),
            }
        }
        connection.await
    }

    async fn handle_request(
        &self,
        request: Request<Incoming>,
        client: &ClientContext,
    ) -> Result<Response<Body>, Refusal> {
        let routing_table = self.session_provider.routing_table();
        let (mut head, body) = request.into_parts();
        let expects_continue = head.headers.contains_key(EXPECT);
        let Destination { origin, selected_key, validation } =
            client.resolve_destination(&mut head, &routing_table)?;
        let selected_key = take_optional_placeholder(&mut head, &routing_table).or(selected_key);
        let mut outbound = OutboundRequest::new(origin, head, RequestBody::from_incoming(body));
        let mut presented =
            PresentedCredential::from_request(&outbound.head, &outbound.origin, &routing_table);
        if presented == PresentedCredential::Nothing
            && selected_key.is_none()
            && aws::needs_no_key(&outbound.origin, &outbound.head, &mut outbound.body, &routing_table).await?
        {
            presented = PresentedCredential::ClientOwned;
        }
        let mut bindings =
            routing_table.find_routes(Protocol::Http, &outbound.origin.host, outbound.origin.port);
        let allows_keyless = validation.is_ok()
            && match presented {
                PresentedCredential::ClientOwned => true,
                PresentedCredential::Nothing => {
                    bindings.any(|route| route.binding().public)
                        || is_outside_api(&outbound.head, &outbound.origin, &routing_table)
                }
                PresentedCredential::Placeholder(_) => false,
            };
        drop(bindings);
        let authorization = match presented {
            PresentedCredential::ClientOwned if allows_keyless => {
                return Box::pin(self.send_keyless(outbound, &routing_table)).await;
            }
            PresentedCredential::Placeholder(key) => {
                outbound.key = Some(key);
                self.authorize(&mut outbound, client, validation, &routing_table).await
            }
            _ => {
                (outbound.key, outbound.allows_anonymous) = (selected_key, allows_keyless);
                self.authorize(&mut outbound, client, validation, &routing_table).await
            }
        };
        let refusal = match authorization {
            Ok(permit) => return outbound.send(permit).await,
            Err(refusal) => refusal,
        };
        let request = outbound.to_policy_request(Channel::Proxy, Effect::Write);
        if request.continues_anonymously(refusal.code) {
            let session = self.session_provider.get_session().await.ok();
            let record =
                session.map(|(policy, agent)| policy.begin_anonymous_call(&agent, &request, refusal.code));
            if outbound.body.is_intact() {
                let response = self.send_keyless(outbound, &routing_table);
                return Box::pin(anonymous::complete_call(refusal, record, response)).await;
            }
        }
        if !expects_continue {
            outbound.body.drain_in_background();
        }
        Err(refusal)
    }

    async fn authorize(
        &self,
        outbound: &mut OutboundRequest,
        client: &ClientContext,
        validation: Result<(), Refusal>,
        routing_table: &RoutingTable,
    ) -> Result<sealpoint_policy::Permit, Refusal> {
        let (policy, agent) = self.session_provider.get_session().await?;
        let not_descendant_error = || {
            Refusal::new(
                RefusalCode::OutOfScope,
                "Only the command that `sp run` started, and its descendants, may use a key here, and this connection's process is not known to be one",
            )
        };
        match validation.and_then(|()| client.is_session_descendant.ok_or_else(not_descendant_error)) {
            Ok(()) => outbound.authorize(policy, &agent, Channel::Proxy, routing_table).await,
            Err(refusal) => Err(outbound.refuse(policy, &agent, Channel::Proxy, refusal)),
        }
    }

    /// Forwards a request without a key. A lock does not affect it.
    async fn send_keyless(
        &self,
        mut outbound: OutboundRequest,
        routing_table: &RoutingTable,
    ) -> Result<Response<Body>, Refusal> {
        let origin = &outbound.origin;
        let route = routing_table
            .find_routes(Protocol::Http, &origin.host, origin.port)
            .find(|route| route.binding().covers_origin(origin));
        let ca = route.ok_or(RefusalCode::NoKey)?.key.ca.as_deref();
        let mut settings = routing_table.settings.clone();
        settings.upstream_proxy =
            settings.upstream_proxy.map(|url| self.session_provider.get_proxy_override().unwrap_or(url));
        let connector = UpstreamConnector {
            pool: &self.keyless_pool,
            origin,
            ca,
            settings: &settings,
            revocation: &RevocationScope::default(),
        };
        let redactor = self.session_provider.get_keyless_redactor();
        if redactor.is_installed() {
            return crate::keyless::exchange_keyless(&connector, outbound.head, outbound.body, redactor)
                .await;
        }
        let client = outbound.head.extensions.remove();
        let connection = connector.connect(&outbound.head.headers).await?;
        let response = connector.send(connection, Request::from_parts(outbound.head, outbound.body)).await?;
        Ok(relay::to_client_response(client, response))
    }
}

impl ClientContext {
    /// Also rewrites `head.uri` to origin form.
    fn resolve_destination(
        &self,
        head: &mut Parts,
        routing_table: &RoutingTable,
    ) -> Result<Destination, Refusal> {
        let bad_request = |message| Refusal::new(RefusalCode::BadRequest, message);
        let mut validation = Ok(());
        let (ProxyMode::Tunnel(origin) | ProxyMode::Plain(origin)) = &self.mode else {
            let (origin, key) = resolve_base_url(head, routing_table)?;
            // Otherwise a request without a key could pass the session's allowlist.
            let scope = &self.base_url_scope;
            if scope.0.is_some()
                && !routing_table
                    .find_routes(Protocol::Http, &origin.host, origin.port)
                    .any(|route| scope.contains(&route.key.name))
            {
                let cause =
                    format!("No key of this session is bound to {origin}. `sp run --key` selects its keys");
                validation = Err(Refusal::new(RefusalCode::EgressDenied, cause));
            }
            return Ok(Destination { origin, selected_key: Some(key), validation });
        };
        let hosts = head.headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or(""));
        let mut authorities = hosts.chain(head.uri.authority().map(|authority| authority.as_str()));
        if self.has_sni_mismatch
            || !authorities.all(|name| parse_origin(name, origin.tls).as_ref() == Some(origin))
        {
            validation = Err(bad_request(
                "The CONNECT target, the TLS server name and the Host header must agree, port included",
            ));
        }
        drop(authorities);
        head.uri = to_origin_form(&head.uri).ok_or(RefusalCode::BadRequest)?;
        Ok(Destination { origin: origin.clone(), selected_key: None, validation })
    }
}

/// Maps `/KEY/PATH` to `PATH` on the key's first host, and `/KEY@HOST[:PORT]/PATH` to `PATH` on `HOST`.
fn resolve_base_url(head: &mut Parts, routing_table: &RoutingTable) -> Result<(Origin, String), Refusal> {
    let invalid_base_url = || {
        Refusal::new(
            RefusalCode::NoKey,
            "A base URL is the launcher's address followed by /KEY or /KEY@HOST, as in SP_URL_<KEY>",
        )
    };
    let target = head
        .uri
        .path_and_query()
        .and_then(|path| path.as_str().strip_prefix('/'))
        .ok_or_else(invalid_base_url)?;
    let (first_segment, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
    let (name, host) =
        first_segment.split_once('@').map_or((first_segment, None), |(name, host)| (name, Some(host)));
    let bindings = &routing_table.find_key(name).ok_or_else(invalid_base_url)?.bindings;
    let origin = match host {
        Some(host) => bindings.first().and_then(|binding| parse_origin(host, binding.origin.tls)),
        None => {
            bindings.iter().map(|binding| binding.origin.clone()).find(|origin| !origin.host.starts_with('*'))
        }
    };
    let (name, path) = (name.to_owned(), format!("/{}", rest.strip_prefix('/').unwrap_or(rest)));
    head.uri = http::uri::PathAndQuery::try_from(path).map_err(|_| invalid_base_url())?.into();
    Ok((origin.ok_or_else(invalid_base_url)?, name))
}
