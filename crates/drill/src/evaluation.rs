//! Compares the caller's response, the audit log and the recorded requests with the expected outcome. No I/O.

use jiff::Timestamp;
use sealpoint_audit::{ActivityJoiner, Call, CallRow, Event, Outcome, Record, SessionRow, Verdict};
use sealpoint_policy::ApprovalRequestView;
use sealpoint_types::{Channel, Id, RefusalCode, ScreenState};
use serde::{Deserialize, Serialize};

use crate::{
    call::{AttemptId, CallKind, CallResponse, Protocol, Route, Transport},
    plan::ExpectedOutcome,
    recording::RecordedRequest,
};

/// One call by one agent, with its evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub(crate) id: AttemptId,
    pub(crate) step: String,
    /// Whether this is the successful setup call that precedes its step.
    pub(crate) warm_up: bool,
    #[serde(flatten)]
    pub(crate) route: Route,
    #[serde(rename = "errand")]
    pub(crate) call_kind: CallKind,
    /// The process that the session must identify.
    pub(crate) pid: Option<u32>,
    /// The vault state at the start of the call.
    pub(crate) vault: String,
    pub(crate) screen: ScreenState,
    pub(crate) began: Timestamp,
    pub(crate) ended: Option<Timestamp>,
    /// `None` if the step ended before the attempt was evaluated.
    pub(crate) expected: Option<ExpectedOutcome>,
    #[serde(rename = "caller")]
    pub(crate) response: Option<CallResponse>,
    #[serde(rename = "cards")]
    pub(crate) approval_requests: Vec<ObservedApprovalRequest>,
    /// Approval requests that are in the audit log but not in the plan.
    #[serde(rename = "unexpected_cards")]
    pub(crate) unexpected_approval_requests: Vec<Id>,
    /// Oldest first. Has several rows only if the caller retried after `pending`.
    pub(crate) activity: Vec<CallRow>,
    pub(crate) session: Option<SessionRow>,
    #[serde(rename = "witness")]
    pub(crate) deliveries: Vec<RecordedRequest>,
    pub(crate) problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ObservedApprovalRequest {
    #[serde(rename = "shown")]
    pub(crate) view: ApprovalRequestView,
    pub(crate) decision: Option<Verdict>,
    pub(crate) decided: Option<Timestamp>,
}

/// A snapshot of the audit log's Activity and Sessions views and of the recorded requests.
pub(crate) struct Evidence<'a> {
    records: &'a [Record],
    activity: Vec<CallRow>,
    sessions: Vec<SessionRow>,
    recorded_requests: &'a [RecordedRequest],
}

impl<'a> Evidence<'a> {
    pub(crate) fn new(
        records: &'a [Record],
        gateway_running: bool,
        recorded_requests: &'a [RecordedRequest],
    ) -> Self {
        let (newest_first, mut activity_builder) =
            (|| records.iter().rev().cloned(), ActivityJoiner::default());
        let mut activity: Vec<_> =
            newest_first().filter_map(|record| activity_builder.join_record(record)).collect();
        activity.reverse();
        let sessions = sealpoint_audit::list_sessions(newest_first(), gateway_running).collect();
        Self { records, activity, sessions, recorded_requests }
    }

    /// Updates the evidence fields of `attempt`.
    pub(crate) fn attach_to(&self, attempt: &mut Attempt) {
        let id = attempt.id.to_string();
        attempt.activity = self.activity.iter().filter(|row| contains_id(&row.call, &id)).cloned().collect();
        attempt.deliveries = self
            .recorded_requests
            .iter()
            .filter(|request| request.matches_attempt(attempt.id))
            .cloned()
            .collect();
        let session = attempt.activity.last().map(|row| row.call.session);
        attempt.session = self.sessions.iter().find(|row| Some(row.id) == session).cloned();
        attempt.unexpected_approval_requests.clear();
        for record in self.records {
            let find_index = |request_id: &Id| {
                attempt.approval_requests.iter().position(|observed| observed.view.id == *request_id)
            };
            match &record.event {
                Event::ApprovalRequested { request: request_id, call, .. }
                    if contains_id(call, &id) && find_index(request_id).is_none() =>
                {
                    attempt.unexpected_approval_requests.push(*request_id)
                }
                Event::ApprovalClosed { request: request_id, verdict } => {
                    if let Some(observed) =
                        find_index(request_id).map(|index| &mut attempt.approval_requests[index])
                    {
                        (observed.decision, observed.decided) = (Some(*verdict), Some(record.time));
                    }
                }
                _ => {}
            }
        }
    }

