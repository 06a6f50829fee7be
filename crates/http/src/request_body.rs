//! A request body. It is streamed, unless an approval or a signature requires buffering it.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use sealpoint_connector::BoxError;
use sealpoint_crypto::{Digest, Hex};
use sealpoint_redact::MarkerDetector;
use sealpoint_types::{Refusal, RefusalCode};
use sha2::{Digest as _, Sha256};

use crate::{
    body::{Body, box_body},
    spool::{MAX_SPOOLED_BYTES, Spool},
};

/// Buffered bytes beyond this limit are spooled to disk.
const MAX_MEMORY_BYTES: usize = 1 << 20;
const MAX_SOCKET_BUFFER_BYTES: u64 = 8 << 20;
/// Data left in a closed socket arrives without delay, so a gap this long means the client is connected.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(250);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Time to read a refused request's body, so that an uploading client sees the refusal and not a reset.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const INCOMPLETE_BODY: &str = "The request body ended before it was complete";

#[derive(Default)]
pub(crate) struct RequestBody {
    prefix: Bytes,
    remainder: Option<Body>,
    summary: Option<BodySummary>,
    /// Set while buffering, so that it stays set if an error or a cancellation discards the buffered bytes.
    has_lost_bytes: bool,
    sent_bytes: Option<Arc<AtomicU64>>,
    marker_detector: Option<MarkerDetector>,
}

#[derive(Clone, Copy)]
pub(crate) struct BodySummary {
    pub(crate) sha256: Digest,
    pub(crate) length: u64,
}

impl RequestBody {
    pub(crate) fn from_bytes(bytes: Bytes) -> Self {
        Self { prefix: bytes, ..Self::default() }
    }

    pub(crate) fn from_incoming(body: hyper::body::Incoming) -> Self {
        Self { remainder: (!body.is_end_stream()).then(|| box_body(body)), ..Self::default() }
    }

    /// False if buffering failed or was cancelled. Such a body cannot be read or sent.
    pub(crate) fn is_intact(&self) -> bool {
        !self.has_lost_bytes
    }

