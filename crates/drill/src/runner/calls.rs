//! Step actions for agents, calls and approval requests.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use sealpoint_audit::{ApprovalKind, Verdict};
use sealpoint_policy::ApprovalRequestView;
use sealpoint_types::{Id, ScreenState};

use super::state::{Runner, StepError, StepResult, fail_if_any};
use crate::{
    agent::{Agent, Program, SIGNED_PROGRAM},
    call::{AttemptId, CallKind, Route},
    evaluation::{Attempt, ObservedApprovalRequest},
    plan::ExpectedOutcome,
    timeouts::{OPERATION_TIMEOUT, OPERATOR_TIMEOUT},
};

/// Limits the wait for a call's outcome record, which is written after the response is sent.
const LOG_WRITE_TIMEOUT: Duration = Duration::from_secs(3);
/// The wait for a request that was sent despite a refusal. Step 6.1 detects later ones.
const LATE_DELIVERY_DELAY: Duration = Duration::from_millis(30);

impl Runner {
    pub(super) async fn start_agents(&mut self, program: Program) -> StepResult {
        if program == Program::Signed && !Path::new(SIGNED_PROGRAM).exists() {
            return Err(StepError::NotTested(format!("The signed program {SIGNED_PROGRAM} does not exist.")));
        }
        self.stop_agents().await?;
        self.first_call_index = self.report.attempts.len();
        let has_sandbox = self.get_containment().await?.1.is_some();
        for route in Route::ALL {
            let server_origin = self.recording_server.ticket.origin();
            self.agents.push(
                Agent::start(
                    route,
                    program,
                    &self.gateway.state_directory,
                    server_origin,
                    self.temp_directory.path(),
                    has_sandbox,
                )
                .await?,
            );
        }
        for agent in &mut self.agents {
            agent.wait_until_started(program).await?;
        }
        Ok(())
    }

    pub(super) async fn stop_agents(&mut self) -> Result<()> {
        let stop_tasks: Vec<_> = self.agents.drain(..).map(|agent| tokio::spawn(agent.stop())).collect();
        let mut result = Ok(());
        for stop_task in stop_tasks {
            result = result.and(stop_task.await?);
        }
        result
    }

    pub(super) async fn kill_agents(&mut self) -> StepResult {
        for agent in &mut self.agents {
            agent.kill().await?;
        }
        let sessions_ended = |runner: &Self| {
            let mut sessions = runner.gateway.snapshot.iter().flat_map(|snapshot| &snapshot.sessions);
            !sessions
                .any(|session| runner.current_calls().iter().any(|call| call.pid == Some(session.agent.pid)))
        };
        match self.wait_until(OPERATION_TIMEOUT, sessions_ended).await? {
            true => Ok(()),
            false => {
                Err(anyhow!("a session was still open {OPERATION_TIMEOUT:?} after its process exited").into())
            }
        }
    }

    pub(super) async fn start_calls(&mut self, call_kind: CallKind) -> StepResult {
        self.gateway.refresh_state().await?;
        (self.first_call_index, self.first_request_index) =
            (self.report.attempts.len(), self.report.recorded_requests.len());
        for agent in &mut self.agents {
            let (id, began) = (AttemptId::random(), Timestamp::now());
            agent.call(id, call_kind).await?;
            self.report.attempts.push(Attempt {
                id,
                step: self.step.id.clone(),
                warm_up: self.warming_up,
                route: agent.route,
                call_kind,
                pid: agent.process.as_ref().map(|process| process.pid()),
                vault: self.gateway.vault_state().into(),
                screen: self.gateway.screen(),
                began,
                ended: None,
                expected: None,
                response: None,
                approval_requests: Vec::new(),
                unexpected_approval_requests: Vec::new(),
                activity: Vec::new(),
                session: None,
                deliveries: Vec::new(),
                problems: Vec::new(),
            });
        }
        Ok(())
    }

    pub(super) async fn expect_approval_requests(&mut self, kind: ApprovalKind) -> StepResult {
        self.wait_for_responses_or_approval_requests().await?;
        let approval_requests: Vec<_> =
            self.current_calls().iter().map(|call| self.find_approval_request(call).cloned()).collect();
        self.fetch_recorded_requests().await?;
        for (call, request) in self.report.attempts[self.first_call_index..].iter_mut().zip(approval_requests)
        {
            let problem = match (&request, &call.response) {
                (None, Some(response)) => Some(format!(
                    "no {kind} approval request was created, and the caller received {response}"
                )),
                (None, None) => Some(format!("no {kind} approval request was created")),
                (Some(request), _) if request.kind != kind => {
                    Some(format!("the approval request has kind {}, expected {kind}", request.kind))
                }
                (Some(request), _) if Some(request.agent.pid) != call.pid => {
                    Some(format!("the approval request has unexpected PID {}", request.agent.pid))
                }
                _ => None,
            };
            call.problems.extend(problem);
            call.problems
                .extend(call.deliveries.first().map(|_| "the call was delivered before approval".into()));
            call.approval_requests.extend(request.map(|view| ObservedApprovalRequest {
                view,
                decision: None,
                decided: None,
            }));
        }
        fail_if_any(self.list_problems(true))
    }