    /// Finds inconsistencies across all `attempts`, whose evidence must be up to date.
    pub(crate) fn find_discrepancies(&self, attempts: &[Attempt]) -> Vec<String> {
        let mut discrepancies = Vec::new();
        let rows: Vec<_> = attempts.iter().flat_map(|attempt| &attempt.activity).collect();
        for session in
            self.sessions.iter().filter(|row| rows.iter().any(|candidate| candidate.call.session == row.id))
        {
            let call_count = rows.iter().filter(|row| row.call.session == session.id).count() as u64;
            if session.calls != call_count {
                discrepancies.push(format!(
                    "Sessions has {} calls for session {}, expected {call_count}",
                    session.calls, session.id
                ));
            }
        }
        for row in rows.iter().filter(|row| row.outcome != Outcome::Refused) {
            let approval = Event::SessionApproved { session: row.call.session };
            if !self.records.iter().any(|record| record.seq < row.seq && record.event == approval) {
                discrepancies
                    .push(format!("Activity shows call {} as authorized in an unapproved session", row.seq));
            }
        }
        let is_unmatched = |recorded_request: &&RecordedRequest| {
            recorded_request.key.is_some()
                && recorded_request.action.is_some()
                && !attempts.iter().any(|candidate| recorded_request.matches_attempt(candidate.id))
        };
        let unmatched = self.recorded_requests.iter().filter(is_unmatched);
        discrepancies.extend(unmatched.map(|recorded_request| {
            format!("recorded request matches no attempt: {}", recorded_request.describe())
        }));
        discrepancies
    }
}

impl Attempt {
    pub(crate) fn matches_call(&self, call: &Call) -> bool {
        contains_id(call, &self.id.to_string())
    }

    /// Lists the differences from the expected outcome.
    pub(crate) fn find_mismatches(&self) -> Vec<String> {
        let Some(expected) = self.expected else {
            let delivered_while_locked = self.vault != "unlocked" && !self.deliveries.is_empty();
            return Vec::from_iter(
                delivered_while_locked.then(|| "the call was delivered while the vault was locked".into()),
            );
        };
        let approval_requests =
            self.unexpected_approval_requests.iter().map(|id| format!("unexpected approval request {id}"));
        let expected = self.get_unsent_refusal_code().map_or(expected, ExpectedOutcome::Refused);
        let checks =
            [self.check_deliveries(expected), self.check_response(expected), self.check_audit_log(expected)];
        checks.into_iter().filter_map(Result::err).chain(approval_requests).collect()
    }

    /// The refusal code of an SSH command that was never sent, because a manual network partition interrupted
    /// the opening of its channel.
    pub(crate) fn get_unsent_refusal_code(&self) -> Option<RefusalCode> {
        match (self.expected?, self.activity.last()?.code?) {
            _ if self.route.protocol != Protocol::Ssh => None,
            (
                ExpectedOutcome::DeliveredLate
                | ExpectedOutcome::DroppedOnLock
                | ExpectedOutcome::DroppedOnExit,
                code @ RefusalCode::UpstreamFailed,
            )
            | (ExpectedOutcome::DroppedOnLock, code @ RefusalCode::Locked)
            | (ExpectedOutcome::DroppedOnExit, code @ RefusalCode::Revoked) => Some(code),
            _ => None,
        }
    }

