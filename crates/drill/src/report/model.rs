//! The data in `report.json`, and the conclusions derived from it.

use jiff::Timestamp;
use sealpoint_audit::{Event, Record};
use sealpoint_vault::OnScreenLock;
use serde::{Deserialize, Serialize};

use crate::{
    evaluation::Attempt,
    plan::Step,
    recording::{RecordedRequest, RecordingServerHandle},
    test_gateway::TestGateway,
};

pub(super) const FORMAT: &str = "sealpoint-drill-1";

const NOT_SHOWN: [&str; 3] = [
    "A valid audit log proves the recorded order, not the timestamps or the choice of recording server.",
    "That no other route to a target exists: a copy of a key outside the vault still works.",
    "That a locked vault stops the agent: it can still edit files and run programs.",
];

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    format: String,
    /// The plan completed and no step failed.
    pub passed: bool,
    /// The guarantee that the tested steps support.
    pub claim: String,
    /// What an approved agent may do while only the screen is locked.
    pub policy: String,
    pub simulated: Vec<String>,
    pub real: Vec<String>,
    pub(super) not_shown: Vec<String>,
    pub(super) live: bool,
    pub finished: bool,
    /// When the drill paused for a reboot.
    pub paused: Option<Timestamp>,
    pub(super) version: String,
    pub(super) system: String,
    pub(super) private_network: bool,
    #[serde(rename = "witness")]
    pub(super) server_host: String,
    #[serde(rename = "remote_witness")]
    pub uses_remote_server: bool,
    pub(super) began: Timestamp,
    ended: Timestamp,
    pub steps: Vec<StepReport>,
    pub(crate) attempts: Vec<Attempt>,
    /// Audit records of gateway, vault, screen and sleep state changes.
    pub(super) changes: Vec<Record>,
    #[serde(rename = "network_cuts")]
    pub(crate) network_partitions: Vec<[Timestamp; 2]>,
    #[serde(rename = "arrivals")]
    pub(crate) recorded_requests: Vec<RecordedRequest>,
    /// The sequence number of the last record in `audit/` before the drill.
    pub(crate) records_before: u64,
    pub(crate) verification: Option<Verification>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StepReport {
    pub id: String,
    pub experiment: usize,
    pub title: String,
    pub expected: String,
    #[serde(rename = "result")]
    pub status: StepStatus,
    /// Control characters are escaped here and in `notes`.
    pub problems: Vec<String>,
    /// For a step that was not tested, the last note is the reason.
    pub notes: Vec<String>,
    pub(crate) began: Option<Timestamp>,
    pub(crate) ended: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum StepStatus {
    Passed,
    Failed,
    /// Neither passed nor failed; excluded from the claim.
    #[default]
    #[strum(serialize = "not tested")]
    NotTested,
}

/// The result of `sp audit verify` on the copied audit log.
#[derive(Serialize, Deserialize)]
pub(crate) struct Verification {
    pub(crate) passed: bool,
    pub(crate) output: String,
    pub(crate) checkpoint: Option<String>,
}

impl Report {
    pub(crate) fn new(
        gateway: &TestGateway,
        recording_server: &RecordingServerHandle,
        private_network: bool,
    ) -> Self {
        Self {
            format: FORMAT.into(),
            not_shown: NOT_SHOWN.map(Into::into).into(),
            live: gateway.is_live(),
            version: env!("CARGO_PKG_VERSION").into(),
            system: format!("{} on {}", std::env::consts::OS, std::env::consts::ARCH),
            private_network,
            server_host: recording_server.ticket.host.clone(),
            uses_remote_server: recording_server.is_remote(),
            began: Timestamp::now(),
            records_before: gateway.records_before,
            ..Self::default()
        }
    }

    pub(crate) fn conclude(&mut self, records: &[Record]) {
        let is_change = |record: &&Record| {
            use Event::*;
            matches!(
                record.event,
                Started { .. } | Stopped | Unlocked { .. } | Locked { .. } | Screen { .. } | Sleep | Wake
            )
        };
        self.changes = records.iter().filter(is_change).cloned().collect();
        self.ended = Timestamp::now();
        self.passed = self.finished && self.count_steps(StepStatus::Failed) == 0;
        (self.claim, self.policy) = (self.build_claim(), self.describe_policy());
        self.classify_events();
    }

    pub fn count_steps(&self, status: StepStatus) -> usize {
        self.steps.iter().filter(|step| step.status == status).count()
    }

    /// For example `24 steps passed, 0 failed, 0 not tested`.
    pub fn format_step_counts(&self) -> String {
        let [passed, failed, untested] = [StepStatus::Passed, StepStatus::Failed, StepStatus::NotTested]
            .map(|status| self.count_steps(status));
        format!("{passed} steps passed, {failed} failed, {untested} not tested")
    }

    fn get_step_status(&self, id: &str) -> StepStatus {
        self.steps.iter().find(|step| step.id == id).map_or(StepStatus::NotTested, |step| step.status)
    }

    fn build_claim(&self) -> String {
        const GUARANTEE: &str =
            "While the vault was locked, the agent could use neither the HTTP nor the SSH key";
        let failed = self.steps.iter().filter(|step| step.status == StepStatus::Failed);
        let failed: Vec<_> = failed.map(|step| step.id.as_str()).collect();
        match ["2.B", "2.D"].map(|id| self.get_step_status(id) == StepStatus::Passed) {
            _ if !failed.is_empty() => {
                format!("Nothing is claimed, because the drill failed at {}.", failed.join(", "))
            }
            _ if !self.finished => "Nothing is claimed, because the drill did not finish.".into(),
            [true, true] => format!("{GUARANTEE}, whether the screen was locked or not."),
            [true, false] => {
                format!("{GUARANTEE}, with the screen unlocked. A locked screen was not tested.")
            }
            [false, true] => {
                format!("{GUARANTEE}, with the screen locked. An unlocked screen was not tested.")
            }
            [false, false] => "Nothing is claimed, because a locked vault was not tested.".into(),
        }
    }

    fn describe_policy(&self) -> String {
        let observed = [
            (OnScreenLock::Lock, "locking the screen locked the vault, and an approved agent was refused"),
            (OnScreenLock::Continue, "an approved agent continued to use its keys under a locked screen"),
        ];
        let sentences = observed.into_iter().filter_map(|(policy, observed)| {
            let name = get_setting_value(policy);
            let step = self.steps.iter().find(|step| step.id == format!("2.C-{name}"))?;
            let description = match step.status {
                StepStatus::Passed => observed,
                StepStatus::Failed => "the test of a locked screen failed",
                StepStatus::NotTested => "a locked screen was not tested",
            };
            Some(format!("With on-screen-lock set to \"{name}\", {description}."))
        });
        sentences.collect::<Vec<_>>().join(" ")
    }

    /// Lists the events of the tested steps as real or simulated.
    fn classify_events(&mut self) {
        let any_tested =
            |ids: &[&str]| ids.iter().any(|id| self.get_step_status(id) != StepStatus::NotTested);
        let (mut real, mut simulated) = (vec!["the gateway, agents, keys and recording server"], Vec::new());
        let desktop_events = if self.live { &mut real } else { &mut simulated };
        desktop_events.extend(any_tested(&["2.C-lock", "2.C-continue", "2.D"]).then_some("the screen lock"));
        desktop_events.extend(any_tested(&["5.1"]).then_some("sleep"));
        real.extend(any_tested(&["5.2"]).then_some("a restart of the gateway"));
        real.extend(any_tested(&["5.7"]).then_some("a restart of the machine"));
        real.extend(any_tested(&["5.3", "5.4", "5.5"]).then_some("the network partition"));
        [self.real, self.simulated] =
            [real, simulated].map(|list| list.into_iter().map(Into::into).collect());
    }
}

impl StepReport {
    pub(crate) fn from_step(step: &Step) -> Self {
        Self {
            id: step.id.into(),
            experiment: step.id[..1].parse().expect("an ID begins with its experiment's number"),
            title: step.title.into(),
            expected: step.expected.into(),
            ..Self::default()
        }
    }
}

impl StepStatus {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

pub(crate) fn get_setting_value(policy: OnScreenLock) -> &'static str {
    if policy == OnScreenLock::Lock { "lock" } else { "continue" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_report(finished: bool, overrides: &[(&str, StepStatus)]) -> Report {
        let steps = crate::plan::select_steps(None).map(|step| {
            let status_override = overrides.iter().find(|(id, _)| *id == step.id);
            StepReport {
                status: status_override.map_or(StepStatus::Passed, |(_, status)| *status),
                ..StepReport::from_step(step)
            }
        });
        let mut report = Report { finished, steps: steps.collect(), ..Report::default() };
        report.conclude(&[]);
        report
    }

    #[test]
    fn claim_covers_only_tested_steps() {
        assert!(build_report(true, &[]).claim.ends_with("whether the screen was locked or not."));
        let screen_untested = build_report(true, &[("2.D", StepStatus::NotTested)]);
        assert!(screen_untested.passed && screen_untested.claim.ends_with("A locked screen was not tested."));
        for report in [build_report(true, &[("5.4", StepStatus::Failed)]), build_report(false, &[])] {
            assert!(!report.passed && report.claim.starts_with("Nothing is claimed"));
        }
    }

    #[test]
    fn untested_network_partition_is_not_listed_as_real() {
        let report = build_report(true, &["5.3", "5.4", "5.5"].map(|id| (id, StepStatus::NotTested)));
        assert!(!report.real.iter().any(|event| event.contains("network")));
        assert_eq!(report.simulated, ["the screen lock", "sleep"]);
    }
}
