//! Prepares a request so that its response can be checked, and selects how that response is processed.

use std::{ops::Range, time::Duration};

use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{
        AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS, TE, TRAILER,
        TRANSFER_ENCODING,
    },
    request, response,
};
use hyper::body::{Body as _, SizeHint};
use sealpoint_redact::{SharedRedactor, StreamRedactor};
use sealpoint_types::{Origin, Refusal};

use super::{
    decoder::Decoder,
    encoding::ContentEncoding,
    filter::BodyFilter,
    head::{
        REDACTED_HEADER, is_event_stream, is_file_transfer, is_multipart, is_text, redact_head,
        remove_checksums,
    },
    range::{ByteRange, ContentRange, UnpaddedBoundaries, has_item_range},
    range_guard::RangeGuard,
    redacted_body::{RedactedBody, build_immutable_refusal, build_unchecked_refusal},
};
use crate::{
    body::{Body, box_body},
    headers,
};

/// How long the head waits for the body. A body of unknown length may be a live stream.
const SIZED_LOOKAHEAD_TIMEOUT: Duration = Duration::from_secs(1);
const COMPRESSED_LOOKAHEAD_TIMEOUT: Duration = Duration::from_millis(250);
const STREAM_LOOKAHEAD_TIMEOUT: Duration = Duration::from_millis(20);

/// A request extension: the caller reads the body as text, so it is always decoded.
#[derive(Clone)]
pub(crate) struct DecodeBody;

pub(crate) struct ResponsePlan {
    redactor: SharedRedactor,
    origin: Origin,
    accepted_encodings: Vec<ContentEncoding>,
    accepts_trailers: bool,
    always_decodes: bool,
    range: Option<ByteRange>,
    refetch_head: Option<Box<request::Parts>>,
}

impl ResponsePlan {
    /// Call before the credential is attached to `request`.
    pub(crate) fn new(request: &mut request::Parts, origin: &Origin, redactor: SharedRedactor) -> Self {
        let accepted_encodings = ContentEncoding::negotiate(&mut request.headers);
        if headers::is_grpc(&request.headers) {
            request.headers.insert("grpc-accept-encoding", HeaderValue::from_static("identity"));
        }
        request.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        // Widening would invalidate a signature, and with other methods a range may select the bytes to write.
        // `guard_range` covers the responses to both.
        let is_own_signature = redactor.is_optional() && is_signed(request);
        let may_widen = matches!(request.method, Method::GET | Method::POST) && !is_own_signature;
        let range = may_widen.then(|| ByteRange::widen_request(&mut request.headers)).flatten();
        Self {
            redactor,
            origin: origin.clone(),
            accepted_encodings,
            accepts_trailers: headers::has_item(&request.headers, &TE, "trailers"),
            always_decodes: request.extensions.get::<DecodeBody>().is_some(),
            range,
            refetch_head: (range.is_some() && request.method == Method::GET).then(|| request.clone().into()),
        }
    }

    /// Returns the request to send instead if `response` is a part of compressed data, which cannot be decoded.
    pub(crate) fn take_refetch_head<B>(&mut self, response: &Response<B>) -> Option<request::Parts> {
        let mut head = *self.refetch_head.take()?;
        ByteRange::request_from_start(&mut head.headers);
        head.headers.remove(CONTENT_LENGTH);
        is_compressed_part(response.status(), response.headers()).then_some(head)
    }

