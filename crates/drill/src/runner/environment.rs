//! Step actions for the screen, sleep, restarts and the network. A live drill instructs the operator and
//! waits for the system event.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use sealpoint_audit::{CallRow, Event, LockCause};
use sealpoint_client::SimulatedEvent;
use sealpoint_platform::{suspended_time, uptime};
use sealpoint_types::ScreenState;
use sealpoint_vault::{Change, OnScreenLock, format_duration};
use tokio::time::{Instant, sleep, sleep_until};

use super::state::{NetworkPartition, Runner, StepError, StepResult};
use crate::{
    report::get_setting_value,
    timeouts::{OPERATION_TIMEOUT, OPERATOR_TIMEOUT},
};

/// The time allowed between syncing a call's intent record and writing its bytes to the socket.
const SEND_DELAY: Duration = Duration::from_millis(400);
/// TCP's initial retransmission timeout, plus a margin.
const RETRANSMISSION_DELAY: Duration = Duration::from_millis(500);

impl Runner {
    pub(super) async fn set_screen_lock_policy(&mut self, policy: OnScreenLock) -> StepResult {
        if !self.gateway.is_live() {
            let (name, value) = ("on-screen-lock".into(), get_setting_value(policy).into());
            self.gateway.apply_changes(vec![Change::Set { name, value }]).await?;
        }
        Ok(())
    }

    pub(super) async fn lock_screen(&mut self) -> StepResult {
        match self.gateway.live_lock_duration {
            None => self.gateway.simulate(SimulatedEvent::ScreenLocked).await?,
            Some(lock_duration) => self.request_screen_lock(lock_duration).await?,
        }
        self.screen_is_locked = true;
        Ok(())
    }

    pub(super) async fn unlock_screen(&mut self) -> StepResult {
        self.screen_is_locked = false;
        self.gateway.simulate(SimulatedEvent::ScreenUnlocked).await?;
        let is_unlocked = |runner: &Self| runner.gateway.screen() != ScreenState::Locked;
        if self.gateway.is_live() && !self.wait_until(Duration::ZERO, is_unlocked).await? {
            self.ui.show_instruction("Unlock the screen.");
            // No timeout: the operator cannot see the instruction while the screen is locked.
            while !self.wait_until(OPERATOR_TIMEOUT, is_unlocked).await? {}
        }
        Ok(())
    }

    pub(super) async fn sleep_and_wake(&mut self) -> StepResult {
        if !self.gateway.is_live() {
            self.gateway.simulate(SimulatedEvent::Sleep).await?;
            self.gateway.simulate(SimulatedEvent::Wake).await?;
        } else {
            self.request_sleep().await?;
        }
        let alive = self
            .agents
            .iter()
            .filter_map(|agent| agent.process.as_ref())
            .filter(|process| process.is_alive());
        let liveness = format!("{} of {} agents were still running", alive.count(), self.agents.len());
        let reachability = if self.recording_server.connect().await.is_ok() { "could" } else { "could not" };
        self.add_note(format!("{liveness}, and the recording server {reachability} be reached after wake."));
        self.wait_for_recording_server().await
    }

    pub(super) fn check_lock_cause(&self, expected: LockCause) -> StepResult {
        let cause = self.gateway.records.iter().rev().find_map(|record| match record.event {
            Event::Locked { cause } => Some(cause),
            _ => None,
        });
        match cause.context("the log has no record of the lock")? {
            cause if cause == expected => Ok(()),
            cause => {
                Err(self.classify_deviation(format!("The lock cause was {cause}, expected {expected}.")))
            }
        }
    }

    pub(super) async fn stop_gateway(&mut self) -> StepResult {
        self.add_note("Without a running gateway, the refusal is not_running and is not logged in Activity.");
        Ok(self.gateway.stop().await?)
    }

    pub(super) async fn reboot(&mut self) -> StepResult {
        let Some(paused) = self.report.paused.take() else {
            let confirmation = self
                .confirm("Restart the machine for this step? The drill pauses until you resume it.", false);
            return Err(if confirmation.await? { StepError::Paused } else { build_skip_error() });
        };
        self.gateway.refresh_state().await?;
        if Timestamp::now() - uptime() < paused {
            Err(StepError::NotTested("The machine was not restarted while the drill was paused.".into()))
        } else if self.gateway.snapshot.is_some() {
            Err(StepError::NotTested("A gateway was started before the drill was resumed.".into()))
        } else {
            Ok(())
        }
    }

    pub(super) async fn require_partition(&mut self) -> StepResult {
        if !self.recording_server.is_remote() {
            return self.recording_server.set_partitioned(false).map_err(|error| {
                StepError::NotTested(format!(
                    "This system does not permit packet filtering: {error}. A live drill with a remote \
                     recording server lets you disconnect the network manually."
                ))
            });
        }
        if self.partition_confirmed.is_none() {
            let question = "Can you disconnect this machine from the recording server, three times, by its cable or Wi-Fi?";
            self.partition_confirmed = Some(self.confirm(question, true).await?);
        }
        if self.partition_confirmed == Some(true) { Ok(()) } else { Err(build_skip_error()) }
    }

