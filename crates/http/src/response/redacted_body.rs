//! Drives a [`BodyFilter`] over an upstream body.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    ops::Range,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use sealpoint_connector::BoxError;
use sealpoint_redact::{Redactor, SharedRedactor};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use tokio::time::{Sleep, sleep};

use super::{
    filter::{BodyFilter, Output},
    head::{REDACTED_HEADER, redact_headers},
};
use crate::body::Body;

const MAX_LOOKAHEAD_BYTES: usize = 1 << 20;
/// After this long without input, a short suffix is no longer held back as the possible start of a secret.
const IDLE_FLUSH_DELAY: Duration = Duration::from_millis(100);

/// The number of secrets found in a response so far. It is an extension of the response.
#[derive(Clone, Default)]
pub(crate) struct RedactionCount(Arc<AtomicU64>);

pub(super) struct RedactedBody {
    upstream: Body,
    filter: BodyFilter,
    redactor: SharedRedactor,
    /// Input to process again before `upstream` is polled.
    replay: VecDeque<Bytes>,
    output: Output,
    output_len: usize,
    /// The part of the filter's remaining output that the client requested.
    selection: Option<Range<u64>>,
    phase: Phase,
    is_input_complete: bool,
    trailers: Option<HeaderMap>,
    error: Option<BoxError>,
    idle_timer: Option<Pin<Box<Sleep>>>,
    /// Secrets in the head and the trailers.
    header_count: u64,
    signalled_count: u64,
    /// Whether a secret makes the body fail instead of being overwritten.
    is_immutable: bool,
    /// The server to record as a source of redacted data.
    source: Option<Origin>,
    pub(super) count: RedactionCount,
    pub(super) size_hint: SizeHint,
}

#[derive(PartialEq)]
enum Phase {
    Reading,
    Decoding,
    Ended,
}

impl RedactionCount {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl RedactedBody {
    pub(super) fn new(
        upstream: Body,
        filter: BodyFilter,
        redactor: SharedRedactor,
        selection: Option<Range<u64>>,
        header_count: u64,
        source: Option<Origin>,
    ) -> Self {
        let is_empty = upstream.is_end_stream();
        Self {
            size_hint: selection
                .as_ref()
                .map_or(upstream.size_hint(), |range| SizeHint::with_exact(range.end - range.start)),
            upstream,
            filter,
            redactor,
            replay: VecDeque::new(),
            output: Output::new(),
            output_len: 0,
            selection,
            phase: if is_empty { Phase::Ended } else { Phase::Reading },
            is_input_complete: is_empty,
            trailers: None,
            error: None,
            idle_timer: None,
            header_count,
            signalled_count: 0,
            is_immutable: false,
            source,
            count: RedactionCount(Arc::new(header_count.into())),
        }
    }

    /// Processes the start of the body, so that the head can report what was found.
    pub(super) async fn read_ahead(&mut self, timeout: Duration) {
        let mut deadline = pin!(sleep(timeout));
        poll_fn(|cx| {
            while self.phase != Phase::Ended && self.output_len < MAX_LOOKAHEAD_BYTES && !self.is_blocked() {
                let is_decoding = self.phase == Phase::Decoding;
                if self.poll_step(cx).is_pending() {
                    return if is_decoding { Poll::Pending } else { deadline.as_mut().poll(cx) };
                }
            }
            Poll::Ready(())
        })
        .await
    }

    pub(super) fn has_secret(&self) -> bool {
        self.filter.count_secrets() > 0
    }

    /// Returns the reason why the body cannot be checked for secrets, if one was found.
    pub(super) fn find_refusal(&self) -> Option<Refusal> {
        self.error.as_ref()?.downcast_ref::<Refusal>().cloned()
    }

    /// Processes the body again from its start. The current filter must be inspecting, and nothing sent.
    pub(super) fn restart_with(&mut self, filter: BodyFilter) {
        self.replay = mem::take(&mut self.output);
        self.replay.extend(mem::replace(&mut self.filter, filter).into_pending_input());
        (self.output_len, self.phase) = (0, Phase::Reading);
    }

    pub(super) fn set_immutable(&mut self) {
        self.is_immutable = true;
    }

    /// Adds the count to `headers` if it grew since the last call.
    pub(super) fn signal_count(&mut self, headers: &mut HeaderMap) {
        if mem::replace(&mut self.signalled_count, self.count.get()) < self.signalled_count {
            headers.insert(REDACTED_HEADER, self.signalled_count.into());
        }
    }

