//! Guards a 206 body that lacks the margin of a widened range. The part of a secret that lies inside such a range
//! may be too short for the redactor to find, so the body fails instead.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use sealpoint_connector::BoxError;
use sealpoint_redact::{Redactor, SharedRedactor};
use sealpoint_types::Refusal;
use serde_json::Value;

use super::{
    range::{MARGIN_BYTES, UnpaddedBoundaries},
    redacted_body::build_unchecked_refusal,
};
use crate::body::Body;

const WINDOW_BYTES: usize = MARGIN_BYTES as usize;

pub(super) struct RangeGuard {
    upstream: Body,
    redactor: SharedRedactor,
    boundaries: UnpaddedBoundaries,
    /// Keeps the last `WINDOW_BYTES` of the input until the end of the body has been checked.
    buffer: BytesMut,
    has_forwarded: bool,
    is_input_complete: bool,
    trailers: Option<HeaderMap>,
}

impl RangeGuard {
    pub(super) fn new(upstream: Body, redactor: SharedRedactor, boundaries: UnpaddedBoundaries) -> Self {
        Self {
            upstream,
            redactor,
            boundaries,
            buffer: BytesMut::new(),
            has_forwarded: false,
            is_input_complete: false,
            trailers: None,
        }
    }

    /// Removes the first `len` bytes from the buffer, unless they could reveal a part of a secret.
    fn take_checked_bytes(&mut self, len: usize) -> Result<Bytes, Refusal> {
        if self.buffer.len() < WINDOW_BYTES && !is_json_document(&self.buffer) {
            return Err(build_unchecked_refusal(format!(
                "it is a range of {} bytes that could not be widened; the minimum is {WINDOW_BYTES}",
                self.buffer.len()
            )));
        }
        let window = &self.buffer[..self.buffer.len().min(WINDOW_BYTES)];
        let splits_secret = |redactor: &Redactor| {
            self.boundaries.start && !self.has_forwarded && redactor.starts_inside_secret(window)
                || self.boundaries.end && self.is_input_complete && redactor.ends_inside_secret(window)
        };
        if self.redactor.with(splits_secret).map_err(build_unchecked_refusal)? {
            return Err(build_unchecked_refusal("it is a range that starts or ends inside a stored secret"));
        }
        self.has_forwarded = true;
        Ok(self.buffer.split_to(len).freeze())
    }
}

impl HttpBody for RangeGuard {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.is_input_complete {
            let frame = ready!(Pin::new(&mut self.upstream).poll_frame(cx)).transpose()?;
            match frame.map(Frame::into_data) {
                Some(Ok(chunk)) => self.buffer.extend_from_slice(&chunk),
                Some(Err(frame)) => {
                    (self.trailers, self.is_input_complete) = (frame.into_trailers().ok(), true)
                }
                None => self.is_input_complete = true,
            }
            let retained_len = if self.is_input_complete { 0 } else { WINDOW_BYTES };
            if let len @ 1.. = self.buffer.len().saturating_sub(retained_len) {
                return Poll::Ready(Some(self.take_checked_bytes(len).map(Frame::data).map_err(Into::into)));
            }
        }
        Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    /// Accurate only before the first frame.
    fn size_hint(&self) -> SizeHint {
        self.upstream.size_hint()
    }
}

/// Some APIs send a page of items with status 206. A complete array or object truncates no value.
fn is_json_document(body: &[u8]) -> bool {
    matches!(serde_json::from_slice(body), Ok(Value::Array(_) | Value::Object(_)))
}
