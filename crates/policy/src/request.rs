//! The input to the authorization checks.

use sealpoint_crypto::Digest;
use sealpoint_types::{Action, Channel, RefusalCode};
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Request {
    pub channel: Channel,
    pub action: Action,
    /// The key that the caller selected, by name or by placeholder.
    pub key: Option<String>,
    /// Ends the wait for an approval, if that is earlier than `approval-wait`.
    pub deadline: Option<Instant>,
    /// Whether the protocol sends the request without a key if authorization fails.
    pub allows_anonymous: bool,
}

impl Request {
    /// Whether the request is sent without a key after a refusal with `code`. A request that is itself at fault,
    /// such as one that matches several keys, is not.
    pub fn continues_anonymously(&self, code: RefusalCode) -> bool {
        self.allows_anonymous && !matches!(code, RefusalCode::BadRequest | RefusalCode::TooLarge)
    }
}

/// The exact content that a per-call approval covers.
#[derive(Clone, Debug)]
pub struct ApprovalPayload {
    /// Digest of everything that will be sent.
    pub digest: Digest,
    /// Shown to the operator, and never logged.
    pub preview: String,
    /// Number of trailing body or input bytes that `preview` omits.
    pub omitted_bytes: u64,
}
