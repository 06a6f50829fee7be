//! The runner's state, and the polling that updates its evidence.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use sealpoint_client::text::escape_control_chars;
use tempfile::TempDir;
use tokio::time::Instant;

use crate::{
    agent::Agent,
    call::CallResponse,
    containment::ContainmentGateway,
    evaluation::{Attempt, Evidence},
    keys::TestKeys,
    recording::{ProbeConnection, RecordingServerHandle},
    report::{OutputDirectory, Report, StepReport},
    test_gateway::TestGateway,
    ui::DrillUi,
};

pub(crate) struct Runner {
    pub(super) gateway: TestGateway,
    pub(super) recording_server: RecordingServerHandle,
    pub(super) keys: TestKeys,
    pub(super) temp_directory: TempDir,
    pub(super) output_directory: OutputDirectory,
    pub(super) report: Report,
    pub(super) ui: Arc<dyn DrillUi>,
    pub(super) agents: Vec<Agent>,
    pub(super) step: StepReport,
    pub(super) warming_up: bool,
    /// The index of the first current call in `report.attempts`.
    pub(super) first_call_index: usize,
    /// The number of recorded requests in the report when the current calls started.
    pub(super) first_request_index: usize,
    /// The number of the server's recorded requests that were already fetched or predate the drill.
    pub(super) fetched_request_count: usize,
    /// With the default confinement of `sp run`. `None` until the first use.
    pub(super) containment: Option<(ContainmentGateway, Option<String>)>,
    pub(super) screen_is_locked: bool,
    pub(super) partition: Option<NetworkPartition>,
    /// Whether the operator agreed to disconnect the network; `None` until asked.
    pub(super) partition_confirmed: Option<bool>,
}

pub(super) struct NetworkPartition {
    pub(super) began: Timestamp,
    pub(super) probe: ProbeConnection,
}

/// The reason that a step ended early.
pub(super) enum StepError {
    Failed(Vec<String>),
    NotTested(String),
    /// The drill pauses for a reboot.
    Paused,
}

pub(super) type StepResult<T = ()> = std::result::Result<T, StepError>;

impl<E: Into<anyhow::Error>> From<E> for StepError {
    fn from(error: E) -> Self {
        Self::Failed(vec![format!("{:#}", error.into())])
    }
}

impl Runner {
    /// The most recent calls, one per agent.
    pub(super) fn current_calls(&self) -> &[Attempt] {
        &self.report.attempts[self.first_call_index..]
    }

    fn collect_responses(&mut self) {
        for (agent, call) in self.agents.iter_mut().zip(&mut self.report.attempts[self.first_call_index..]) {
            if call.response.is_none()
                && let Some((time, mut response)) = agent.try_receive_response()
            {
                if self.keys.is_leaked_in(&format!("{response:?}")) {
                    call.problems.push("the response exposed the key to the caller".into());
                    response = CallResponse::from_error("the response contained the key");
                }
                (call.ended, call.response) = (Some(time), Some(response));
            }
        }
    }

    /// Polls the agents and the gateway until `condition` is true. Returns `false` after `timeout`.
    pub(super) async fn wait_until(
        &mut self,
        timeout: Duration,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        self.poll_until(false, timeout, condition).await
    }

    /// Like [`Self::wait_until`], but also reads the audit log, which is slower.
    pub(super) async fn wait_until_logged(
        &mut self,
        timeout: Duration,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        self.poll_until(true, timeout, condition).await
    }

    async fn poll_until(
        &mut self,
        with_log: bool,
        timeout: Duration,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let (deadline, interval_ms) =
            (Instant::now() + timeout, if self.gateway.is_live() { 50 } else { 10 });
        loop {
            self.collect_responses();
            if with_log {
                self.gateway.read_log().await?;
                self.update_evidence(self.first_call_index);
            } else {
                self.gateway.refresh_state().await?;
            }
            if condition(self) || Instant::now() >= deadline {
                return Ok(condition(self));
            }
            tokio::time::sleep(Duration::from_millis(interval_ms)).await;
        }
    }

    /// Separate from polling, because a remote recording server may be unreachable.
    pub(super) async fn fetch_recorded_requests(&mut self) -> Result<()> {
        let recorded_requests = self.recording_server.list_requests().await?;
        self.report.recorded_requests.extend_from_slice(
            recorded_requests.get(self.fetched_request_count..).with_context(|| {
                format!(
                    "the recording server returned {} requests, expected at least {}",
                    recorded_requests.len(),
                    self.fetched_request_count
                )
            })?,
        );
        self.fetched_request_count = recorded_requests.len();
        self.update_evidence(self.first_call_index);
        Ok(())
    }

    pub(super) fn update_evidence(&mut self, start_index: usize) {
        let evidence = Evidence::new(
            &self.gateway.records,
            self.gateway.snapshot.is_some(),
            &self.report.recorded_requests,
        );
        self.report.attempts[start_index..].iter_mut().for_each(|attempt| evidence.attach_to(attempt));
    }

    /// A deviation skips the step in a live drill, where the operator may have caused it, and fails it otherwise.
    pub(super) fn classify_deviation(&self, message: String) -> StepError {
        if self.gateway.is_live() { StepError::NotTested(message) } else { StepError::Failed(vec![message]) }
    }

    pub(super) fn add_note(&mut self, note: impl AsRef<str>) {
        self.step.notes.push(escape_control_chars(note.as_ref()));
    }

    /// Prompts on a blocking thread, so that a local recording server keeps serving.
    pub(super) async fn confirm(&self, question: &'static str, default: bool) -> Result<bool> {
        let ui = self.ui.clone();
        tokio::task::spawn_blocking(move || ui.confirm(question, default)).await?
    }
}

pub(super) fn fail_if_any(problems: Vec<String>) -> StepResult {
    if problems.is_empty() { Ok(()) } else { Err(StepError::Failed(problems)) }
}
