//! The secrets found in a file, and the entries that were skipped.

use sealpoint_credentials::presets::Preset;
use sealpoint_vault::{Binding, CredentialSecret};
use serde::Serialize;

/// An entry that is not imported. It never contains a secret value.
#[derive(Clone, Serialize)]
pub struct Skipped {
    #[serde(rename = "place")]
    pub location: String,
    #[serde(rename = "why")]
    pub reason: String,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) secrets: Vec<DetectedSecret>,
    pub(super) skipped: Vec<Skipped>,
    /// Skipped secrets that must stay in plaintext, because a placeholder would not work there.
    pub(super) plaintext_required: Vec<DetectedSecret>,
}

pub(super) struct DetectedSecret {
    /// The name that `--host` and `--skip` match: a variable, an AWS profile or a remote MCP server.
    pub(super) label: String,
    /// The label and its position in the file.
    pub(super) location: String,
    /// The environment variable that `sp run` should set to the placeholder.
    pub(super) variable: Option<String>,
    /// A suffix for the key name, such as the AWS profile.
    pub(super) account: Option<String>,
    pub(super) secret: CredentialSecret,
    pub(super) destination: Destination,
}

pub(super) enum Destination {
    Service(&'static Preset),
    /// The file specifies the host and scheme.
    Explicit(Binding),
    /// Holds the reason why the host cannot be determined.
    Unknown(String),
}

impl Findings {
    pub(super) fn skip(&mut self, location: impl Into<String>, reason: impl Into<String>) {
        self.skipped.push(Skipped { location: location.into(), reason: reason.into() });
    }
}
