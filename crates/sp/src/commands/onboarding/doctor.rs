//! `sp doctor`.

use std::process::ExitCode;

use anyhow::Result;
use sealpoint_client::text::escape_control_chars;
use sealpoint_setup::doctor::{Level, run_checks};

use crate::{
    context::{Context, harden_process},
    output::{BOLD, DIM, FAILURE, SUCCESS, WARNING},
};

pub(super) async fn run(context: &Context) -> Result<ExitCode> {
    harden_process()?;
    let findings = run_checks(&context.find_state_directory()?).await?;
    for finding in &findings {
        let (style, label) = match finding.level {
            Level::Ok => (SUCCESS, "ok"),
            Level::Warning => (WARNING, "warning"),
            Level::Problem => (FAILURE, "problem"),
        };
        let fix = finding
            .fix
            .as_ref()
            .map(|fix| format!("\n{:20}{DIM}fix:{DIM:#} {BOLD}{}{BOLD:#}", "", escape_control_chars(fix)));
        let line = format!(
            "{style}{label:9}{style:#}{:11}{}",
            finding.check,
            escape_control_chars(&finding.message)
        );
        context.print_result(line + &fix.unwrap_or_default(), finding);
    }
    let has_problem = findings.iter().any(|finding| finding.level == Level::Problem);
    Ok(if has_problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
