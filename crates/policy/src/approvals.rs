//! Pending approval requests. A request outlives the callers that wait for it, so that a retry can join it.

use std::time::Duration;

use jiff::Timestamp;
use sealpoint_audit::{ApprovalKind, Call, Event, Log, Verdict};
use sealpoint_types::{Effect, Id, Refusal, RefusalCode};
use tokio::sync::watch;

use crate::request::ApprovalPayload;

const MAX_PENDING: usize = 256;
const MAX_PENDING_PER_SESSION: usize = 32;
/// How long a decision is kept for the retry of a caller that timed out.
const DECISION_RETENTION: Duration = Duration::from_secs(5 * 60);

pub(crate) type Decision = Result<(), RefusalCode>;

pub(crate) struct Approvals {
    requests: Vec<ApprovalRequest>,
    log: Log,
}

pub(crate) struct ApprovalRequest {
    pub(crate) id: Id,
    pub(crate) kind: ApprovalKind,
    /// For a session approval, the call that triggered it.
    pub(crate) call: Call,
    pub(crate) payload: Option<ApprovalPayload>,
    pub(crate) effect: Effect,
    pub(crate) created_at: Timestamp,
    decision: watch::Sender<Option<Decision>>,
    decided_at: Option<Duration>,
    is_logged: bool,
}

/// One caller's subscription to the decision on an approval request.
pub(crate) struct PendingDecision {
    pub(crate) request_id: Id,
    pub(crate) decision: watch::Receiver<Option<Decision>>,
}

impl Approvals {
    pub(crate) fn new(log: Log) -> Self {
        Self { requests: Vec::new(), log }
    }

    /// Consumes an existing decision for this call (`None` if approved), or else joins or creates its request.
    ///
    /// `prepare_record` returns the call to log for a new request. With `None`, it is logged only if it is approved.
    pub(crate) fn request_approval(
        &mut self,
        kind: ApprovalKind,
        call: &Call,
        payload: Option<&ApprovalPayload>,
        effect: Effect,
        prepare_record: impl FnOnce() -> Option<Call>,
    ) -> Result<Option<PendingDecision>, Refusal> {
        let is_same = |request: &ApprovalRequest| {
            (request.kind, request.call.session) == (kind, call.session)
                && payload.is_none_or(|payload| {
                    request.call.key == call.key
                        && request.payload.as_ref().is_some_and(|existing| existing.digest == payload.digest)
                })
        };
        let index = match self.requests.iter().position(is_same) {
            Some(index) => index,
            None => self.create_request(kind, call, payload, effect, prepare_record)?,
        };
        let request = &self.requests[index];
        let Some(decision) = *request.decision.borrow() else {
            return Ok(Some(PendingDecision {
                request_id: request.id,
                decision: request.decision.subscribe(),
            }));
        };
        self.requests.remove(index);
        decision.map(|()| None).map_err(Refusal::from)
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &ApprovalRequest> {
        self.requests.iter().filter(|request| request.decided_at.is_none())
    }

    pub(crate) fn record_decision(&mut self, id: Id, decision: Decision, now: Duration) {
        let Some(request) = self.requests.iter_mut().find(|request| request.id == id) else { return };
        request.decided_at = Some(now);
        request.decision.send_replace(Some(decision));
        // Any process can deny a request, so only an approval is exempt from the rate limit.
        if decision.is_ok() && !std::mem::replace(&mut request.is_logged, true) {
            let (kind, call) = (request.kind, request.call.clone());
            self.log.append_event(&Event::ApprovalRequested { request: id, kind, call });
        }
        if request.is_logged {
            let verdict = if decision.is_ok() { Verdict::Approved } else { Verdict::Denied };
            self.log.append_event(&Event::ApprovalClosed { request: id, verdict });
        }
        // A session stores its own approval.
        if request.kind == ApprovalKind::Session {
            self.remove_request(id);
        }
    }

    pub(crate) fn remove_request(&mut self, id: Id) {
        self.requests.retain(|request| request.id != id);
    }

    /// Cancels matching requests, including unused approvals. Their callers are refused with `reason`.
    pub(crate) fn cancel_requests(&mut self, filter: impl Fn(&ApprovalRequest) -> bool, reason: RefusalCode) {
        for request in self.requests.extract_if(.., |request| filter(request)) {
            request.decision.send_replace(Some(Err(reason)));
            if request.decided_at.is_none() && request.is_logged {
                self.log.append_event(&Event::ApprovalClosed {
                    request: request.id,
                    verdict: Verdict::Cancelled,
                });
            }
        }
    }

    pub(crate) fn expire_decisions(&mut self, now: Duration) {
        self.requests.retain(|request| request.decided_at.is_none_or(|time| now < time + DECISION_RETENTION));
    }

    fn create_request(
        &mut self,
        kind: ApprovalKind,
        call: &Call,
        payload: Option<&ApprovalPayload>,
        effect: Effect,
        prepare_record: impl FnOnce() -> Option<Call>,
    ) -> Result<usize, Refusal> {
        let session_count = self.pending().filter(|request| request.call.session == call.session).count();
        for (count, limit, owner) in [
            (self.pending().count(), MAX_PENDING, "gateway"),
            (session_count, MAX_PENDING_PER_SESSION, "session"),
        ] {
            if count >= limit {
                let cause = format!("The {owner}'s pending approval limit is reached ({count} of {limit})");
                return Err(Refusal::new(RefusalCode::Busy, cause));
            }
        }
        let id = Id::random();
        let event = prepare_record().map(|call| Event::ApprovalRequested { request: id, kind, call });
        event.iter().for_each(|event| self.log.append_event(event));
        self.requests.push(ApprovalRequest {
            id,
            kind,
            call: call.clone(),
            payload: payload.cloned(),
            effect,
            created_at: Timestamp::now(),
            decision: watch::Sender::new(None),
            decided_at: None,
            is_logged: event.is_some(),
        });
        Ok(self.requests.len() - 1)
    }
}
