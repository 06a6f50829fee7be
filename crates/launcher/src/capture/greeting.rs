//! Classifies the first bytes that a client sends, to learn which host it means.

use std::time::Duration;

use rustls::server::Acceptor;
use sealpoint_http::proxy::{ConnectionPreface, parse_origin};
use tokio::{io::AsyncReadExt, net::TcpStream};

const TLS_HANDSHAKE_PREFIX: [u8; 2] = [0x16, 0x03];
const MAX_GREETING_BYTES: usize = 128 << 10;
const MAX_HEADER_COUNT: usize = 256;
/// Applies while the client must be the first to send.
pub(super) const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// Applies while the client may be waiting for the server.
pub(super) const GUESS_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) enum Greeting {
    Tls {
        server_name: Option<String>,
    },
    Http {
        host: Option<String>,
    },
    /// A request to an HTTP proxy that the client is configured to use.
    ProxyRequest(ConnectionPreface),
    Unknown,
}

impl Greeting {
    /// Returns `None` if more bytes are needed.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let greeting =
            if bytes.first() == TLS_HANDSHAKE_PREFIX.first() { parse_tls(bytes) } else { parse_http(bytes) };
        greeting.or((bytes.len() >= MAX_GREETING_BYTES).then_some(Self::Unknown))
    }

    /// Reads from `client` into `bytes`. The result is `Unknown` if `upstream` sends first, or if an incomplete
    /// greeting stalls for `timeout`. Returns `None` if the connection failed.
    pub(super) async fn read(
        client: &mut TcpStream,
        upstream: Option<&TcpStream>,
        timeout: Duration,
        bytes: &mut Vec<u8>,
    ) -> Option<Self> {
        loop {
            let is_tls = bytes.starts_with(&TLS_HANDSHAKE_PREFIX);
            let has_timeout = upstream.is_none() || !bytes.is_empty();
            bytes.reserve(4096);
            tokio::select! {
                biased;
                byte_count = client.read_buf(bytes) => match (byte_count.ok()?, Self::parse(bytes)) {
                    (_, Some(greeting)) => return Some(greeting),
                    (0, None) => return Some(Self::Unknown),
                    (_, None) => {}
                },
                _ = async { upstream?.peek(&mut [0]).await.ok() }, if upstream.is_some() => return Some(Self::Unknown),
                () = tokio::time::sleep(if is_tls { CLIENT_TIMEOUT } else { timeout }), if has_timeout => {
                    return (!is_tls).then_some(Self::Unknown);
                }
            }
        }
    }

    pub(super) fn host(&self) -> Option<&str> {
        match self {
            Self::Tls { server_name: host } | Self::Http { host } => host.as_deref(),
            Self::ProxyRequest(_) | Self::Unknown => None,
        }
    }
}

fn parse_tls(mut bytes: &[u8]) -> Option<Greeting> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Some(Greeting::Unknown);
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                return Some(Greeting::Tls {
                    server_name: accepted.client_hello().server_name().and_then(parse_host),
                });
            }
            Err(_) => return Some(Greeting::Unknown),
        }
    }
    None
}

fn parse_http(bytes: &[u8]) -> Option<Greeting> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => None,
        Err(_) => Some(Greeting::Unknown),
        Ok(_) if request.path.is_some_and(|target| target.starts_with(['/', '*'])) => {
            let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
            Some(Greeting::Http {
                host: header.and_then(|header| parse_host(str::from_utf8(header.value).ok()?)),
            })
        }
        Ok(_) => Some(
            ConnectionPreface::parse(bytes, 0)
                .ok()
                .flatten()
                .map_or(Greeting::Unknown, Greeting::ProxyRequest),
        ),
    }
}

fn parse_host(authority: &str) -> Option<String> {
    Some(parse_origin(authority, false)?.host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greeting_is_incomplete_until_its_last_byte() {
        let client_hello = include_bytes!("../../../fuzz/seeds/capture/client-hello");
        for bytes in [&client_hello[..], b"GET / HTTP/1.1\r\nhOst: API.example:81\r\n\r\n"] {
            assert!((0..bytes.len()).all(|length| Greeting::parse(&bytes[..length]).is_none()));
            assert_eq!(Greeting::parse(bytes).unwrap().host(), Some("api.example"));
        }
    }

    #[test]
    fn other_protocols_are_recognized_without_waiting() {
        for bytes in
            [&b"SSH-2.0-client\r\n"[..], b"\0\0\0\x08\x04\xd2\x16\x2f", b"*1\r\n$4\r\nPING\r\n", b"PING\r\n"]
        {
            assert!(matches!(Greeting::parse(bytes), Some(Greeting::Unknown)), "{}", bytes.escape_ascii());
        }
        assert!(matches!(
            Greeting::parse(b"CONNECT a:443 HTTP/1.1\r\n\r\n"),
            Some(Greeting::ProxyRequest(_))
        ));
    }
}
