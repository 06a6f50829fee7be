//! Decides which responses can issue a credential, and replaces the credentials in them.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, SET_COOKIE, TRANSFER_ENCODING},
    request::Parts,
};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Body as HttpBody, Frame};
use sealpoint_credentials::schemes::aws_sigv4;
use sealpoint_policy::Permit;
use sealpoint_types::{Effect, Origin, Refusal, RefusalCode};

use super::{
    aws_response::replace_credentials,
    cookie::replace_set_cookie,
    store::{StoreCredential, store_credential, withheld_error},
    token_response::{Fields, find_token_segment, may_have_fields, replace_tokens},
};
use crate::{
    aws,
    body::{Body, box_body},
    headers,
    request_body::RequestBody,
    response::{decode_body, remove_checksums},
};

/// Names each kind of credential that was replaced with a placeholder.
const ISSUED_HEADER: &str = "sealpoint-issued";
const MAX_BODY_BYTES: usize = 128 << 10;
const JSON_TYPE: &str = "application/json";
const GRANT_FIELD: &str = "grant_type";
const FORM_TYPE: &str = "application/x-www-form-urlencoded";

/// What the body of a request's response is examined for. The request decides, so that a download is not altered
/// for its content.
pub(crate) enum Inspection {
    None,
    Aws,
    Token(TokenRequest),
}

#[derive(Default)]
pub(crate) struct TokenRequest {
    endpoint: String,
    has_token_path: bool,
    /// A `GET` of a collection, such as `/access_tokens`.
    is_listing: bool,
    /// The body contains [`GRANT_FIELD`] at any position, which a prompt for a model can too.
    has_grant_text: bool,
    has_grant_field: bool,
}

impl Inspection {
    pub(super) async fn from_request(
        permit: &Permit,
        head: &Parts,
        body: &mut RequestBody,
    ) -> Result<Self, Refusal> {
        let (origin, route) = permit.route().ok_or(RefusalCode::BadRequest)?;
        // The operator has approved a result that outlives the lock.
        if head.extensions.get() == Some(&Effect::CreateAccess) {
            return Ok(Self::None);
        }
        if aws_sigv4::is_scheme_of(&route.binding().auth) {
            let may_issue = aws::may_issue_credentials(route, origin, head, body).await?;
            return Ok(if may_issue { Self::Aws } else { Self::None });
        }
        let is_post = head.method == Method::POST;
        let token_segment = find_token_segment(head.uri.path(), is_post);
        let has_token_path = token_segment.is_some();
        let may_issue = is_post || head.method == Method::GET && has_token_path;
        if !may_issue {
            return Ok(Self::None);
        }
        let bytes: &[u8] = if is_post && is_short(body) { body.peek().await?.0 } else { &[] };
        let has_grant_text = String::from_utf8_lossy(bytes).contains(GRANT_FIELD);
        Ok(Self::Token(TokenRequest {
            endpoint: format_endpoint(origin, head),
            has_token_path,
            is_listing: !is_post && token_segment.is_some_and(|segment| segment.ends_with("tokens")),
            has_grant_text,
            has_grant_field: has_grant_text
                && Fields::parse(bytes).is_some_and(|mut fields| fields.find_mut(GRANT_FIELD).is_some()),
        }))
    }

    /// A response of unknown length is buffered only for a request that looks like a token request, so that
    /// streams stay live.
    fn applies_to(&self, response: &Response<Body>) -> bool {
        let length = response.body().size_hint().exact();
        let has_type = |name| headers::has_item(response.headers(), &CONTENT_TYPE, name);
        match self {
            _ if !matches!(response.status(), StatusCode::OK | StatusCode::CREATED) => false,
            Self::None => false,
            Self::Aws => true,
            Self::Token(request) => match length {
                Some(length) if length > MAX_BODY_BYTES as u64 => request.expects_token(),
                Some(_) => {
                    request.has_token_path || request.has_grant_field || has_fields_type(response.headers())
                }
                None if has_type("text/event-stream") => false,
                None => {
                    request.has_token_path
                        || request.has_grant_field
                        || request.has_grant_text && has_type(JSON_TYPE)
                }
            },
        }
    }

    /// Whether to withhold a body that is too long or cannot be decoded. `prefix` is its start, as it was received.
    fn should_withhold(&self, headers: &HeaderMap, prefix: &[u8]) -> bool {
        match self {
            Self::None => false,
            Self::Aws => true,
            Self::Token(request) if headers.contains_key(CONTENT_ENCODING) => {
                request.has_grant_field || request.expects_token() && has_fields_type(headers)
            }
            Self::Token(request) => request.expects_token() && may_have_fields(prefix),
        }
    }

    fn replace(&self, body: &[u8], store: &mut StoreCredential) -> Result<Option<Vec<u8>>, Refusal> {
        match self {
            Self::None => Ok(None),
            Self::Aws => replace_credentials(body, store),
            Self::Token(request) => replace_tokens(body, &request.endpoint, request.has_token_path, store),
        }
    }
}

impl TokenRequest {
    fn expects_token(&self) -> bool {
        self.has_grant_field || self.has_token_path && !self.is_listing
    }
}

