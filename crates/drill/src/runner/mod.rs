//! Executes the plan's steps and dispatches each action to `calls`, `environment`, `audit` or `containment`.

mod audit;
mod calls;
mod containment;
mod environment;
mod state;

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sealpoint_client::text::escape_control_chars;
pub(crate) use state::Runner;
use state::{StepError, StepResult};
use tempfile::TempDir;

use crate::{
    keys::TestKeys,
    plan::{self, Step, StepAction, WARM_UP_ACTIONS},
    recording::RecordingServerHandle,
    report::{OutputDirectory, Report, StepReport, StepStatus},
    test_gateway::TestGateway,
    ui::DrillUi,
};

impl Runner {
    /// Adds the temporary keys. [`Self::tear_down`] removes them.
    pub(crate) async fn set_up(
        mut gateway: TestGateway,
        recording_server: RecordingServerHandle,
        temp_directory: TempDir,
        output_directory: OutputDirectory,
        report: Report,
        ui: Arc<dyn DrillUi>,
    ) -> Result<Self> {
        let keys = TestKeys::generate(&recording_server.ticket)?;
        let fetched_request_count = recording_server.set_accepted_keys(keys.accepted_keys.clone()).await?;
        // Unlock first, so that a failure leaves the vault unchanged.
        if report.paused.is_none() {
            gateway.unlock().await?;
        }
        if let Err(error) = gateway.add_keys(&keys).await {
            sealpoint_client::lock(&gateway.state_directory).await?;
            return Err(error);
        }
        Ok(Self {
            first_call_index: report.attempts.len(),
            gateway,
            recording_server,
            keys,
            temp_directory,
            output_directory,
            report,
            ui,
            agents: Vec::new(),
            step: StepReport::default(),
            warming_up: false,
            first_request_index: 0,
            fetched_request_count,
            screen_is_locked: false,
            partition: None,
            containment: None,
            partition_confirmed: None,
        })
    }

    pub(crate) async fn run_plan(&mut self) {
        self.report.steps.retain(|step| step.began.is_some());
        let mut experiment = 0;
        for step in plan::select_steps(self.gateway.live_policy()).skip(self.report.steps.len()) {
            self.step = StepReport::from_step(step);
            if std::mem::replace(&mut experiment, self.step.experiment) != self.step.experiment {
                self.ui.on_experiment_start(experiment);
            }
            self.step.began = Some(Timestamp::now());
            match self.run_step(step).await {
                Ok(()) => self.step.status = StepStatus::Passed,
                Err(StepError::Failed(problems)) => {
                    (self.step.status, self.step.problems) = (StepStatus::Failed, problems)
                }
                Err(StepError::NotTested(reason)) => self.add_note(reason),
                Err(StepError::Paused) => return self.report.paused = Some(Timestamp::now()),
            }
            self.end_partition().await;
            self.step.ended = Some(Timestamp::now());
            self.step.problems.iter_mut().for_each(|problem| *problem = escape_control_chars(problem));
            self.ui.on_step_end(&self.step);
            self.report.steps.push(self.step.clone());
        }
        self.report.finished = true;
    }

    /// Stops the agents, removes the keys, locks the vault and writes the evidence.
    pub(crate) async fn tear_down(mut self) -> Result<Report> {
        let mut stop_result = self.stop_agents().await;
        if let Some((gateway, _)) = self.containment.take() {
            stop_result = stop_result.and(gateway.stop().await);
        }
        let cleanup_result = if self.gateway.is_live() {
            self.clean_up_live_gateway().await
        } else {
            self.gateway.stop().await
        };
        let reason =
            if self.report.paused.is_some() { "The drill is paused." } else { "The drill was interrupted." };
        for step in plan::select_steps(self.gateway.live_policy()).skip(self.report.steps.len()) {
            self.report.steps.push(StepReport { notes: vec![reason.into()], ..StepReport::from_step(step) });
        }
        // Write the report even if the audit log cannot be read or copied; experiment 6 reports that failure.
        let _ = self.gateway.read_log().await;
        if self.report.verification.is_none() {
            let _ = self.output_directory.copy_log(&self.gateway.state_directory.audit_path());
        }
        self.report.conclude(&self.gateway.records);
        self.output_directory.write(&self.report)?;
        cleanup_result.and(stop_result).map(|()| self.report)
    }

    async fn clean_up_live_gateway(&mut self) -> Result<()> {
        let lock_result = sealpoint_client::lock(&self.gateway.state_directory).await;
        let removal_result = self.gateway.apply_changes(TestKeys::list_removals().collect()).await;
        removal_result
            .context("the drill's keys are still in the vault; see `sp host list` and `sp key list`")?;
        Ok(lock_result.map(drop)?)
    }

    async fn run_step(&mut self, step: &Step) -> StepResult {
        if let Some(previous) = self
            .report
            .steps
            .last()
            .filter(|last| step.depends_on_previous() && last.status != StepStatus::Passed)
        {
            return Err(StepError::NotTested(format!(
                "It depends on step {}, which did not pass.",
                previous.id
            )));
        }
        for action in step.actions {
            self.warming_up = *action == StepAction::WarmUp;
            for action in if self.warming_up { WARM_UP_ACTIONS } else { std::slice::from_ref(action) } {
                self.run_action(*action).await?;
            }
        }
        Ok(())
    }

    async fn run_action(&mut self, action: StepAction) -> StepResult {
        match action {
            StepAction::WarmUp => unreachable!("run_step expands this action"),
            StepAction::Reset => {
                self.unlock_screen().await?;
                Ok(self.gateway.unlock().await?)
            }
            StepAction::StartAgents(program) => self.start_agents(program).await,
            StepAction::KillAgents => self.kill_agents().await,
            StepAction::Call(call_kind) => self.start_calls(call_kind).await,
            StepAction::ExpectApprovalRequest(kind) => self.expect_approval_requests(kind).await,
            StepAction::DecideAsOperator(verdict) if self.gateway.is_live() => {
                self.request_operator_decisions(verdict).await
            }
            StepAction::DecideAsOperator(verdict) | StepAction::Decide(verdict) => {
                self.decide_approval_requests(verdict).await
            }
            StepAction::Expect(expected) => self.check_outcome(expected).await,
            StepAction::ExpectOtherSigner => self.compare_signers(),
            StepAction::Lock => Ok(sealpoint_client::lock(&self.gateway.state_directory).await.map(drop)?),
            StepAction::Unlock => Ok(self.gateway.unlock().await?),
            StepAction::EnableAwayMode => Ok(self.gateway.enable_away_mode().await?),
            StepAction::ExpectLockCause(cause) => self.check_lock_cause(cause),
            StepAction::StopGateway => self.stop_gateway().await,
            StepAction::SetScreenLockPolicy(policy) => self.set_screen_lock_policy(policy).await,
            StepAction::LockScreen => self.lock_screen().await,
            StepAction::UnlockScreen => self.unlock_screen().await,
            StepAction::SleepAndWake => self.sleep_and_wake().await,
            StepAction::Reboot => self.reboot().await,
            StepAction::RequirePartition => self.require_partition().await,
            StepAction::PartitionNetwork => self.partition_network().await,
            StepAction::WaitUntilInFlight => self.wait_until_in_flight().await,
            StepAction::RestoreNetwork => self.restore_network().await,
            StepAction::Reconcile => self.reconcile().await,
            StepAction::Contain(escape) => self.check_containment(escape).await,
            StepAction::VerifyLog => self.verify_log().await,
        }
    }
}
