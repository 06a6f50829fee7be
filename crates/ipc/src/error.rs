//! The error type of operator commands and IPC responses.

use sealpoint_types::{Refusal, RefusalCode};
use serde::{Deserialize, Serialize};

/// A failed or refused operation. `message` includes the remedy.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// `Some` for a refusal, `None` for any other failure.
    pub code: Option<RefusalCode>,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn failed(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string() }
    }

    pub fn refused(code: RefusalCode, message: impl ToString) -> Self {
        Self { code: Some(code), message: message.to_string() }
    }

    pub fn not_running() -> Self {
        Self::refused(
            RefusalCode::NotRunning,
            "the gateway is not running. Start it with `sp up` or `sp unlock`",
        )
    }
}

impl From<sealpoint_vault::Error> for Error {
    fn from(error: sealpoint_vault::Error) -> Self {
        use sealpoint_vault::Error::{HardwareOnly, WrongSecret};
        let code = matches!(error, WrongSecret | HardwareOnly).then_some(RefusalCode::NotOperator);
        Self { code, message: error.to_string() }
    }
}

impl From<sealpoint_audit::Error> for Error {
    fn from(error: sealpoint_audit::Error) -> Self {
        Self::failed(error)
    }
}

impl From<sealpoint_audit::WriteError> for Error {
    fn from(error: sealpoint_audit::WriteError) -> Self {
        Self::refused(RefusalCode::AuditFailed, format!("{error}. Check the disk, then try again"))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(format!("the connection to the gateway failed: {error}. See `sp status`"))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal.code, refusal.message)
    }
}