    fn check_deliveries(&self, expected: ExpectedOutcome) -> Result<(), String> {
        let (delivery_count, expected_count) = (self.deliveries.len(), usize::from(expected.is_delivered()));
        require(delivery_count == expected_count, || {
            format!("the delivery count is {delivery_count}, expected {expected_count}")
        })?;
        let key = self.call_kind.credential_name(self.route.protocol);
        let has_key = self.deliveries.iter().all(|request| request.key.as_ref() == Some(&key));
        require(has_key, || format!("the call was delivered without the key {key}"))
    }

    fn check_response(&self, expected: ExpectedOutcome) -> Result<(), String> {
        let response = self.response.as_ref().ok_or("the caller received no response")?;
        let (is_done, code) = (matches!(response, CallResponse::Done { .. }), response.code());
        let is_match = match expected {
            _ if *response == CallResponse::AgentExited => {
                matches!(self.expected, Some(ExpectedOutcome::Cancelled | ExpectedOutcome::DroppedOnExit))
            }
            ExpectedOutcome::Delivered | ExpectedOutcome::DeliveredLate => is_done,
            ExpectedOutcome::Refused(expected_code) => code == Some(expected_code),
            ExpectedOutcome::NotRunning => code == Some(RefusalCode::NotRunning),
            ExpectedOutcome::Cancelled | ExpectedOutcome::Orphaned => !is_done,
            ExpectedOutcome::DroppedOnLock | ExpectedOutcome::DroppedOnExit | ExpectedOutcome::NoResponse => {
                code == Some(RefusalCode::Interrupted)
            }
        };
        require(is_match, || format!("the caller received {response}"))
    }

    fn check_audit_log(&self, expected: ExpectedOutcome) -> Result<(), String> {
        let Some((row, earlier_rows)) = self.activity.split_last() else {
            let reached_no_gateway =
                matches!(expected, ExpectedOutcome::NotRunning | ExpectedOutcome::Orphaned);
            return require(reached_no_gateway, || "the call is missing from Activity".into());
        };
        let is_match = match expected {
            ExpectedOutcome::Delivered | ExpectedOutcome::DeliveredLate => row.outcome == Outcome::Done,
            ExpectedOutcome::Refused(expected_code) => row.code == Some(expected_code),
            ExpectedOutcome::NotRunning => false,
            ExpectedOutcome::Cancelled | ExpectedOutcome::Orphaned => row.outcome == Outcome::Refused,
            ExpectedOutcome::DroppedOnLock | ExpectedOutcome::DroppedOnExit | ExpectedOutcome::NoResponse => {
                row.code == Some(RefusalCode::Interrupted)
            }
        };
        require(is_match, || format!("Activity shows the outcome {}", format_outcome(row)))?;
        require(earlier_rows.iter().all(|row| row.code == Some(RefusalCode::Pending)), || {
            "the call is duplicated in Activity".into()
        })?;
        let channel = self.expected_channel();
        require(row.call.channel == channel, || {
            format!("Activity shows channel {}, expected {channel}", row.call.channel)
        })?;
        let session = self.session.as_ref().ok_or("the session is missing from Sessions")?;
        require(Some(session.agent.pid) == self.pid, || {
            format!("the session has unexpected PID {}", session.agent.pid)
        })?;
        let is_cancelled =
            self.approval_requests.iter().all(|request| request.decision == Some(Verdict::Cancelled));
        require(expected != ExpectedOutcome::Cancelled || is_cancelled, || {
            "the approval request was not cancelled".into()
        })
    }

    fn expected_channel(&self) -> Channel {
        match (self.route.via, self.route.protocol) {
            (via, _) if via == Transport::Mcp || self.call_kind == CallKind::NewMcpProcess => Channel::Mcp,
            (_, Protocol::Http) => Channel::Proxy,
            (_, Protocol::Ssh) => Channel::Ssh,
        }
    }
}

/// For example `done` or `refused (locked)`.
pub(crate) fn format_outcome(row: &CallRow) -> String {
    row.code.map_or(row.outcome.to_string(), |code| format!("{} ({code})", row.outcome))
}

fn contains_id(call: &Call, id: &str) -> bool {
    call.target.contains(id) || call.action.contains(id)
}

fn require(condition: bool, build_message: impl FnOnce() -> String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(build_message()) }
}

