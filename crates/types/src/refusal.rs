use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::string_enum;

string_enum! {
    /// Why an action did not complete. All protocols share these codes.
    pub enum RefusalCode {
        Locked,
        Quarantined,
        NotRunning,
        Pending,
        Denied,
        Revoked,
        NoKey,
        OutOfScope,
        HostKeyChanged,
        UpstreamFailed,
        Interrupted,
        AuditFailed,
        TooLarge,
        Busy,
        BadRequest,
        NotOperator,
        Redacted,
        Unredactable,
        EgressDenied,
    }
}

const NOTHING_SENT: &str = " Nothing was sent.";

/// The error that an agent receives. `message` gives the cause and what to do next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Refusal {
    pub code: RefusalCode,
    pub message: String,
}

impl Refusal {
    /// `cause` is one sentence without a final period, and must not contain a secret.
    pub fn new(code: RefusalCode, cause: impl Display) -> Self {
        let is_unsent =
            matches!(code, RefusalCode::Pending | RefusalCode::UpstreamFailed | RefusalCode::AuditFailed);
        Self {
            code,
            message: format!("{cause}.{} {}", if is_unsent { NOTHING_SENT } else { "" }, code.remedy()),
        }
    }

    /// For a call that did send something: `note` says what, in place of any statement that nothing was sent.
    pub fn with_delivery_note(self, note: &str) -> Self {
        Self { message: format!("{} {note}", self.message.replace(NOTHING_SENT, "")), ..self }
    }
}

impl From<RefusalCode> for Refusal {
    fn from(code: RefusalCode) -> Self {
        Self::new(code, code.default_cause())
    }
}

impl RefusalCode {
    fn default_cause(self) -> &'static str {
        match self {
            Self::Locked => "The Sealpoint vault is locked",
            Self::Quarantined => "The Sealpoint vault is quarantined, because it and its log disagree",
            Self::NotRunning => "The Sealpoint gateway is not running",
            Self::Pending => "The operator has not answered the approval request yet",
            Self::Denied => "The operator denied this",
            Self::Revoked => "This session has ended, or the operator revoked it",
            Self::NoKey => "No key is bound to this target",
            Self::OutOfScope => "This is outside the scope of the key or the session",
            Self::HostKeyChanged => "The server's host key is not the pinned one",
            Self::UpstreamFailed => "The target could not be reached",
            Self::Interrupted => "The action was interrupted after sending began",
            Self::AuditFailed => "The audit log cannot be written",
            Self::TooLarge => "The request exceeds a size limit",
            Self::Busy => "The gateway is busy, or the key was just changed",
            Self::BadRequest => "The request is not valid",
            Self::Redacted => "The data contains a redaction marker, which would overwrite the real value",
            Self::Unredactable => "The response contains a stored secret that cannot be redacted",
            Self::EgressDenied => "The session's sandbox does not allow this destination",
            Self::NotOperator => "This requires operator authentication",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Locked => "Ask the operator to run `sp unlock`, then retry.",
            Self::Quarantined => "Stop, and ask the operator to run `sp audit verify`.",
            Self::NotRunning => "Ask the operator to run `sp up`, then retry.",
            Self::Pending => {
                "Ask the operator to look at `sp watch`, then retry: a retry joins the same approval request."
            }
            Self::Denied | Self::Revoked => "Stop, and do not retry or look for another way.",
            Self::NoKey => "Ask the operator to add one with `sp key add` or `sp host add`.",
            Self::OutOfScope => "Do not retry; ask the operator if you need it.",
            Self::HostKeyChanged => "Stop, and ask the operator to check the server and run `sp host repin`.",
            Self::UpstreamFailed => "It is safe to retry.",
            Self::Interrupted => "Its effect is unknown: check the target before you repeat it.",
            Self::AuditFailed => "Ask the operator to check the disk, then retry.",
            Self::TooLarge => "Send less.",
            Self::Busy => "Retry in a moment.",
            Self::BadRequest => "Correct it, then retry.",
            Self::Redacted => "Change the other fields without sending that value, or ask the operator.",
            Self::Unredactable => "The request was sent, but its response is withheld. Do not retry.",
            Self::EgressDenied => "Do not look for another way; ask the operator if you need it.",
            Self::NotOperator => "Only the operator can do this, with the passphrase.",
        }
    }
}