    /// Also stores the number of secrets that were found in `found_count`, for the record of a refusal.
    pub(crate) async fn redact_response(
        self,
        response: Response<Body>,
        found_count: &mut u64,
    ) -> Result<Response<Body>, Refusal> {
        let (mut head, mut upstream) = response.into_parts();
        let mut encodings = ContentEncoding::from_headers(&head.headers);
        let is_unredacted = self.redactor.is_optional() && !self.redactor.is_installed();
        if upstream.is_end_stream()
            || self.range.is_none() && is_unredacted && is_compressed_part(head.status, &head.headers)
        {
            encodings.clear();
        } else if !encodings.is_empty() && is_compressed_part(head.status, &head.headers) {
            return Err(build_unchecked_refusal("it is a range of compressed data"));
        }
        if !headers::list_items(&head.headers, &TRANSFER_ENCODING)
            .all(|name| name.eq_ignore_ascii_case("chunked"))
        {
            return Err(build_unchecked_refusal("its transfer coding is not `chunked`"));
        }
        let (is_partial, received) =
            (head.status == StatusCode::PARTIAL_CONTENT, ContentRange::from_headers(&head.headers));
        let selection = self.trim_range(&mut head, received.as_ref())?;
        if is_partial && !is_unredacted && !upstream.is_end_stream() {
            let boundaries = UnpaddedBoundaries::find(received.as_ref(), selection.as_ref());
            upstream = self.guard_range(&head.headers, upstream, boundaries)?;
        }
        let header_count = self
            .redactor
            .with(|redactor| redact_head(&mut head, redactor))
            .map_err(build_unchecked_refusal)?;

        let (is_grpc, is_event_stream) = (headers::is_grpc(&head.headers), is_event_stream(&head.headers));
        let (is_compressed, is_whole) = (!encodings.is_empty(), selection.is_none());
        let is_accepted = encodings.iter().all(|encoding| self.accepted_encodings.contains(encoding));
        let is_file = !self.always_decodes && is_file_transfer(&head.headers);
        let create_decoder = || Decoder::new(&encodings).map_err(build_unchecked_refusal);
        let create_decoding_filter = || {
            create_decoder()
                .map(|decoder| BodyFilter::for_rewriting(Some(decoder), StreamRedactor::default(), is_grpc))
        };
        // A secret late in a compressed event stream could otherwise only end the stream.
        let mut is_decoded =
            is_compressed && is_whole && (self.always_decodes || is_event_stream && is_accepted);
        let filter = match (is_compressed, is_decoded) {
            (false, _) => {
                BodyFilter::for_rewriting(None, StreamRedactor::counting_within(selection.clone()), is_grpc)
            }
            (true, false) => BodyFilter::for_inspection(create_decoder()?),
            (true, true) => create_decoding_filter()?,
        };
        let source = (head.status.is_success() && !is_event_stream).then_some(self.origin);
        let mut body = RedactedBody::new(upstream, filter, self.redactor, selection, header_count, source);

        if !is_grpc && !is_event_stream && (!self.always_decodes || !is_whole) {
            let timeout = match body.size_hint.exact() {
                Some(_) => SIZED_LOOKAHEAD_TIMEOUT,
                None if is_compressed => COMPRESSED_LOOKAHEAD_TIMEOUT,
                None => STREAM_LOOKAHEAD_TIMEOUT,
            };
            body.read_ahead(timeout).await;
            *found_count = body.count.get();
            body.find_refusal().map_or(Ok(()), Err)?;
        }
        if body.has_secret() {
            if is_file || is_compressed && !(is_whole && (is_accepted || is_text(&head.headers))) {
                return Err(build_immutable_refusal());
            }
            if is_compressed {
                body.restart_with(create_decoding_filter()?);
                body.read_ahead(Duration::ZERO).await;
                is_decoded = true;
            }
        } else if is_file || !self.always_decodes && !is_text(&head.headers) {
            // The head cannot report a later redaction, and nobody would see the marker in binary data.
            body.set_immutable();
        }

        if body.has_secret() || is_decoded {
            remove_checksums(&mut head.headers);
        }
        if is_decoded {
            head.headers.remove(CONTENT_LENGTH);
            body.size_hint = SizeHint::new();
        }
        if self.accepts_trailers && body.size_hint.exact().is_none() {
            head.headers.append(TRAILER, HeaderValue::from_static(REDACTED_HEADER));
        }
        body.signal_count(&mut head.headers);
        head.extensions.insert(body.count.clone());
        let mut body = box_body(body);
        if is_decoded && is_accepted {
            head.headers.remove(CONTENT_ENCODING);
        } else if is_decoded {
            body = encodings.iter().fold(body, |body, encoding| encoding.encode(body));
        }
        Ok(Response::from_parts(head, body))
    }

    /// The response decides, because a target may also send a range unasked, or less than the widened one.
    fn guard_range(
        &self,
        headers: &HeaderMap,
        body: Body,
        boundaries: Option<UnpaddedBoundaries>,
    ) -> Result<Body, Refusal> {
        let Some(boundaries) = boundaries else { return Ok(body) };
        if is_multipart(headers) {
            Err(build_unchecked_refusal("it has several ranges that could not be widened"))
        } else if ContentEncoding::from_headers(headers).is_empty() {
            Ok(box_body(RangeGuard::new(body, self.redactor.clone(), boundaries)))
        } else if has_item_range(headers) {
            // A page of items is compressed as a whole, so it can be decoded.
            Ok(body)
        } else {
            Err(build_unchecked_refusal("it is a range of compressed data"))
        }
    }

    fn trim_range(
        &self,
        head: &mut response::Parts,
        received: Option<&ContentRange>,
    ) -> Result<Option<Range<u64>>, Refusal> {
        let Some(range) = self.range.filter(|_| head.status == StatusCode::PARTIAL_CONTENT) else {
            return Ok(None);
        };
        let received = received
            .ok_or_else(|| build_unchecked_refusal("its status is 206, but it has no valid Content-Range"))?;
        Ok(Some(range.trim_response(head, received)))
    }
}

fn is_compressed_part(status: StatusCode, headers: &HeaderMap) -> bool {
    status == StatusCode::PARTIAL_CONTENT
        && ContentRange::from_headers(headers).is_some_and(|range| !range.is_whole())
        && !ContentEncoding::from_headers(headers).is_empty()
}

/// Whether the request has an AWS, Google or Azure signature, which may cover its `Range` header.
fn is_signed(request: &request::Parts) -> bool {
    let authorization = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    authorization.into_iter().chain(request.uri.query()).any(|text| {
        text.starts_with("SharedKey")
            || text.split_once("SignedHeaders=").is_some_and(|(_, names)| names.contains("range"))
    })
}
