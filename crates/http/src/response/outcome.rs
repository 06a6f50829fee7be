//! Ties a response body to its permit, and logs the action's outcome when the body ends.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use sealpoint_connector::BoxError;
use sealpoint_policy::{Permit, Revocable};
use sealpoint_types::Refusal;

use super::redacted_body::RedactionCount;
use crate::body::Body;

pub(super) fn attach_permit(
    body: Body,
    permit: Permit,
    sent_bytes: Option<Arc<AtomicU64>>,
    redaction_count: RedactionCount,
) -> Body {
    let (size_hint, ended, revocation) =
        (body.size_hint(), body.is_end_stream(), permit.revocation().clone());
    let state = revocation.register(ResponseState {
        body,
        permit,
        sent_bytes,
        redaction_count,
        ended,
        failed: false,
    });
    Body::new(RevocableBody { state, size_hint, ended })
}

/// The body that the client reads. Revocation drops its state, even while the client is not reading.
struct RevocableBody {
    state: Revocable<ResponseState>,
    size_hint: SizeHint,
    ended: bool,
}

struct ResponseState {
    body: Body,
    permit: Permit,
    sent_bytes: Option<Arc<AtomicU64>>,
    ended: bool,
    failed: bool,
    redaction_count: RedactionCount,
}

impl HttpBody for RevocableBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let polled = self.state.poll_with(cx, |state, cx| {
            Pin::new(&mut state.body).poll_frame(cx).map(|frame| {
                match &frame {
                    Some(Ok(frame)) => {
                        state.permit.result.received += frame.data_ref().map_or(0, Bytes::len) as u64
                    }
                    Some(Err(error)) => {
                        state.failed = true;
                        if let Some(refusal) = error.downcast_ref::<Refusal>() {
                            state.permit.record_failure(refusal.clone());
                        }
                    }
                    None => {}
                }
                state.ended = frame.is_none() || state.body.is_end_stream();
                (frame, state.ended)
            })
        });
        polled.map(|polled| {
            let (frame, ended) =
                polled.unwrap_or_else(|| (Some(Err("Sealpoint aborted the response".into())), false));
            self.ended = ended;
            frame
        })
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        self.size_hint
    }
}

impl Drop for ResponseState {
    fn drop(&mut self) {
        self.permit.result.sent =
            self.sent_bytes.as_ref().map_or(0, |sent_bytes| sent_bytes.load(Ordering::Relaxed));
        self.permit.result.redacted = self.redaction_count.get();
        // A client that stops reading early does not interrupt the action at the target.
        if !self.failed && (self.ended || self.permit.revocation().check().is_ok()) {
            self.permit.mark_completed();
        }
    }
}
