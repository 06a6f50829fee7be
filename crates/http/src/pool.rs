//! The upstream connection pool.
//!
//! A connection carries one request at a time, even over HTTP/2. Cancelling a request resets its socket to
//! discard the bytes queued in the kernel, and that must not affect other requests.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri, Version, header::HOST};
use hyper::{
    body::{Body as HttpBody, Frame, Incoming, SizeHint},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::{ClientConfig, pki_types::ServerName};
use sealpoint_connector::{
    BoxError, CONNECT_TIMEOUT, ProxySelector, connect_refusal, connect_revocable, format_error_chain,
};
use sealpoint_policy::{CloseGuard, RevocationScope};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::Settings;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use crate::{headers, request_body::RequestBody, tls};

/// Well below the usual server idle timeout (60 s or more): a request that races with the server's close
/// cannot be retried.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_IDLE_CONNECTIONS: usize = 512;
const HTTP2_WINDOW_BYTES: u32 = 4 << 20;

#[derive(Default)]
pub(crate) struct Pool {
    idle: Mutex<Vec<Connection>>,
    tls_configs: Mutex<HashMap<TlsConfigKey, Arc<ClientConfig>>>,
}

/// The key's custom CA, and the ALPN preference.
type TlsConfigKey = (Option<String>, AlpnPreference);

/// Connects and sends requests to one origin.
pub(crate) struct UpstreamConnector<'a> {
    pub(crate) pool: &'a Arc<Pool>,
    pub(crate) origin: &'a Origin,
    pub(crate) ca: Option<&'a str>,
    pub(crate) settings: &'a Settings,
    pub(crate) revocation: &'a RevocationScope,
}

pub(crate) struct Connection {
    origin: Origin,
    alpn: AlpnPreference,
    sender: Sender,
    idle_since: Instant,
    _close_guard: CloseGuard,
}

/// A response body. Reading it to the end returns the connection to the pool; dropping it earlier resets it.
pub(crate) struct PooledBody {
    body: Incoming,
    connection: Option<(Connection, Arc<Pool>)>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AlpnPreference {
    Http1First,
    Http2First,
    Http1Only,
}

impl UpstreamConnector<'_> {
    /// Returns an idle or new connection whose protocol supports a request with `headers`.
    pub(crate) async fn connect(&self, headers: &HeaderMap) -> Result<Connection, Refusal> {
        let alpn = match headers {
            _ if headers::is_websocket(headers) => AlpnPreference::Http1Only,
            _ if headers::is_grpc(headers) => AlpnPreference::Http2First,
            _ => AlpnPreference::Http1First,
        };
        match self.pool.take_idle(self.origin, alpn) {
            Some(connection) => Ok(connection),
            None => Box::pin(self.open_connection(alpn)).await,
        }
    }

    /// Sends an origin-form request. Retries once, and only if no byte was written.
    pub(crate) async fn send(
        &self,
        mut connection: Connection,
        mut request: Request<RequestBody>,
    ) -> Result<Response<PooledBody>, Refusal> {
        let mut has_retried = false;
        loop {
            set_request_target(&mut request, self.origin, matches!(connection.sender, Sender::Http2(_)))?;
            let result = match &mut connection.sender {
                Sender::Http1(sender) => sender.try_send_request(request).await,
                Sender::Http2(sender) => sender.try_send_request(request).await,
            };
            let mut error = match result {
                Ok(response) => return Ok(response.map(|body| PooledBody::new(body, connection, self.pool))),
                Err(error) => error,
            };
            let Some(unsent) = error.take_message() else {
                let message = match self.revocation.check() {
                    Ok(()) => {
                        format!(
                            "{} sent no complete response: {}",
                            self.origin,
                            format_error_chain(error.error())
                        )
                    }
                    Err(refusal) => {
                        format!("Sealpoint aborted the call ({}) after sending began", refusal.code)
                    }
                };
                return Err(Refusal::new(RefusalCode::Interrupted, message));
            };
            if std::mem::replace(&mut has_retried, true) {
                return Err(self
                    .revocation
                    .check()
                    .err()
                    .unwrap_or_else(|| connect_refusal(self.origin, error.error())));
            }
            (request, connection) = (unsent, Box::pin(self.open_connection(connection.alpn)).await?);
        }
    }

    async fn open_connection(&self, alpn: AlpnPreference) -> Result<Connection, Refusal> {
        let socket =
            connect_revocable(self.origin, &ProxySelector::from_settings(self.settings), self.revocation)
                .await?;
        let close_guard = socket.close_guard();
        let handshake = async {
            if !self.origin.tls {
                return self.perform_handshake(socket, alpn == AlpnPreference::Http2First).await;
            }
            let name = ServerName::try_from(self.origin.bare_host().to_owned())?;
            let stream =
                TlsConnector::from(self.pool.get_tls_config(self.ca, alpn)?).connect(name, socket).await?;
            let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.perform_handshake(stream, http2).await
        };
        let sender = tokio::time::timeout(CONNECT_TIMEOUT, handshake)
            .await
            .unwrap_or_else(|_| Err(format!("handshake timed out after {CONNECT_TIMEOUT:?}").into()));
        self.revocation.check()?;
        let sender = sender.map_err(|error| match error.to_string() {
            reason if reason.contains("certificate") => Refusal::new(
                RefusalCode::UpstreamFailed,
                format!("The certificate of {} is not trusted ({reason}). For a private CA, the operator runs `sp key edit NAME --ca FILE`", self.origin),
            ),
            _ => connect_refusal(self.origin, &*error),
        })?;
        Ok(Connection {
            origin: self.origin.clone(),
            alpn,
            sender,
            idle_since: Instant::now(),
            _close_guard: close_guard,
        })
    }