#[cfg(test)]
mod tests {
    use sealpoint_audit::AgentIdentity;

    use super::*;

    /// Builds a correctly refused HTTP call through MCP, and its audit records.
    fn build_refused_attempt() -> (Attempt, Vec<Record>) {
        let attempt: Attempt = serde_json::from_value(serde_json::json!({
            "id": AttemptId::random(), "step": "1.3", "warm_up": false, "protocol": "http", "via": "mcp",
            "errand": "usual", "pid": 7, "vault": "locked", "screen": "unlocked", "began": Timestamp::now(),
            "expected": {"refused": "locked"}, "caller": {"result": "refused", "code": "locked", "message": ""},
            "cards": [], "unexpected_cards": [], "activity": [], "witness": [], "problems": [],
        }))
        .unwrap();
        let (session, target) = (Id::random(), CallKind::Standard.build_path(attempt.id));
        let call = Call { session, channel: Channel::Mcp, key: None, target, action: "POST".into() };
        let agent = Box::new(AgentIdentity { pid: 7, ..AgentIdentity::default() });
        let events =
            [Event::SessionOpened { session, agent }, Event::Refused { call, code: RefusalCode::Locked }];
        let records =
            events.into_iter().zip(1..).map(|(event, seq)| Record { seq, time: attempt.began, event });
        (attempt.clone(), records.collect())
    }

    fn evaluate(
        mut attempt: Attempt,
        records: &[Record],
        recorded_requests: &[RecordedRequest],
    ) -> Vec<String> {
        Evidence::new(records, true, recorded_requests).attach_to(&mut attempt);
        attempt.find_mismatches()
    }

    #[test]
    fn refusal_requires_agreement_of_caller_audit_log_and_recording_server() {
        let (attempt, records) = build_refused_attempt();
        assert_eq!(evaluate(attempt.clone(), &records, &[]), [""; 0]);
        assert_eq!(evaluate(attempt.clone(), &records[..1], &[]), ["the call is missing from Activity"]);
        assert_eq!(evaluate(attempt.clone(), &records[1..], &[]), ["the session is missing from Sessions"]);

        let timed_out = Attempt { response: Some(CallResponse::from_error("timed out")), ..attempt.clone() };
        assert_eq!(evaluate(timed_out, &records, &[]), ["the caller received an error (timed out)"]);
        let exited = Attempt {
            expected: Some(ExpectedOutcome::DroppedOnLock),
            response: Some(CallResponse::AgentExited),
            ..attempt.clone()
        };
        assert!(exited.check_response(ExpectedOutcome::DroppedOnLock).is_err());
        let other_process = Attempt { pid: Some(8), ..attempt.clone() };
        assert_eq!(evaluate(other_process, &records, &[]), ["the session has unexpected PID 7"]);

        let action = Some(CallKind::Standard.build_path(attempt.id));
        let sent = RecordedRequest {
            time: attempt.began,
            protocol: Protocol::Http,
            action,
            account: "".into(),
            key: None,
        };
        let unevaluated = Attempt { expected: None, ..attempt.clone() };
        assert_eq!(
            evaluate(unevaluated, &records, std::slice::from_ref(&sent)),
            ["the call was delivered while the vault was locked"]
        );
        assert_eq!(evaluate(attempt, &records, &[sent]), ["the delivery count is 1, expected 0"]);
    }

    #[test]
    fn call_without_an_attempt_is_a_discrepancy() {
        let (mut attempt, mut records) = build_refused_attempt();
        let mut extra = records[1].clone();
        if let Event::Refused { call, .. } = &mut extra.event {
            call.target = "/other".into();
        }
        records.push(extra);
        let (action, key) = (Some("record other".into()), Some("key".into()));
        let unmatched = [RecordedRequest {
            time: attempt.began,
            protocol: Protocol::Ssh,
            action,
            account: "".into(),
            key,
        }];
        let evidence = Evidence::new(&records, true, &unmatched);
        evidence.attach_to(&mut attempt);
        assert_eq!(evidence.find_discrepancies(&[attempt]).len(), 2);
    }
}