    /// Decides only the approval requests that match the drill's own processes and attempt IDs.
    pub(super) async fn decide_approval_requests(&mut self, verdict: Verdict) -> StepResult {
        for request in self.list_approval_request_ids() {
            match verdict {
                Verdict::Approved => self.gateway.operator_client.approve(request).await?,
                _ => sealpoint_client::deny(&self.gateway.state_directory, request).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn request_operator_decisions(&mut self, verdict: Verdict) -> StepResult {
        let (verb, command) =
            if verdict == Verdict::Approved { ("Approve", "approve") } else { ("Deny", "deny") };
        let approval_requests: Vec<_> = self.list_approval_request_ids().iter().map(Id::to_string).collect();
        let approval_requests = approval_requests.join(" ");
        self.ui.show_instruction(&format!(
            "{verb} these requests, in `sp watch` or with `sp {command} ID`: {approval_requests}"
        ));
        let decisions = |runner: &Self| -> Vec<_> {
            runner
                .current_calls()
                .iter()
                .flat_map(|call| call.approval_requests.last())
                .map(|request| request.decision)
                .collect()
        };
        self.wait_until_logged(OPERATOR_TIMEOUT, |runner| decisions(runner).iter().all(Option::is_some))
            .await?;
        match decisions(self).iter().all(|decision| *decision == Some(verdict)) {
            true => Ok(()),
            false => Err(StepError::NotTested(format!("Not all approval requests were {verdict}."))),
        }
    }

    pub(super) async fn check_outcome(&mut self, expected: ExpectedOutcome) -> StepResult {
        self.wait_for_responses_or_approval_requests().await?;
        if self.screen_is_locked && self.gateway.screen() != ScreenState::Locked {
            return Err(self.classify_deviation("The screen was unlocked before the calls completed.".into()));
        }
        tokio::time::sleep(LATE_DELIVERY_DELAY).await;
        self.fetch_recorded_requests().await?;
        self.report.attempts[self.first_call_index..]
            .iter_mut()
            .for_each(|call| call.expected = Some(expected));
        self.wait_until_logged(LOG_WRITE_TIMEOUT, |runner| {
            runner.current_calls().iter().all(|call| call.find_mismatches().is_empty())
        })
        .await?;
        self.report.attempts[self.first_call_index..]
            .iter_mut()
            .for_each(|call| call.problems.extend(call.find_mismatches()));
        if self.current_calls().iter().any(|call| call.get_unsent_refusal_code().is_some()) {
            self.add_note(
                "The network partition began before SSH opened a channel, so no command was in flight.",
            );
        }
        fail_if_any(self.list_problems(!expected.is_delivered()))
    }

    pub(super) fn compare_signers(&mut self) -> StepResult {
        let signer = |call: &Attempt| {
            call.approval_requests.first().map(|request| request.view.agent.clone()).unwrap_or_default()
        };
        let previous_calls =
            &self.report.attempts[self.first_call_index - Route::ALL.len()..self.first_call_index];
        let pairs: Vec<_> =
            previous_calls.iter().map(signer).zip(self.current_calls().iter().map(signer)).collect();
        if pairs.iter().any(|(original, _)| !original.signed) {
            return Err(StepError::NotTested(format!(
                "{SIGNED_PROGRAM} has no known signer on this system."
            )));
        }
        if pairs.iter().any(|(original, lookalike)| lookalike.signed || lookalike.signer == original.signer) {
            return Err(anyhow!(
                "the approval request does not distinguish the lookalike from {SIGNED_PROGRAM}"
            )
            .into());
        }
        let (original, lookalike) = &pairs[0];
        self.add_note(format!(
            "The approval requests showed the signers \"{}\" and \"{}\".",
            original.signer, lookalike.signer
        ));
        Ok(())
    }

    async fn wait_for_responses_or_approval_requests(&mut self) -> Result<bool> {
        let has_progress = |runner: &Self, call: &Attempt| {
            call.response.is_some() || runner.find_approval_request(call).is_some()
        };
        self.wait_until(OPERATION_TIMEOUT, |runner| {
            runner.current_calls().iter().all(|call| has_progress(runner, call))
        })
        .await
    }

    /// With `forbid_logins`, an SSH login at the recording server also counts as a problem.
    fn list_problems(&self, forbid_logins: bool) -> Vec<String> {
        let call_problems = self
            .current_calls()
            .iter()
            .flat_map(|call| call.problems.iter().map(|problem| format!("{}: {problem}", call.route)));
        let logins = self.report.recorded_requests[self.first_request_index..]
            .iter()
            .filter(|recorded_request| forbid_logins && recorded_request.action.is_none());
        call_problems.chain(logins.map(|login| format!("unexpected {}", login.describe()))).collect()
    }

    fn find_approval_request(&self, call: &Attempt) -> Option<&ApprovalRequestView> {
        self.gateway.approval_requests().iter().find(|request| call.matches_call(&request.call))
    }

    fn list_approval_request_ids(&self) -> Vec<Id> {
        self.current_calls().iter().filter_map(|call| Some(call.approval_requests.last()?.view.id)).collect()
    }
}
