//! `sp pending`, `approve`, `deny` and `revoke`.

use anyhow::Result;
use sealpoint_client::{
    approvals::ApprovalOutcome,
    text::{self, escape_control_chars},
};
use sealpoint_policy::ApprovalRequestView;
use sealpoint_types::Id;
use serde_json::json;

use super::key;
use crate::{
    context::Context,
    output::{self, BOLD, DIM, FAILURE, SUCCESS},
};

pub(crate) async fn list_pending(context: &Context) -> Result<()> {
    let requests = context.authenticate()?.list_approval_requests().await?;
    requests.iter().for_each(|request| print_request(context, request));
    if !context.json {
        output::print_line(if requests.is_empty() {
            "No approval request is pending."
        } else {
            "Respond with `sp approve ID` or `sp deny ID`."
        });
    }
    Ok(())
}

pub(crate) async fn approve(context: &Context, id: Id) -> Result<()> {
    let operator = context.authenticate()?;
    match operator.respond_to_request(id).await? {
        ApprovalOutcome::Approved { message } => {
            context.print_result(message, json!({"id": id, "verdict": "approved"}))
        }
        ApprovalOutcome::KeyRequired { host } => key::add_key_interactively(&operator, Some(&host)).await?,
    }
    Ok(())
}

pub(crate) async fn deny(context: &Context, id: Id) -> Result<()> {
    sealpoint_client::deny(&context.find_state_directory()?, id).await?;
    context.print_result(text::DENIED_MESSAGE, json!({"id": id, "verdict": "denied"}));
    Ok(())
}

pub(crate) async fn revoke(context: &Context, id: Id) -> Result<()> {
    sealpoint_client::revoke(&context.find_state_directory()?, id).await?;
    context.print_result(text::REVOKED_MESSAGE, json!({"id": id, "state": "ended"}));
    Ok(())
}

pub(crate) fn print_request(context: &Context, request: &ApprovalRequestView) {
    if context.json {
        let mut object = json!(request);
        // `action` includes the target, so that this field describes the whole request.
        object["action"] = text::format_call(&request.call).into();
        object["sandbox"] = json!(request.agent.sandbox);
        return output::print_json(&object);
    }
    let signer_style = if request.agent.signed { SUCCESS } else { FAILURE };
    output::print_line(&format!("{BOLD}{}  {}{BOLD:#}", request.id, text::get_approval_title(request.kind)));
    output::print_line(&format!(
        "  {DIM}{:14}{DIM:#}{signer_style}{}{signer_style:#}",
        "Signer",
        escape_control_chars(&request.agent.signer)
    ));
    for (label, value) in text::list_approval_fields(request) {
        output::print_line(&format!("  {DIM}{label:14}{DIM:#}{value}"));
    }
    for line in request.preview.iter().flat_map(|preview| preview.split('\n')) {
        output::print_line(&format!("  {DIM}│{DIM:#} {}", escape_control_chars(line)));
    }
    if let Some(claim) = &request.agent.claim {
        output::print_line(&format!("  {DIM}{:14}{}{DIM:#}", "Claims to be", escape_control_chars(claim)));
    }
    output::print_line("");
}
