//! Relays traffic to hosts that have no bound key. It runs in the launcher, so a lock does not affect it.

use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, PROXY_AUTHORIZATION},
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use sealpoint_connector::{ProxySelector, connect, connect_refusal};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use sealpoint_vault::Settings;
use tokio::net::TcpStream;

use super::{
    first_request::write_refusal,
    preface::{ConnectionPreface, ProxyMode},
};
use crate::{
    body::{Body, box_body},
    headers,
    uri::{parse_origin, to_origin_form},
    websocket,
};

const COPY_BUFFER_BYTES: usize = 64 << 10;

pub async fn relay(mut client: TcpStream, preface: ConnectionPreface, proxies: &ProxySelector) {
    match preface.mode.clone() {
        ProxyMode::Tunnel(origin) => match connect(&origin, proxies).await {
            Ok(mut upstream) if preface.accept(&mut client).await.is_ok() => {
                let mut client = preface.rewind(client);
                let _ = tokio::io::copy_bidirectional_with_sizes(
                    &mut client,
                    &mut upstream,
                    COPY_BUFFER_BYTES,
                    COPY_BUFFER_BYTES,
                )
                .await;
            }
            Ok(_) => {}
            Err(refusal) => write_refusal(&mut client, &refusal).await,
        },
        ProxyMode::Plain(origin) if !origin.tls => {
            // An error resets the connection. A 502 response would pass for the server's, and hide that it is down.
            let service = service_fn(|request| async {
                forward_request(request, &origin, proxies).await.map(set_connection_close)
            });
            let Ok(client) = preface.rewind(client).reset_on_drop().map(TokioIo::new) else { return };
            let _ = hyper::server::conn::http1::Builder::new()
                .auto_date_header(false)
                .serve_connection(client, service)
                .with_upgrades()
                .await;
        }
        _ => {
            write_refusal(
                &mut client,
                &Refusal::new(RefusalCode::BadRequest, "An https:// URL must be proxied with CONNECT"),
            )
            .await
        }
    }
}

/// Refuses a client of another local user, who could otherwise use this user's proxies and network access.
pub async fn refuse_other_user(mut client: TcpStream) {
    let cause = "This port serves only the user who started `sp run`";
    write_refusal(&mut client, &Refusal::new(RefusalCode::OutOfScope, cause)).await;
}

pub(super) fn set_connection_close(mut response: Response<Body>) -> Response<Body> {
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Converts the upstream response to a keyless request, and starts the relay if it is an upgrade.
pub(super) fn to_client_response<B>(
    client: Option<hyper::upgrade::OnUpgrade>,
    mut response: Response<B>,
) -> Response<Body>
where
    B: hyper::body::Body<Data = bytes::Bytes, Error = hyper::Error> + Send + 'static,
{
    headers::strip_hop_by_hop(response.headers_mut());
    *response.version_mut() = http::Version::HTTP_11;
    match client.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        Some(client) => {
            let upstream = hyper::upgrade::on(&mut response);
            response.map(|connection| {
                websocket::relay_raw(client, upstream, connection);
                Body::default()
            })
        }
        None => response.map(box_body),
    }
}

async fn forward_request(
    mut request: Request<Incoming>,
    origin: &Origin,
    proxies: &ProxySelector,
) -> Result<Response<Body>, Refusal> {
    let client = request.extensions_mut().remove();
    headers::strip_hop_by_hop(request.headers_mut());
    headers::set_chunked_if_unsized(&mut request);
    let next_hop = match proxies.select_proxy(origin) {
        Some(proxy) => {
            request
                .headers_mut()
                .extend(proxy.basic_auth().map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
            proxy
                .uri()
                .authority()
                .and_then(|authority| parse_origin(authority.as_str(), false))
                .ok_or(RefusalCode::UpstreamFailed)?
        }
        None => {
            *request.uri_mut() = to_origin_form(request.uri()).ok_or(RefusalCode::BadRequest)?;
            origin.clone()
        }
    };
    let stream = connect(&next_hop, &ProxySelector::from_settings(&Settings::default())).await?;
    let (mut sender, driver) = hyper::client::conn::http1::Builder::new()
        .max_headers(headers::MAX_RESPONSE_HEADER_COUNT)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(|error| connect_refusal(origin, &error))?;
    tokio::spawn(driver.with_upgrades());
    let response = sender.send_request(request).await.map_err(|_| RefusalCode::Interrupted)?;
    Ok(to_client_response(client, response))
}