    pub(super) async fn partition_network(&mut self) -> StepResult {
        let probe = self.recording_server.open_probe().await?;
        // After 20 s the gateway would reconnect instead of reusing the connection, and send nothing.
        if self.recording_server.is_remote()
            && !self.confirm("Disconnect the network, within 15 seconds. Done?", true).await?
        {
            return Err(build_skip_error());
        }
        self.partition = Some(NetworkPartition { began: Timestamp::now(), probe });
        Ok(self.recording_server.set_partitioned(true)?)
    }

    pub(super) async fn wait_until_in_flight(&mut self) -> StepResult {
        let all_sent = |runner: &Self| {
            runner.current_calls().iter().all(|call| call.response.is_some() || !call.activity.is_empty())
        };
        self.wait_until_logged(OPERATION_TIMEOUT, all_sent).await?;
        sleep(SEND_DELAY).await;
        self.partition.as_mut().context("the network is not partitioned")?.probe.send().await?;
        let in_flight = |runner: &Self| {
            runner.current_calls().iter().all(|call| call.activity.last().is_some_and(CallRow::is_open))
        };
        match self.wait_until_logged(Duration::ZERO, in_flight).await? {
            true => Ok(()),
            false => Err(StepError::NotTested(
                "The calls did not stay in flight during the network partition.".into(),
            )),
        }
    }

    pub(super) async fn restore_network(&mut self) -> StepResult {
        let NetworkPartition { began, probe } =
            self.end_partition().await.context("the network is not partitioned")?;
        // TCP doubles its retransmission timeout, so the next one occurs within the partition's duration.
        let retransmission_time =
            Instant::now() + Timestamp::now().duration_since(began).unsigned_abs() + RETRANSMISSION_DELAY;
        self.wait_for_recording_server().await?;
        sleep_until(retransmission_time).await;
        while Instant::now() < retransmission_time + OPERATION_TIMEOUT {
            self.fetch_recorded_requests().await?;
            if self.report.recorded_requests.iter().any(|request| request.matches_attempt(probe.id)) {
                self.add_note(
                    "A probe request, sent during the same partition and closed gracefully, was delivered afterwards.",
                );
                return Ok(());
            }
            sleep(RETRANSMISSION_DELAY).await;
        }
        // A delivered call must be evaluated even if the probe was lost.
        if self.current_calls().iter().any(|call| !call.deliveries.is_empty()) {
            return Ok(());
        }
        Err(StepError::NotTested(
            "The partition also dropped the probe request, so the step is inconclusive.".into(),
        ))
    }

    /// Ends the active network partition, if any.
    pub(super) async fn end_partition(&mut self) -> Option<NetworkPartition> {
        let partition = self.partition.take()?;
        // A failure of either operation surfaces in the next call.
        let _ = self.recording_server.set_partitioned(false);
        if self.recording_server.is_remote() {
            let _ = self.confirm("Connect the network again. Done?", true).await;
        }
        self.report.network_partitions.push([partition.began, Timestamp::now()]);
        Some(partition)
    }

    async fn request_screen_lock(&mut self, lock_duration: Duration) -> StepResult {
        let is_locked = |runner: &Self| runner.gateway.screen() == ScreenState::Locked;
        if self.wait_until(Duration::ZERO, |runner| runner.gateway.screen() == ScreenState::Unwatched).await?
        {
            return Err(StepError::NotTested("The gateway is not monitoring a screen.".into()));
        }
        loop {
            let time = format_duration(lock_duration);
            self.ui.show_instruction(&format!(
                "Lock the screen now, and leave it locked for slightly longer than {time}."
            ));
            if !self.wait_until(OPERATOR_TIMEOUT, is_locked).await? {
                return Err(StepError::NotTested("The system never reported the screen as locked.".into()));
            }
            if !self.wait_until(lock_duration, |runner| !is_locked(runner)).await? {
                self.add_note(format!(
                    "The system had reported the screen as locked for {time} before the calls."
                ));
                return Ok(());
            }
            self.ui.show_instruction("The screen was unlocked too soon.");
        }
    }

    async fn request_sleep(&mut self) -> StepResult {
        if !self.confirm("Put the machine to sleep for this step?", true).await? {
            return Err(build_skip_error());
        }
        let (initial_sleep_time, record_count) = (suspended_time(), self.gateway.records.len());
        self.ui.show_instruction("Put the machine to sleep now, then wake it.");
        let has_woken = |runner: &Self| {
            suspended_time() > initial_sleep_time + Duration::from_secs(2)
                || runner.gateway.records[record_count..].iter().any(|record| record.event == Event::Wake)
        };
        match self.wait_until_logged(OPERATOR_TIMEOUT, has_woken).await? {
            true => Ok(()),
            false => Err(StepError::NotTested("The machine did not sleep.".into())),
        }
    }

    /// Retries while the network reconnects.
    async fn wait_for_recording_server(&mut self) -> StepResult {
        let deadline = Instant::now() + 3 * OPERATION_TIMEOUT;
        loop {
            match self.fetch_recorded_requests().await {
                Err(_) if Instant::now() < deadline => sleep(RETRANSMISSION_DELAY).await,
                result => return result.map_err(|error| StepError::NotTested(format!("{error:#}"))),
            }
        }
    }
}

fn build_skip_error() -> StepError {
    StepError::NotTested("The operator skipped this step.".into())
}
