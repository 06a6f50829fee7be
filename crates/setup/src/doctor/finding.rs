//! The result of one diagnostic check.

use serde::Serialize;

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    /// A shell command that resolves the finding.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// Possibly intentional.
    Warning,
    /// Something is broken, or a key is readable by an agent.
    Problem,
}

impl Finding {
    pub(super) fn ok(check: &'static str, message: impl ToString) -> Self {
        Self { check, level: Level::Ok, message: message.to_string(), fix: None }
    }

    pub(super) fn warning(check: &'static str, message: impl ToString, fix: impl Into<String>) -> Self {
        Self { level: Level::Warning, fix: Some(fix.into()), ..Self::ok(check, message) }
    }

    pub(super) fn problem(check: &'static str, message: impl ToString, fix: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::warning(check, message, fix) }
    }
}