    fn is_blocked(&self) -> bool {
        (self.is_immutable || self.filter.is_inspecting()) && self.has_secret()
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let result = if self.phase == Phase::Decoding {
            // A small input can decode to gigabytes, so each codec step uses a unit of the task's budget.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            self.decode_next()
        } else {
            ready!(self.poll_input(cx))
        };
        if let Err(error) = result {
            (self.error, self.phase) = (Some(error), Phase::Ended);
        }
        let body_count = self.filter.count_secrets();
        self.count.0.store(self.header_count + body_count, Ordering::Relaxed);
        if let Some(origin) = self.source.take_if(|_| body_count > 0) {
            self.redactor.record_redacted_source(&origin.to_string());
        }
        Poll::Ready(())
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let frame = match self.replay.pop_front() {
            Some(chunk) => Some(Frame::data(chunk)),
            None if self.is_input_complete || self.upstream.is_end_stream() => None,
            None => match Pin::new(&mut self.upstream).poll_frame(cx) {
                Poll::Ready(frame) => frame.transpose()?,
                Poll::Pending if self.filter.needs_idle_flush() => {
                    ready!(
                        self.idle_timer
                            .get_or_insert_with(|| Box::pin(sleep(IDLE_FLUSH_DELAY)))
                            .as_mut()
                            .poll(cx)
                    );
                    self.idle_timer = None;
                    return Poll::Ready(self.flush_filter());
                }
                Poll::Pending => return Poll::Pending,
            },
        };
        (self.idle_timer, self.phase) = (None, Phase::Decoding);
        match frame.map(Frame::into_data) {
            Some(Ok(chunk)) => {
                self.run_filter(|filter, redactor, output| filter.push_input(redactor, chunk, output))?
            }
            Some(Err(frame)) => {
                let mut trailers = frame.into_trailers().unwrap_or_default();
                self.header_count +=
                    self.redactor.with(|redactor| redact_headers(&mut trailers, redactor))?;
                (self.trailers, self.is_input_complete) = (Some(trailers), true);
            }
            None => self.is_input_complete = true,
        }
        Poll::Ready(Ok(()))
    }

    fn decode_next(&mut self) -> Result<(), BoxError> {
        let is_complete = self.is_input_complete && self.replay.is_empty();
        if self.run_filter(|filter, redactor, output| filter.decode_next(redactor, is_complete, output))? {
            return Ok(());
        }
        // The rest of a representation that was fetched whole for one range is not needed.
        let is_satisfied =
            self.filter.is_inspecting() && self.selection.as_ref().is_some_and(Range::is_empty);
        self.phase = if is_complete || is_satisfied { Phase::Ended } else { Phase::Reading };
        if is_complete { self.flush_filter() } else { Ok(()) }
    }

    fn flush_filter(&mut self) -> Result<(), BoxError> {
        self.run_filter(|filter, redactor, output| {
            filter.flush(redactor, output);
            Ok(())
        })
    }

    /// Runs `step`, and queues the selected part of its output.
    fn run_filter<T>(
        &mut self,
        step: impl FnOnce(&mut BodyFilter, &Redactor, &mut Output) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let mut produced = Output::new();
        let result = self.redactor.with(|redactor| step(&mut self.filter, redactor, &mut produced))?;
        for mut chunk in produced {
            if let Some(selection) = &mut self.selection {
                let len = chunk.len() as u64;
                chunk = chunk.slice(selection.start.min(len) as usize..selection.end.min(len) as usize);
                *selection = selection.start.saturating_sub(len)..selection.end.saturating_sub(len);
            }
            self.output_len += chunk.len();
            self.output.extend((!chunk.is_empty()).then_some(chunk));
        }
        result.map_err(|error| build_unchecked_refusal(error).into())
    }
}

impl HttpBody for RedactedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while self.output.is_empty() && self.phase != Phase::Ended && !self.is_blocked() {
            ready!(self.poll_step(cx));
        }
        if self.is_blocked() {
            return Poll::Ready(Some(Err(build_immutable_refusal().into())));
        }
        if let Some(chunk) = self.output.pop_front() {
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let mut trailers = self.trailers.take().unwrap_or_default();
        self.signal_count(&mut trailers);
        Poll::Ready((!trailers.is_empty()).then(|| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        let has_last_frame =
            self.trailers.is_some() || self.error.is_some() || self.signalled_count < self.count.get();
        self.phase == Phase::Ended && self.output.is_empty() && !has_last_frame
    }

    /// Accurate only before the first frame, which is when hyper calls it.
    fn size_hint(&self) -> SizeHint {
        self.size_hint
    }
}

pub(super) fn build_immutable_refusal() -> Refusal {
    let cause = "The download contains a stored secret, and redacting it would corrupt the file";
    Refusal::new(RefusalCode::Unredactable, cause)
}

pub(super) fn build_unchecked_refusal(reason: impl std::fmt::Display) -> Refusal {
    Refusal::new(RefusalCode::Unredactable, format!("The response cannot be checked for secrets: {reason}"))
}