    /// Reads and discards the unread part of a refused request's body.
    pub(crate) fn drain_in_background(self) {
        if let Some(mut remainder) = self.remainder {
            tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
                while let Some(Ok(_)) = remainder.frame().await {}
            }));
        }
    }

    /// Returns the buffered prefix, and whether it is the complete body.
    pub(crate) async fn peek(&mut self) -> Result<(&[u8], bool), Refusal> {
        if self.remainder.is_some() && self.prefix.len() < MAX_MEMORY_BYTES {
            self.buffer_while(
                0,
                |length| (length < MAX_MEMORY_BYTES as u64).then_some(Duration::MAX),
                |_| {},
            )
            .await?;
        }
        Ok((&self.prefix, self.remainder.is_none()))
    }

    /// Drains the socket buffers, because an HTTP/1.1 disconnect is visible only after the queued body bytes.
    /// On a disconnect, the server drops this future or the read fails.
    pub(crate) async fn detect_disconnect(&mut self) -> Result<(), Refusal> {
        let started_at = Instant::now();
        let should_drain = |length| length < MAX_SOCKET_BUFFER_BYTES && started_at.elapsed() < DRAIN_TIMEOUT;
        if self.remainder.is_some() && self.summary.is_none() {
            self.buffer_while(0, |length| should_drain(length).then_some(DRAIN_IDLE_TIMEOUT), |_| {}).await?;
        }
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Buffers the complete body, so that the bytes sent later are the bytes that were hashed.
    pub(crate) async fn buffer_and_hash(&mut self) -> Result<BodySummary, Refusal> {
        if let Some(summary) = self.summary {
            return Ok(summary);
        }
        let check_length = |length: u64| {
            let cause =
                "The body exceeds 8 GiB, the limit for a request that needs approval or a payload hash";
            (length <= MAX_SPOOLED_BYTES).ok_or_else(|| Refusal::new(RefusalCode::TooLarge, cause))
        };
        let declared_length = self.size_hint().lower();
        check_length(declared_length)?;
        let mut hash = Sha256::new_with_prefix(&self.prefix);
        let next_timeout = |length| (length <= MAX_SPOOLED_BYTES).then_some(Duration::MAX);
        let length = self.buffer_while(declared_length, next_timeout, |chunk| hash.update(chunk)).await?;
        check_length(length)?;
        Ok(*self.summary.insert(BodySummary { sha256: Hex(hash.finalize().into()), length }))
    }

    /// Like [`Self::peek`], but does not wait for a body that is slow to arrive.
    pub(crate) async fn peek_available(&mut self) -> Result<&[u8], Refusal> {
        let deadline = Instant::now() + DRAIN_IDLE_TIMEOUT;
        let get_timeout = |length| {
            deadline.checked_duration_since(Instant::now()).filter(|_| length < MAX_MEMORY_BYTES as u64)
        };
        if self.remainder.is_some() && self.prefix.len() < MAX_MEMORY_BYTES {
            self.buffer_while(0, get_timeout, |_| {}).await?;
        }
        Ok(&self.prefix)
    }

    /// Makes the body fail instead of yielding a chunk that completes a redaction marker.
    pub(crate) fn reject_markers(&mut self) {
        self.marker_detector = Some(MarkerDetector::default());
    }

    /// Returns a counter of the bytes polled from this point, or `None` for an empty body.
    pub(crate) fn count_sent_bytes(&mut self) -> Option<Arc<AtomicU64>> {
        self.sent_bytes = (!self.is_end_stream()).then(Arc::default);
        self.sent_bytes.clone()
    }

    /// Buffers chunks while `next_timeout(length)` returns a read timeout. Returns the buffered length.
    async fn buffer_while(
        &mut self,
        expected_length: u64,
        next_timeout: impl Fn(u64) -> Option<Duration>,
        mut on_chunk: impl FnMut(&[u8]),
    ) -> Result<u64, Refusal> {
        if std::mem::replace(&mut self.has_lost_bytes, true) {
            return Err(Refusal::new(RefusalCode::BadRequest, INCOMPLETE_BODY));
        }
        let (mut length, mut spool) = (self.prefix.len() as u64, None);
        let mut prefix = Vec::from(std::mem::take(&mut self.prefix));
        while let Some(timeout) = next_timeout(length)
            && let Some(chunk) = tokio::time::timeout(timeout, self.read_chunk()).await.unwrap_or(Ok(None))?
        {
            on_chunk(&chunk);
            length += chunk.len() as u64;
            if prefix.len() < MAX_MEMORY_BYTES {
                prefix.extend_from_slice(&chunk);
                continue;
            }
            let spool = match &mut spool {
                Some(spool) => spool,
                None => spool.insert(Spool::create(expected_length.saturating_sub(prefix.len() as u64))?),
            };
            spool.append(&chunk).await?;
        }
        self.prefix = prefix.into();
        if let Some(spool) = spool {
            let spooled = spool.into_stream().await?.map_ok(Frame::data).err_into();
            let unread = BodyStream::new(self.remainder.take().unwrap_or_default());
            self.remainder = Some(box_body(StreamBody::new(futures_util::StreamExt::chain(spooled, unread))));
        }
        self.has_lost_bytes = false;
        Ok(length)
    }

    async fn read_chunk(&mut self) -> Result<Option<Bytes>, Refusal> {
        while let Some(remainder) = &mut self.remainder {
            match tokio::time::timeout(READ_TIMEOUT, remainder.frame()).await {
                Ok(None) => self.remainder = None,
                Ok(Some(Ok(frame))) if frame.is_data() => return Ok(frame.into_data().ok()),
                // Trailers are dropped: neither the approval nor the signature covers them.
                Ok(Some(Ok(_))) => {}
                Ok(Some(Err(_))) => return Err(Refusal::new(RefusalCode::BadRequest, INCOMPLETE_BODY)),
                Err(_) => {
                    let cause = format!("Request body read timed out after {} s", READ_TIMEOUT.as_secs());
                    return Err(Refusal::new(RefusalCode::BadRequest, cause));
                }
            }
        }
        Ok(None)
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = &mut *self;
        let frame = match &mut this.remainder {
            _ if this.has_lost_bytes => Some(Err(INCOMPLETE_BODY.into())),
            _ if !this.prefix.is_empty() => Some(Ok(Frame::data(std::mem::take(&mut this.prefix)))),
            Some(remainder) => ready!(Pin::new(remainder).poll_frame(cx)),
            None => None,
        };
        if let (Some(detector), Some(Ok(frame))) = (&mut this.marker_detector, &frame)
            && frame.data_ref().is_some_and(|data| detector.detect_marker(data))
        {
            return Poll::Ready(Some(Err(Refusal::from(RefusalCode::Redacted).into())));
        }
        if let (Some(sent_bytes), Some(Ok(frame))) = (&this.sent_bytes, &frame) {
            sent_bytes.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Ordering::Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.is_intact()
            && self.prefix.is_empty()
            && self.remainder.as_ref().is_none_or(HttpBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let remainder = self.remainder.as_ref().map_or(Some(0), |remainder| remainder.size_hint().exact());
        let length = remainder
            .map(|remainder| remainder + self.prefix.len() as u64)
            .or(self.summary.map(|summary| summary.length));
        length.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
