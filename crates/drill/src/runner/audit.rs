//! The last experiment: reconciles the audit log with the other evidence, and verifies a copy of it.

use anyhow::anyhow;
use sealpoint_client::text::escape_control_chars;
use tokio::process::Command;

use super::state::{Runner, StepResult, fail_if_any};
use crate::{
    evaluation::Evidence,
    report::{StepStatus, Verification},
};

impl Runner {
    /// Re-evaluates every attempt, which also detects late deliveries.
    pub(super) async fn reconcile(&mut self) -> StepResult {
        self.stop_agents().await?;
        self.gateway.read_log().await?;
        self.fetch_recorded_requests().await?;
        self.update_evidence(0);
        let mut problems = Vec::new();
        for attempt in &mut self.report.attempts {
            for mismatch in attempt.find_mismatches() {
                let problem = format!("{}: {mismatch}", attempt.route);
                problems.push(format!("step {}, {problem}", attempt.step));
                if let Some(step) = self.report.steps.iter_mut().find(|step| step.id == attempt.step)
                    && !attempt.problems.contains(&mismatch)
                {
                    step.status = StepStatus::Failed;
                    step.problems.push(escape_control_chars(&problem));
                    attempt.problems.push(mismatch);
                }
            }
        }
        let evidence = Evidence::new(
            &self.gateway.records,
            self.gateway.snapshot.is_some(),
            &self.report.recorded_requests,
        );
        problems.extend(evidence.find_discrepancies(&self.report.attempts));
        if self.keys.is_leaked_in(&serde_json::to_string(&self.gateway.records)?) {
            problems.push("the audit log contains a key".into());
            self.report.attempts.clear();
            self.first_call_index = 0;
        }
        fail_if_any(problems)
    }

    pub(super) async fn verify_log(&mut self) -> StepResult {
        // The operator's gateway keeps running, so its audit log has no closing record.
        if self.gateway.is_live() {
            sealpoint_client::lock(&self.gateway.state_directory).await?;
        } else {
            self.gateway.stop().await?;
        }
        let copy_path = self.output_directory.copy_log(&self.gateway.state_directory.audit_path())?;
        let mut verify = Command::new(std::env::current_exe()?);
        verify
            .args(["audit", "verify"])
            .arg(&copy_path)
            .env("SP_HOME", self.temp_directory.path().join("no-vault"));
        let process_output = verify.output().await?;
        let output = String::from_utf8_lossy(&[process_output.stdout, process_output.stderr].concat())
            .trim()
            .to_owned();
        let checkpoint = sealpoint_audit::read_head(&copy_path).ok().map(|head| head.to_string());
        let passed = process_output.status.success();
        self.report.verification = Some(Verification { passed, output: output.clone(), checkpoint });
        if passed { Ok(()) } else { Err(anyhow!(output).into()) }
    }
}
