//! A connection to a token endpoint that keeps reading after revocation.
//!
//! A provider invalidates a refresh token as soon as it receives the request, so the response is the only copy of
//! the key. Revocation stops all writes. It resets the socket only if the kernel could still retransmit.

use std::{
    io,
    os::fd::AsFd,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, StatusCode, header::HOST};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use sealpoint_connector::{BoxError, ProxySelector, format_error_chain};
use sealpoint_policy::{CloseGuard, Revocable, RevocationScope};
use sealpoint_types::Origin;
use sealpoint_vault::Settings;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::{tls, uri::to_origin_form};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// How long after the last write revocation waits for its acknowledgement: a round trip and a delayed ACK.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_millis(400);
const ACKNOWLEDGEMENT_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(super) struct TokenConnection {
    origin: Origin,
    stream: Box<dyn Stream>,
    socket: Arc<Revocable<Socket>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

struct Socket {
    stream: TcpStream,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Handshake,
    Ready,
    Sending { last_write: Instant },
    ReadOnly,
}

struct DrainableStream {
    /// Declared first, so that an ordinary drop closes the socket before `_write_guard` can wait on it.
    _close_guard: CloseGuard,
    _write_guard: Revocable<WriteGuard>,
    socket: Arc<Revocable<Socket>>,
}

/// Dropped by revocation. After that, no byte is written or retransmitted.
struct WriteGuard(Arc<Revocable<Socket>>);

impl TokenConnection {
    /// Sends nothing secret. The caller must cancel it on revocation.
    pub(super) async fn open(
        origin: Origin,
        ca: Option<&str>,
        settings: &Settings,
        revocation: &RevocationScope,
    ) -> Result<Self, String> {
        // Only the first sentence: the rest is advice for the agent.
        let stream = sealpoint_connector::connect(&origin, &ProxySelector::from_settings(settings))
            .await
            .map_err(|refusal| refusal.message.split(". ").next().unwrap_or("").to_owned())?;
        stream.set_zero_linger().map_err(|error| error.to_string())?;
        let socket =
            Arc::new(RevocationScope::default().register(Socket { stream, phase: Phase::Handshake }));
        let stream = DrainableStream {
            _close_guard: socket.close_guard(),
            _write_guard: revocation.register(WriteGuard(socket.clone())),
            socket: socket.clone(),
        };
        let stream = start_tls(stream, &origin, ca).await.map_err(|error| {
            format!("the TLS handshake with {origin} failed: {}", format_error_chain(&*error))
        })?;
        Ok(Self { origin, stream, socket })
    }

    /// Never retries. No error quotes the response, which may hold a token that is not being redacted yet.
    pub(super) async fn send_request(
        self,
        mut request: Request<String>,
    ) -> Result<(StatusCode, Bytes), String> {
        const INVALID_URL: &str = "the token URL is invalid";
        const NO_RESPONSE: &str = "no complete response was received";
        *request.uri_mut() = to_origin_form(request.uri()).ok_or(INVALID_URL)?;
        request.headers_mut().insert(HOST, self.origin.authority().try_into().map_err(|_| INVALID_URL)?);
        self.socket.with(|socket| {
            if matches!(socket.phase, Phase::Handshake) {
                socket.phase = Phase::Ready;
            }
        });
        let (mut sender, driver) =
            http1::handshake(TokioIo::new(self.stream)).await.map_err(|_| NO_RESPONSE)?;
        let exchange = async move {
            let response = sender.send_request(request).await.map_err(|_| NO_RESPONSE)?;
            let status = response.status();
            let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await;
            Ok((status, body.map_err(|_| "the response body is truncated or over 64 KiB")?.to_bytes()))
        };
        tokio::select! {
            result = exchange => result,
            // `exchange` reports a connection error, and must still read a body that was received before a close.
            never = async { drop(driver.await); std::future::pending().await } => never,
        }
    }
}

impl Socket {
    /// Stops all writes, and returns whether the peer has acknowledged a request. It blocks briefly.
    fn stop_writing(&mut self) -> bool {
        let Phase::Sending { last_write } = std::mem::replace(&mut self.phase, Phase::ReadOnly) else {
            return false;
        };
        loop {
            match sealpoint_platform::count_unacknowledged_bytes(self.stream.as_fd()) {
                Ok(0) => return true,
                Ok(_) if last_write.elapsed() < ACKNOWLEDGEMENT_TIMEOUT => {
                    std::thread::sleep(ACKNOWLEDGEMENT_POLL_INTERVAL);
                }
                Ok(_) | Err(_) => return false,
            }
        }
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if self.0.with(Socket::stop_writing) != Some(true) {
            drop(self.0.close_guard());
        }
    }
}

impl AsyncRead for DrainableStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let polled =
            self.socket.poll_with(cx, |socket, cx| Pin::new(&mut socket.stream).poll_read(cx, buffer));
        polled.map(unwrap_or_aborted)
    }
}

impl AsyncWrite for DrainableStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = self.socket.poll_with(cx, |socket, cx| {
            // Discarded, not refused: a failed TLS alert or key update would abort the read.
            if matches!(socket.phase, Phase::ReadOnly) {
                return Poll::Ready(Ok(bytes.len()));
            }
            let result = ready!(Pin::new(&mut socket.stream).poll_write(cx, bytes));
            if !matches!(socket.phase, Phase::Handshake) {
                socket.phase = Phase::Sending { last_write: Instant::now() };
            }
            Poll::Ready(result)
        });
        polled.map(unwrap_or_aborted)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The socket is reset on drop.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

async fn start_tls(
    stream: DrainableStream,
    origin: &Origin,
    ca: Option<&str>,
) -> Result<Box<dyn Stream>, BoxError> {
    if !origin.tls {
        return Ok(Box::new(stream));
    }
    let name = ServerName::try_from(origin.bare_host().to_owned())?;
    let connector = TlsConnector::from(tls::client_config(ca, &[b"http/1.1"])?);
    Ok(Box::new(connector.connect(name, stream).await?))
}

fn unwrap_or_aborted<T>(result: Option<io::Result<T>>) -> io::Result<T> {
    result.unwrap_or_else(|| Err(io::ErrorKind::ConnectionAborted.into()))
}
