//! The recording server's control protocol.

use jiff::Timestamp;
use sealpoint_crypto::{Digest, sha256};
use serde::{Deserialize, Serialize};

use crate::call::{AttemptId, Protocol};

pub(super) const CONTROL_PATH: &str = "/control";

/// An HTTP request, SSH login or SSH command that the server received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedRequest {
    /// Measured on the server's clock.
    pub time: Timestamp,
    pub(crate) protocol: Protocol,
    /// The request line or command; `None` for an SSH login.
    pub(crate) action: Option<String>,
    pub(crate) account: String,
    /// The name of the presented key, if it is an accepted key.
    pub(crate) key: Option<String>,
}

/// A key that the server accepts, identified by the hash of its token or public key fingerprint.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AcceptedKey {
    pub(super) name: String,
    pub(super) digest: Digest,
}

/// The response to either request is the list of all recorded requests.
#[derive(Serialize, Deserialize)]
pub(super) enum ControlRequest {
    #[serde(rename = "Accept")]
    SetKeys(Vec<AcceptedKey>),
    #[serde(rename = "Report")]
    ListRequests,
}

impl AcceptedKey {
    pub(crate) fn new(name: String, credential: &str) -> Self {
        Self { name, digest: sha256(&[credential.as_bytes()]) }
    }
}

impl RecordedRequest {
    pub(crate) fn matches_attempt(&self, id: AttemptId) -> bool {
        self.action.as_ref().is_some_and(|action| action.contains(&id.to_string()))
    }

    /// Control characters in the result are not escaped.
    pub fn describe(&self) -> String {
        let key = self.key.as_ref().map_or("no known key".into(), |key| format!("key {key}"));
        match &self.action {
            Some(action) => format!("{} {action}, with {key}", self.protocol),
            None => format!("{} login as {}, with {key}", self.protocol, self.account),
        }
    }
}
