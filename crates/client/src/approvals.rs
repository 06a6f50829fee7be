//! Listing and approving approval requests.

use sealpoint_audit::ApprovalKind;
use sealpoint_crypto::Secret;
use sealpoint_ipc::Result;
use sealpoint_policy::{ApprovalRequestView, Snapshot};
use sealpoint_types::Id;
use sealpoint_vault::PIN_LENGTH;

use crate::{
    operator::OperatorClient,
    text::{escape_control_chars, format_call, format_program},
};

pub enum ApprovalOutcome {
    Approved {
        message: String,
    },
    /// A credential request, which is answered by adding a key for `host`.
    KeyRequired {
        host: String,
    },
}

impl OperatorClient {
    /// Empty if no gateway is running.
    pub async fn list_approval_requests(&self) -> Result<Vec<ApprovalRequestView>> {
        match self.subscribe().await? {
            Some(mut subscriber) => Ok(subscriber.get_state().await?.snapshot.approval_requests),
            None => Ok(Vec::new()),
        }
    }

    pub async fn respond_to_request(&self, request_id: Id) -> Result<ApprovalOutcome> {
        let request =
            self.list_approval_requests().await?.into_iter().find(|request| request.id == request_id);
        if let Some(host) = request.as_ref().and_then(get_requested_host) {
            return Ok(ApprovalOutcome::KeyRequired { host: host.into() });
        }
        self.approve(request_id).await?;
        Ok(ApprovalOutcome::Approved {
            message: request.as_ref().map_or("Approved.".into(), describe_approval),
        })
    }
}

/// The host for which a credential request asks for a key. `None` for other requests.
pub fn get_requested_host(request: &ApprovalRequestView) -> Option<&str> {
    (request.kind == ApprovalKind::Credential).then_some(&*request.call.target)
}

/// Whether the PIN can approve `request`. Adding a key requires full authentication.
pub fn accepts_pin(snapshot: &Snapshot, request: &ApprovalRequestView) -> bool {
    snapshot.has_pin && get_requested_host(request).is_none()
}

/// Whether `secret`, typed at a prompt that takes either, is the PIN and not a passphrase.
pub fn has_pin_length(secret: &Secret) -> bool {
    secret.expose().chars().count() <= *PIN_LENGTH.end()
}

pub fn format_secret_label(secret_label: &str, accepts_pin: bool) -> String {
    if accepts_pin { format!("PIN or {}", secret_label.to_lowercase()) } else { secret_label.into() }
}

pub fn describe_approval(request: &ApprovalRequestView) -> String {
    let call = (request.kind == ApprovalKind::Call)
        .then(|| format!("{} by ", escape_control_chars(&format_call(&request.call))));
    let signer = escape_control_chars(&request.agent.signer);
    format!("Approved: {}{} ({signer}).", call.unwrap_or_default(), format_program(&request.agent))
}
