//! A buffered request and response, for MCP's `http_request`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{
    HeaderName, HeaderValue, Method, Request, Uri,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST, UPGRADE, USER_AGENT},
};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sealpoint_connector::format_error_chain;
use sealpoint_crypto::base64;
use sealpoint_policy::{Agent, PolicyEngine};
use sealpoint_types::{Channel, Origin, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::{
    headers::MAX_HEADER_COUNT,
    outbound::OutboundRequest,
    presented::PresentedCredential,
    request_body::RequestBody,
    response::{DecodeBody, RedactionCount},
    uri::{parse_origin, to_origin_form},
};

const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// Characters that callers leave unescaped but that are invalid in a request target.
const URL_ESCAPE_SET: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

#[derive(Debug, Serialize, Deserialize)]
pub struct FetchRequest {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    #[serde(with = "base64")]
    pub body: Vec<u8>,
    pub key: Option<String>,
    /// Covers the whole call, including the wait for an approval.
    pub timeout: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FetchResponse {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    #[serde(with = "base64")]
    pub body: Vec<u8>,
    /// False if the body was truncated by the size limit or the timeout.
    pub is_complete: bool,
    pub redaction_count: u64,
}

impl FetchRequest {
    pub async fn perform(self, policy: &PolicyEngine, agent: &Arc<Agent>) -> Result<FetchResponse, Refusal> {
        let (timeout, selected_key, routing_table) = (self.timeout, self.key.clone(), policy.routing_table());
        let deadline = Instant::now() + timeout;
        let mut outbound = self.into_outbound().map_err(|refusal| {
            let head = Request::new(()).into_parts().0;
            OutboundRequest::new(Origin::new("invalid", 0, true), head, RequestBody::default()).refuse(
                policy,
                agent,
                Channel::Mcp,
                refusal,
            )
        })?;
        outbound.key = selected_key.or_else(|| {
            match PresentedCredential::from_request(&outbound.head, &outbound.origin, &routing_table) {
                PresentedCredential::Placeholder(key) => Some(key),
                PresentedCredential::Nothing | PresentedCredential::ClientOwned => None,
            }
        });
        let host_origin = outbound
            .head
            .headers
            .get(HOST)
            .map(|host| host.to_str().ok().and_then(|host| parse_origin(host, outbound.origin.tls)));
        if host_origin.is_some_and(|host_origin| host_origin.as_ref() != Some(&outbound.origin)) {
            let refusal = Refusal::new(
                RefusalCode::BadRequest,
                "The Host header does not match the URL's host and port",
            );
            return Err(outbound.refuse(policy, agent, Channel::Mcp, refusal));
        }
        outbound.deadline = Some(deadline);
        let permit = outbound.authorize(policy, agent, Channel::Mcp, &routing_table).await?;

        let timeout_error = |_| {
            Refusal::new(
                RefusalCode::Interrupted,
                format!(
                    "The target did not respond within {} s of the call's start (`timeout_s`)",
                    timeout.as_secs_f32()
                ),
            )
        };
        let (head, mut response_body) =
            timeout_at(deadline, outbound.send(permit)).await.map_err(timeout_error)??.into_parts();
        let mut body = Vec::new();
        let is_complete = loop {
            match timeout_at(deadline, response_body.frame()).await {
                Ok(None) => break true,
                Ok(Some(Ok(frame))) => body.extend_from_slice(&frame.into_data().unwrap_or_default()),
                Ok(Some(Err(error))) => {
                    if let Some(refusal) = error.downcast_ref::<Refusal>() {
                        return Err(refusal.clone());
                    }
                    return Err(Refusal::new(
                        RefusalCode::Interrupted,
                        format!("Reading the response body failed: {}", format_error_chain(&*error)),
                    ));
                }
                Err(_) => break false,
            }
            if body.len() > MAX_RESPONSE_BYTES {
                body.truncate(MAX_RESPONSE_BYTES);
                break false;
            }
        };
        let join_values = |name: &HeaderName| {
            let values: Vec<_> = head
                .headers
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            (name.to_string(), values.join(", "))
        };
        Ok(FetchResponse {
            status: head.status.as_u16(),
            headers: head.headers.keys().map(join_values).collect(),
            body,
            is_complete,
            redaction_count: head.extensions.get::<RedactionCount>().map_or(0, RedactionCount::get),
        })
    }

    fn into_outbound(self) -> Result<OutboundRequest, Refusal> {
        let bad_request = |message: &str| Refusal::new(RefusalCode::BadRequest, message);
        let (origin, path) = split_url(self.url.trim()).ok_or_else(|| {
            bad_request("`url` must be like https://HOST[:PORT]/PATH, with no user name or password")
        })?;
        let mut head = Request::new(()).into_parts().0;
        head.uri = path;
        head.method = Method::try_from(&*self.method.trim().to_ascii_uppercase())
            .map_err(|_| bad_request("`method` is not an HTTP method"))?;
        if self.headers.len() > MAX_HEADER_COUNT {
            let message =
                format!("The request has {} headers; the limit is {MAX_HEADER_COUNT}", self.headers.len());
            return Err(Refusal::new(RefusalCode::TooLarge, message));
        }
        for (name, value) in self.headers {
            let header = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, value) = header.ok_or_else(|| {
                bad_request("A header's name or value has a character that HTTP does not allow")
            })?;
            head.headers.append(name, value);
        }
        head.headers.remove(UPGRADE);
        head.headers.remove(CONTENT_LENGTH);
        if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            head.headers.insert(CONTENT_LENGTH, self.body.len().into());
        }
        // Accept every supported encoding, so that the body is always returned decoded.
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip, br, zstd, deflate"));
        head.extensions.insert(DecodeBody);
        // Some APIs, such as GitHub's, require a User-Agent.
        head.headers
            .entry(USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("sealpoint/", env!("CARGO_PKG_VERSION"))));
        Ok(OutboundRequest::new(origin, head, RequestBody::from_bytes(self.body.into())))
    }
}

/// Does not normalize the path: authorization must see the exact bytes that are sent.
pub(crate) fn split_url(url: &str) -> Option<(Origin, Uri)> {
    let uri: Uri = utf8_percent_encode(url, URL_ESCAPE_SET).to_string().parse().ok()?;
    let tls = match uri.scheme_str()? {
        "https" => true,
        "http" => false,
        _ => return None,
    };
    Some((parse_origin(uri.authority()?.as_str(), tls)?, to_origin_form(&uri)?))
}
