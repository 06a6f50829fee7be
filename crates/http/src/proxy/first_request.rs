//! Reads and validates the head of a connection's first request, before hyper serves the connection.
//!
//! hyper responds to a malformed head with a bare status, and resolves conflicting lengths silently.
//! Validating first gives the client a refusal code.

use std::time::Duration;

use sealpoint_types::{Refusal, RefusalCode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{
    headers::MAX_HEADER_COUNT,
    refusal::{REFUSAL_HEADER, get_refusal_status},
};

const MAX_HEAD_BYTES: usize = 128 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Time to drain input after a refusal. Closing with unread input sends a reset, which discards the refusal.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct RequestHead<'a> {
    pub(super) method: &'a str,
    pub(super) target: &'a str,
    pub(super) length: usize,
}

/// Reads until `try_parse` returns a value. Returns `None` on a refusal, a timeout or a disconnect.
pub(super) async fn read<T>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    try_parse: impl Fn(&[u8]) -> Result<Option<T>, Refusal>,
) -> Option<T> {
    let read_loop = async {
        let mut bytes = Vec::with_capacity(1024);
        loop {
            stream.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
            if let Some(parsed) = try_parse(&bytes).transpose() {
                return Some(parsed);
            }
        }
    };
    match tokio::time::timeout(HEAD_TIMEOUT, read_loop).await.ok()?? {
        Ok(parsed) => Some(parsed),
        Err(refusal) => {
            Box::pin(write_refusal(stream, &refusal)).await;
            None
        }
    }
}

/// `None` while the head is incomplete.
pub(super) fn parse(bytes: &[u8]) -> Result<Option<RequestHead<'_>>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(bytes) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            return Err(Refusal::new(RefusalCode::TooLarge, "The headers are over 64 KiB, or more than 100"));
        }
        Err(error) => {
            return Err(Refusal::new(
                RefusalCode::BadRequest,
                format!("This is not an HTTP request: {error}"),
            ));
        }
    };
    let mut framing_headers = request.headers.iter().filter(|header| {
        ["content-length", "transfer-encoding"].iter().any(|name| header.name.eq_ignore_ascii_case(name))
    });
    if framing_headers.next().is_some_and(|first| framing_headers.any(|other| other.value != first.value)) {
        return Err(Refusal::new(RefusalCode::BadRequest, "The request has conflicting lengths"));
    }
    Ok(request.method.zip(request.path).map(|(method, target)| RequestHead { method, target, length }))
}

pub async fn write_refusal(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), refusal: &Refusal) {
    let json = serde_json::to_string(refusal).expect("a refusal is two strings");
    let (status, code, length) = (get_refusal_status(refusal), refusal.code, json.len());
    let response = format!(
        "HTTP/1.1 {status}\r\n{REFUSAL_HEADER}: {code}\r\ncontent-type: application/json\r\n\
         content-length: {length}\r\nconnection: close\r\n\r\n{json}"
    );
    let write_and_drain = async {
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(LINGER_TIMEOUT, write_and_drain).await;
}
