//! Hop-by-hop headers and comma-separated header values.

use http::{
    HeaderMap, HeaderName, HeaderValue, Request,
    header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TE, TRANSFER_ENCODING, UPGRADE},
};

/// Equal to hyper's limit.
pub(crate) const MAX_HEADER_COUNT: usize = 100;
/// Sites that set many cookies exceed hyper's default of 100.
pub(crate) const MAX_RESPONSE_HEADER_COUNT: usize = 512;

const HOP_BY_HOP_HEADERS: [&str; 11] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "transfer-encoding",
    "upgrade",
    "expect",
    "http2-settings",
    "alt-svc",
];

/// The comma-separated items of every header of this name.
pub(crate) fn list_items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or("?"));
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn has_item(headers: &HeaderMap, name: &HeaderName, expected: &str) -> bool {
    list_items(headers, name).any(|item| strip_parameters(item).eq_ignore_ascii_case(expected))
}

pub(crate) fn strip_parameters(item: &str) -> &str {
    item.split(';').next().unwrap_or(item).trim()
}

pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    has_item(headers, &UPGRADE, "websocket")
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE).map_or(&b""[..], HeaderValue::as_bytes);
    content_type.starts_with(b"application/grpc") && !content_type.starts_with(b"application/grpc-web-text")
}

/// Removes hop-by-hop headers, except `TE: trailers` and a WebSocket upgrade.
pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_BY_HOP_HEADERS.contains(&name.as_str())) {
        return;
    }
    let (accepts_trailers, is_upgrade) = (has_item(headers, &TE, "trailers"), is_websocket(headers));
    let connection_options: Vec<_> =
        list_items(headers, &CONNECTION).filter_map(|name| HeaderName::try_from(name).ok()).collect();
    let hop_by_hop_names: Vec<_> =
        headers.keys().filter(|name| HOP_BY_HOP_HEADERS.contains(&name.as_str())).cloned().collect();
    for name in connection_options.into_iter().chain(hop_by_hop_names) {
        headers.remove(name);
    }
    if accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Without this, hyper sends an HTTP/1.1 `GET` whose body length is unknown with no body.
pub(crate) fn set_chunked_if_unsized(request: &mut Request<impl hyper::body::Body>) {
    if request.body().size_hint().exact().is_none() && !request.headers().contains_key(CONTENT_LENGTH) {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
}
