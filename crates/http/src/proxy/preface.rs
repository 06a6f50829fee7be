//! The first bytes of a connection to the launcher, parsed to determine its destination.

use std::io;

use http::Uri;
use sealpoint_crypto::base64;
use sealpoint_policy::{KeyScope, RoutingTable};
use sealpoint_types::{Origin, Protocol, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{
    first_request::{self, RequestHead},
    prefixed_stream::PrefixedStream,
};
use crate::uri::parse_origin;

#[derive(Serialize, Deserialize)]
pub struct ConnectionPreface {
    pub mode: ProxyMode,
    /// The keys whose hosts a base URL may reach.
    pub base_url_scope: KeyScope,
    /// Bytes already read from the socket, to be replayed to the server.
    #[serde(with = "base64")]
    buffered_bytes: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum ProxyMode {
    /// A `CONNECT` tunnel, with or without TLS inside.
    Tunnel(Origin),
    /// A request for an `http://` URL.
    Plain(Origin),
    /// A request to a key's loopback base URL.
    BaseUrl,
}

/// Returns the path of `key`'s base URL on the launcher's port.
pub fn base_url_path(key: &str) -> String {
    format!("/{key}")
}

impl ProxyMode {
    pub fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Tunnel(origin) | Self::Plain(origin) => Some(origin),
            Self::BaseUrl => None,
        }
    }
}

impl ConnectionPreface {
    pub fn new(mode: ProxyMode, buffered_bytes: Vec<u8>) -> Self {
        Self { mode, base_url_scope: KeyScope::default(), buffered_bytes }
    }

    /// Returns `None` if the client was refused or has disconnected.
    pub async fn read(stream: &mut TcpStream, launcher_port: u16) -> Option<Self> {
        first_request::read(stream, |bytes| Self::parse(bytes, launcher_port)).await
    }

    /// `None` while the request's head is incomplete.
    pub fn parse(bytes: &[u8], launcher_port: u16) -> Result<Option<Self>, Refusal> {
        let bad_request = || Refusal::new(RefusalCode::BadRequest, "This is not an HTTP proxy request");
        let Some(RequestHead { method, target, length }) = first_request::parse(bytes)? else {
            return Ok(None);
        };
        let (mode, buffered_bytes) = if method == "CONNECT" {
            (ProxyMode::Tunnel(parse_origin(target, true).ok_or_else(bad_request)?), &bytes[length..])
        } else if target.starts_with('/') {
            (ProxyMode::BaseUrl, bytes)
        } else {
            let uri: Uri = target.parse().map_err(|_| bad_request())?;
            let origin = uri
                .authority()
                .and_then(|authority| parse_origin(authority.as_str(), uri.scheme_str() == Some("https")));
            (ProxyMode::Plain(origin.ok_or_else(bad_request)?), bytes)
        };
        let mode = match mode {
            ProxyMode::Plain(origin) if origin.port == launcher_port && origin.is_loopback() => {
                ProxyMode::BaseUrl
            }
            mode => mode,
        };
        Ok(Some(Self::new(mode, buffered_bytes.to_vec())))
    }

    /// Whether any key is bound to this connection's destination.
    pub fn is_bound(&self, routing_table: &RoutingTable) -> bool {
        match &self.mode {
            ProxyMode::Tunnel(origin) => {
                routing_table.find_routes(Protocol::Http, &origin.host, origin.port).next().is_some()
            }
            ProxyMode::Plain(origin) => routing_table
                .find_routes(Protocol::Http, &origin.host, origin.port)
                .any(|route| route.binding().covers_origin(origin)),
            ProxyMode::BaseUrl => true,
        }
    }

    /// Sends the `200` response to a `CONNECT`. Does nothing in other modes.
    pub async fn accept(&self, stream: &mut TcpStream) -> io::Result<()> {
        match self.mode {
            ProxyMode::Tunnel(_) => stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await,
            _ => Ok(()),
        }
    }

    /// Whether the client's first byte begins a TLS handshake.
    pub(super) async fn is_tls_handshake(&self, stream: &TcpStream) -> io::Result<bool> {
        let mut first_byte = [self.buffered_bytes.first().copied().unwrap_or(0)];
        if self.buffered_bytes.is_empty() {
            stream.peek(&mut first_byte).await?;
        }
        Ok(first_byte == [0x16])
    }

    pub(super) fn rewind(self, stream: TcpStream) -> PrefixedStream<TcpStream> {
        PrefixedStream::new(self.buffered_bytes, stream)
    }
}
