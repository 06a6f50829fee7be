//! `sp audit`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow};
use jiff::Timestamp;
use sealpoint_audit::Checkpoint;
use sealpoint_client::{
    activity::{AuditLog, parse_time},
    audit,
    text::format_local_time,
};
use serde_json::json;

use super::activity::ReadErrors;
use crate::{
    context::Context,
    output::{self, SUCCESS},
    prompt,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Verify a log's hash chain and signatures. Requires no secret, vault or gateway
    Verify {
        /// A copy of the `audit` directory to verify instead of the local one
        dir: Option<PathBuf>,
        /// A file with lines from `sp audit checkpoint`, which the log must contain
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Print the log's signed head, to store on another machine
    Checkpoint,
    /// Print every event as JSON
    Export,
    /// Leave quarantine, and record that in the log
    Accept,
    /// Delete old log segments, and record that in the log
    Prune {
        /// Delete segments last written before this time: an age or a date
        #[arg(long, alias = "older-than", value_name = "TIME", default_value = "90d", value_parser = parse_time)]
        before: Timestamp,
    },
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Verify { dir, checkpoint } => verify_log(context, dir, checkpoint)?,
            Self::Checkpoint => {
                let head = audit::read_checkpoint(&context.find_state_directory()?)?;
                context.print_result(
                    head.to_string(),
                    json!({"checkpoint": head.to_string(), "records": head.records}),
                );
            }
            Self::Export => {
                let (log, errors) = (AuditLog::open(context.authenticate()?).await?, ReadErrors::default());
                errors
                    .skip_invalid(log.reader.read_oldest_first())
                    .for_each(|record| output::print_json(&record));
                errors.ensure_empty()?;
            }
            Self::Accept => {
                let operator = context.authenticate()?;
                if let Some(reason) = operator.find_quarantine_reason()? {
                    output::print_warning(&format!("The vault and the log disagree: {reason}."));
                    if prompt::has_terminal() {
                        context.confirm("Accept the mismatch and continue?")?;
                    }
                }
                context.print_result(operator.accept_quarantine().await?, json!({"vault": "locked"}));
            }
            Self::Prune { before } => {
                let operator = context.authenticate()?;
                let Some(prune) = operator.prepare_prune(before)? else {
                    context.print_result(
                        format!("No segment is older than {}.", format_local_time(before)),
                        json!({"first_kept": null}),
                    );
                    return Ok(());
                };
                context.confirm(&prune.question)?;
                context
                    .print_result(operator.prune_log(&prune).await?, json!({"first_kept": prune.first_kept}));
            }
        }
        Ok(())
    }
}

fn verify_log(context: &Context, dir: Option<PathBuf>, checkpoint: Option<PathBuf>) -> Result<()> {
    let dir = dir.map_or_else(
        || context.find_state_directory().map(|state_directory| state_directory.audit_path()),
        Ok,
    )?;
    let read_checkpoints = |path: PathBuf| {
        Checkpoint::parse_all(&prompt::read_file(&path)?).with_context(|| path.display().to_string())
    };
    let checkpoints = checkpoint.map(read_checkpoints).transpose()?.unwrap_or_default();
    let report = audit::verify_log(&dir, &checkpoints).map_err(|error| {
        if context.json {
            output::print_json(&json!({"ok": false, "error": error.to_string()}));
        }
        anyhow!("the log does not verify: {error}")
    })?;
    let summary = audit::describe_report(&report);
    let sealpoint_audit::VerificationReport { head, segments, closed, notices } = report;
    let checkpoint_note = if checkpoints.is_empty() { "" } else { " It contains the checkpoint." };
    let mut lines = vec![
        format!("{SUCCESS}The log verifies{SUCCESS:#}: {summary}.{checkpoint_note}"),
        format!("Every signing key was endorsed by the vault whose root key is {}.", head.root.0),
    ];
    lines.extend(notices.iter().cloned());
    let object = json!({"ok": true, "records": head.records, "segments": segments, "closed": closed, "root": head.root, "notices": notices});
    context.print_result(lines.join("\n"), object);
    Ok(())
}
