//! The Sessions and Activity views. Both are derived from the log, so they cannot disagree.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use sealpoint_types::{Id, RefusalCode};

use crate::event::{AgentIdentity, Call, CallResult, EndReason, Event, Outcome, Record};

/// One call with its outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallRow {
    pub seq: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub call: Call,
    pub outcome: Outcome,
    pub code: Option<RefusalCode>,
    pub status: Option<u32>,
    pub signal: Option<String>,
    pub sent: u64,
    pub received: u64,
    pub redacted: u64,
}

/// Joins intents to their outcomes. Records must be supplied newest first.
#[derive(Default)]
pub struct ActivityJoiner {
    /// Maps an intent's sequence number to its outcome's sequence number and result.
    outcomes: HashMap<u64, (u64, CallResult)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActivityFilter {
    pub session: Option<Id>,
    pub key: Option<String>,
    pub outcome: Option<Outcome>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRow {
    pub id: Id,
    pub state: SessionState,
    pub end_reason: Option<EndReason>,
    #[serde(flatten)]
    pub agent: AgentIdentity,
    pub started: Timestamp,
    pub calls: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SessionState {
    Pending,
    Approved,
    Ended,
}

impl ActivityJoiner {
    /// Sequence number of the newest outcome whose intent has not been seen. The next page must start there.
    pub fn newest_unjoined(&self) -> Option<u64> {
        self.outcomes.values().map(|(seq, _)| *seq).max()
    }

    /// Returns the row that `record` starts, if it is an intent or a refusal.
    pub fn join_record(&mut self, record: Record) -> Option<CallRow> {
        let is_anonymous = matches!(record.event, Event::Anonymous { .. });
        let (call, result) = match record.event {
            Event::Outcome { intent, result } => {
                self.outcomes.insert(intent, (record.seq, result));
                return None;
            }
            Event::Intent { call } => (call, self.outcomes.remove(&record.seq).map(|(_, result)| result)),
            Event::Refused { call, code } => {
                (call, Some(CallResult { code: Some(code), ..CallResult::default() }))
            }
            Event::Anonymous { call, code, status, redacted } => {
                (call, Some(CallResult { code: Some(code), status, redacted, ..CallResult::default() }))
            }
            _ => return None,
        };
        let outcome = match &result {
            _ if is_anonymous => Outcome::Anonymous,
            Some(result) => Outcome::from_code(result.code),
            None => Outcome::Unknown,
        };
        let CallResult { code, status, signal, sent, received, redacted, .. } = result.unwrap_or_default();
        Some(CallRow {
            seq: record.seq,
            time: record.time,
            call,
            outcome,
            code,
            status,
            signal,
            sent,
            received,
            redacted,
        })
    }
}

impl CallRow {
    /// Whether the log has no outcome for the call: it is running, or its gateway was killed.
    pub fn is_open(&self) -> bool {
        self.outcome == Outcome::Unknown && self.code.is_none()
    }
}

impl ActivityFilter {
    pub fn matches(&self, join_record: &CallRow) -> bool {
        self.session.is_none_or(|session| session == join_record.call.session)
            && (self.key.is_none() || self.key == join_record.call.key)
            && self.outcome.is_none_or(|outcome| outcome == join_record.outcome)
            && self.since.is_none_or(|since| join_record.time >= since)
            && self.until.is_none_or(|until| join_record.time <= until)
    }
}

/// Derives sessions from `records`. Input and output are newest first. A session ends with its gateway.
pub fn list_sessions(
    records: impl Iterator<Item = Record>,
    gateway_running: bool,
) -> impl Iterator<Item = SessionRow> {
    #[derive(Default)]
    struct SessionProgress {
        approved: bool,
        ended: Option<EndReason>,
        calls: u64,
    }
    let mut progress = HashMap::<Id, SessionProgress>::new();
    let mut in_current_run = gateway_running;
    records.filter_map(move |record| {
        match record.event {
            Event::Started { .. } => in_current_run = false,
            Event::Intent { call } | Event::Refused { call, .. } | Event::Anonymous { call, .. } => {
                progress.entry(call.session).or_default().calls += 1
            }
            Event::SessionApproved { session } => progress.entry(session).or_default().approved = true,
            Event::SessionEnded { session, reason } => {
                progress.entry(session).or_default().ended = Some(reason)
            }
            Event::SessionOpened { session, agent } => {
                let SessionProgress { approved, ended, calls } =
                    progress.remove(&session).unwrap_or_default();
                let end_reason = ended.or((!in_current_run).then_some(EndReason::Restart));
                let state = match (end_reason, approved) {
                    (Some(_), _) => SessionState::Ended,
                    (None, true) => SessionState::Approved,
                    (None, false) => SessionState::Pending,
                };
                return Some(SessionRow {
                    id: session,
                    state,
                    end_reason,
                    agent: *agent,
                    started: record.time,
                    calls,
                });
            }
            _ => {}
        }
        None
    })
}