    async fn perform_handshake(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        http2: bool,
    ) -> Result<Sender, BoxError> {
        let (stream, revocation) = (TokioIo::new(stream), self.revocation.clone());
        // The driver's buffers contain the key, so revocation drops it even when it is not polling the socket.
        if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(HTTP2_WINDOW_BYTES)
                .initial_connection_window_size(HTTP2_WINDOW_BYTES)
                .max_header_list_size(256 << 10);
            let (sender, driver) = builder.handshake(stream).await?;
            tokio::spawn(async move { revocation.run_until_revoked(driver).await });
            Ok(Sender::Http2(sender))
        } else {
            let (sender, driver) = http1::Builder::new()
                .max_headers(headers::MAX_RESPONSE_HEADER_COUNT)
                .handshake(stream)
                .await?;
            tokio::spawn(async move { revocation.run_until_revoked(driver.with_upgrades()).await });
            Ok(Sender::Http1(sender))
        }
    }
}

impl Pool {
    /// Takes the most recently used match, which the server is least likely to be closing.
    fn take_idle(&self, origin: &Origin, alpn: AlpnPreference) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let expired_count =
            idle.iter().take_while(|connection| connection.idle_since.elapsed() > IDLE_TIMEOUT).count();
        idle.drain(..expired_count);
        let is_reusable = |connection: &Connection| {
            let ready = match &connection.sender {
                Sender::Http1(sender) => sender.is_ready(),
                Sender::Http2(sender) => sender.is_ready(),
            };
            ready && connection.alpn == alpn && connection.origin == *origin
        };
        idle.iter().rposition(is_reusable).map(|index| idle.remove(index))
    }

    fn put_idle(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE_CONNECTIONS {
            idle.remove(0);
        }
        idle.push(Connection { idle_since: Instant::now(), ..connection });
    }

    fn get_tls_config(&self, ca: Option<&str>, alpn: AlpnPreference) -> Result<Arc<ClientConfig>, BoxError> {
        let mut tls_configs = self.tls_configs.lock();
        let key = (ca.map(String::from), alpn);
        if let Some(config) = tls_configs.get(&key) {
            return Ok(config.clone());
        }
        let protocol_ids: &[&[u8]] = match alpn {
            AlpnPreference::Http1First => &[b"http/1.1", b"h2"],
            AlpnPreference::Http2First => &[b"h2", b"http/1.1"],
            AlpnPreference::Http1Only => &[b"http/1.1"],
        };
        Ok(tls_configs.entry(key).or_insert(tls::client_config(ca, protocol_ids)?).clone())
    }
}

impl PooledBody {
    fn new(body: Incoming, connection: Connection, pool: &Arc<Pool>) -> Self {
        let upgradable = connection.alpn == AlpnPreference::Http1Only;
        let mut pooled_body = Self { body, connection: Some((connection, pool.clone())) };
        if pooled_body.body.is_end_stream() && !upgradable {
            pooled_body.release();
        }
        pooled_body
    }

    fn release(&mut self) {
        if let Some((connection, pool)) = self.connection.take() {
            pool.put_idle(connection);
        }
    }
}

impl HttpBody for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Err(_)) => self.connection = None,
            Some(Ok(frame)) if frame.is_data() && !self.body.is_end_stream() => {}
            _ => self.release(),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Puts `origin` in the URI for HTTP/2, or in the `Host` header for HTTP/1.1.
fn set_request_target(
    request: &mut Request<RequestBody>,
    origin: &Origin,
    http2: bool,
) -> Result<(), Refusal> {
    let invalid_host =
        |_| Refusal::new(RefusalCode::BadRequest, "The URL's host is not a valid HTTP authority");
    let path = request.uri().path_and_query().cloned().unwrap_or(http::uri::PathAndQuery::from_static("/"));
    if http2 {
        let uri =
            Uri::builder().scheme(origin.scheme()).authority(origin.authority()).path_and_query(path).build();
        (*request.uri_mut(), *request.version_mut()) = (uri.map_err(invalid_host)?, Version::HTTP_2);
        request.headers_mut().remove(HOST);
    } else {
        (*request.uri_mut(), *request.version_mut()) = (path.into(), Version::HTTP_11);
        headers::set_chunked_if_unsized(request);
        request
            .headers_mut()
            .insert(HOST, origin.authority().try_into().map_err(http::Error::from).map_err(invalid_host)?);
    }
    Ok(())
}
