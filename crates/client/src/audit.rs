//! Verifying and pruning the audit log, and leaving quarantine.

use std::path::Path;

use jiff::Timestamp;
use sealpoint_audit::{Checkpoint, VerificationReport};
use sealpoint_ipc::{Result, StateDirectory, messages::VaultOperation};

use crate::{operator::OperatorClient, text::format_local_time};

/// A deletion of old segments that the operator has yet to confirm.
pub struct PreparedPrune {
    pub first_kept: u64,
    pub question: String,
}

impl OperatorClient {
    /// Returns the message to show.
    pub async fn accept_quarantine(&self) -> Result<&'static str> {
        self.apply_operation(VaultOperation::AcceptQuarantine).await?;
        Ok("Accepted and recorded in the log. The vault can be unlocked again.")
    }

    /// `None` if no segment was last written before `time`.
    pub fn prepare_prune(&self, time: Timestamp) -> Result<Option<PreparedPrune>> {
        Ok(self.create_log_reader().find_prune_boundary(time)?.map(|(first_kept, last_record)| {
            let (seq, last_time) = (last_record.seq, format_local_time(last_record.time));
            PreparedPrune {
                first_kept,
                question: format!("Delete the log up to record {seq}, of {last_time}, permanently?"),
            }
        }))
    }

    /// Returns the message to show.
    pub async fn prune_log(&self, &PreparedPrune { first_kept, .. }: &PreparedPrune) -> Result<String> {
        self.apply_operation(VaultOperation::PruneLog(first_kept)).await?;
        Ok(format!("The log now begins at segment {first_kept}. The deletion is recorded in it."))
    }
}

/// `directory` is a log or a state directory. Blocks while it reads the entire log.
pub fn verify_log(directory: &Path, checkpoints: &[Checkpoint]) -> Result<VerificationReport> {
    let inner_directory = directory.join("audit");
    Ok(sealpoint_audit::verify_log(
        if inner_directory.is_dir() { &inner_directory } else { directory },
        checkpoints,
    )?)
}

/// The signed head of the log.
pub fn read_checkpoint(state_directory: &StateDirectory) -> Result<Checkpoint> {
    Ok(sealpoint_audit::read_head(&state_directory.audit_path())?)
}

/// The size and state of a log that verifies.
pub fn describe_report(report: &VerificationReport) -> String {
    let closure = if report.closed { ", closed and signed" } else { "" };
    format!("{} records in {} segments{closure}", report.head.records, report.segments)
}