fn has_fields_type(headers: &HeaderMap) -> bool {
    [JSON_TYPE, FORM_TYPE].iter().any(|name| headers::has_item(headers, &CONTENT_TYPE, name))
}

/// Whether `body` can be read in advance without stalling a streaming client.
pub(super) fn is_short(body: &RequestBody) -> bool {
    body.size_hint().exact().is_some_and(|length| length <= MAX_BODY_BYTES as u64)
}

pub(super) fn format_endpoint(origin: &Origin, head: &Parts) -> String {
    format!("{origin}{}", head.uri.path())
}

/// A session cookie that cannot be kept is removed. The key still authenticates the client's requests.
pub(crate) fn replace_cookies(permit: &mut Permit, headers: &mut HeaderMap) {
    headers.remove(ISSUED_HEADER);
    let http::header::Entry::Occupied(entry) = headers.entry(SET_COOKIE) else { return };
    let (mut values, mut signals) = (Vec::new(), Vec::new());
    for value in &entry {
        let store = &mut |credential, lifetime| store_credential(permit, credential, lifetime);
        match replace_set_cookie(&String::from_utf8_lossy(value.as_bytes()), store) {
            Ok(None) => values.push(value.clone()),
            Ok(Some(replaced)) => {
                values.extend(HeaderValue::try_from(replaced));
                signals.push("cookie");
            }
            Err(_) => signals.push("cookie-removed"),
        }
    }
    if !signals.is_empty() {
        entry.remove_entry_mult();
        signals.sort_unstable();
        signals.dedup();
        values.into_iter().for_each(|value| _ = headers.append(SET_COOKIE, value));
        signals
            .into_iter()
            .for_each(|signal| _ = headers.append(ISSUED_HEADER, HeaderValue::from_static(signal)));
    }
}

/// Returns a response that issues nothing with the same bytes.
pub(crate) async fn replace_in_body(
    permit: &mut Permit,
    inspection: &Inspection,
    response: Response<Body>,
) -> Result<Response<Body>, Refusal> {
    if !inspection.applies_to(&response) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let read_result = permit.revocation().run_until_revoked(read_body(body)).await;
    let (bytes, unchanged) = read_result.ok().flatten().ok_or_else(|| {
        Refusal::new(RefusalCode::Interrupted, "The response ended before its body was complete")
    })?;
    let is_aws = matches!(inspection, Inspection::Aws);
    let complete_body = (bytes.len() <= MAX_BODY_BYTES).then(|| bytes.clone());
    let decoded = complete_body.and_then(|bytes| decode_body(&head.headers, bytes, MAX_BODY_BYTES).ok());
    let replaced = match decoded {
        Some(body) => inspection
            .replace(&body, &mut |credential, lifetime| store_credential(permit, credential, lifetime))?,
        None if inspection.should_withhold(&head.headers, &bytes) => {
            return Err(withheld_error("the body is over 128 KiB, or cannot be decoded"));
        }
        None => None,
    };
    let Some(replaced) = replaced else { return Ok(Response::from_parts(head, unchanged)) };
    for name in [CONTENT_ENCODING, TRANSFER_ENCODING, ETAG] {
        head.headers.remove(name);
    }
    remove_checksums(&mut head.headers);
    head.headers.insert(CONTENT_LENGTH, replaced.len().into());
    head.headers.append(ISSUED_HEADER, HeaderValue::from_static(if is_aws { "aws" } else { "token" }));
    Ok(Response::from_parts(head, box_body(Full::from(replaced))))
}

/// Returns the bytes read, which end once past the limit, and a body that yields all of `body`. `None` on a read
/// error.
async fn read_body(mut body: Body) -> Option<(Bytes, Body)> {
    let (mut bytes, mut trailers) = (Vec::new(), None);
    while bytes.len() <= MAX_BODY_BYTES
        && trailers.is_none()
        && let Some(frame) = body.frame().await
    {
        match frame.ok()?.into_data() {
            Ok(data) => bytes.extend_from_slice(&data),
            Err(frame) => trailers = Some(frame),
        }
    }
    let (is_complete, bytes) = (bytes.len() <= MAX_BODY_BYTES, Bytes::from(bytes));
    if is_complete && trailers.is_none() {
        return Some((bytes.clone(), box_body(Full::new(bytes))));
    }
    let frames = stream::iter([Frame::data(bytes.clone())].into_iter().chain(trailers).map(Ok));
    Some((bytes, box_body(StreamBody::new(frames.chain(BodyStream::new(body))))))
}

/// Asserts that a parser changes its input exactly if it stores a credential.
pub(crate) fn fuzz_response(input: &[u8]) {
    let token = Inspection::Token(TokenRequest { has_token_path: true, ..TokenRequest::default() });
    for inspection in [Inspection::Aws, token] {
        let mut stored_count = 0;
        let result = inspection.replace(input, &mut |_, _| {
            stored_count += 1;
            Ok("placeholder".into())
        });
        if let Ok(replaced) = result {
            assert_eq!(replaced.is_some(), stored_count > 0);
        }
    }
    let text = String::from_utf8_lossy(input);
    let _ = replace_set_cookie(&text, &mut |_, _| Ok("placeholder".into()));
    super::placeholder::find_placeholder(&text, "SEALPOINT");
    super::placeholder::find_suffix(&text);
}
