//! The HTTPS endpoint. It echoes the key in its response, to exercise redaction.

use std::{os::fd::AsFd, sync::Arc};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sealpoint_crypto::Secret;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{messages::CONTROL_PATH, server::RecordingServer};
use crate::call::{CallKind, Protocol};

const MAX_CONTROL_REQUEST_BYTES: usize = 16 << 10;

pub(super) async fn serve(server: Arc<RecordingServer>, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
    let _socket = server.packet_filter.add(stream.as_fd())?;
    let stream = tokio::time::timeout(crate::timeouts::OPERATION_TIMEOUT, tls.accept(stream)).await??;
    let service = service_fn(|request| handle_request(&server, request));
    // Record a request even if the client has already closed its write side.
    Ok(http1::Builder::new().half_close(true).serve_connection(TokioIo::new(stream), service).await?)
}

/// Returning an error closes the connection without a response.
async fn handle_request(
    server: &RecordingServer,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let bearer =
        head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let (bearer, path) = (bearer.unwrap_or_default(), head.uri.path());
    let build_response = |status, body: String| Ok(Response::builder().status(status).body(body.into())?);
    if path == CONTROL_PATH && Secret::new(bearer) == Secret::new(server.ticket().control_token.to_string()) {
        let control_body = Limited::new(body, MAX_CONTROL_REQUEST_BYTES)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        let recorded_requests =
            server.handle_control_request(serde_json::from_slice(&control_body.to_bytes())?);
        return build_response(StatusCode::OK, serde_json::to_string(&recorded_requests)?);
    }
    let (key, account) = (server.find_key_name(bearer), path.split('/').nth(1).unwrap_or_default());
    server.record(Protocol::Http, account, Some(&format!("{} {path}", head.method)), key.clone());
    ensure!(!path.ends_with(CallKind::DISCONNECT_SUFFIX), "the request asked for a disconnect");
    match key {
        Some(key) if path.ends_with(CallKind::TOKEN_SUFFIX) => {
            let grant = serde_json::json!({"access_token": server.issue_token(&key), "token_type": "Bearer"});
            build_response(StatusCode::OK, grant.to_string())
        }
        Some(_) => build_response(StatusCode::OK, format!("recorded, with the key {bearer}")),
        None => build_response(StatusCode::UNAUTHORIZED, "recorded, with no known key".into()),
    }
}
