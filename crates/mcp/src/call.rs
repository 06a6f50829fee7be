//! Tool calls that `sp mcp` forwards to the gateway, and their responses.

use std::{sync::Arc, time::Duration};

use sealpoint_http::{FetchRequest, FetchResponse, PresignRequest, proxy::parse_origin};
use sealpoint_policy::{Access, Agent, PolicyEngine};
use sealpoint_ssh::{ExecRequest, ExecResponse};
use sealpoint_types::{Origin, Refusal, RefusalCode};
use serde::{Deserialize, Serialize};

const MAX_PATH_BYTES: usize = 1000;
const MAX_PURPOSE_BYTES: usize = 1000;
/// Below the 60 s timeout of some MCP clients.
const DEFAULT_TIMEOUT_SECONDS: f64 = 55.0;
const MAX_TIMEOUT_SECONDS: f64 = 3600.0;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToolCall {
    Http(FetchRequest),
    Ssh(ExecRequest),
    Access,
    Credential {
        host: String,
        purpose: String,
    },
    /// Sent by `sp presign`.
    Presign(PresignRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToolResponse {
    Http(FetchResponse),
    Ssh(ExecResponse),
    Access(Access),
    Credential { added: bool },
    Presigned { url: String },
}

impl ToolCall {
    /// Runs in the gateway. Dropping the future cancels the call.
    pub async fn perform(self, policy: &PolicyEngine, agent: &Arc<Agent>) -> Result<ToolResponse, Refusal> {
        // Validated again, because an agent can connect to the gateway without `sp mcp`.
        if let Self::Http(FetchRequest { timeout, .. }) | Self::Ssh(ExecRequest { timeout, .. }) = &self {
            parse_timeout(Some(timeout.as_secs_f64()))?;
        }
        match self {
            Self::Http(request) => request.perform(policy, agent).await.map(ToolResponse::Http),
            Self::Ssh(request) => Box::pin(request.perform(policy, agent)).await.map(ToolResponse::Ssh),
            Self::Presign(request) => {
                Box::pin(request.perform(policy, agent)).await.map(|url| ToolResponse::Presigned { url })
            }
            Self::Access => policy.list_access(agent).map(ToolResponse::Access),
            Self::Credential { purpose, .. } if purpose.len() > MAX_PURPOSE_BYTES => {
                let message =
                    format!("`purpose` is {} bytes; the limit is {MAX_PURPOSE_BYTES}", purpose.len());
                Err(Refusal::new(RefusalCode::TooLarge, message))
            }
            Self::Credential { host, purpose } => {
                let (origin, path) = parse_credential_target(&host).ok_or_else(|| {
                    Refusal::new(RefusalCode::BadRequest, "`host` must have the form HOST[:PORT][/PATH]")
                })?;
                policy
                    .request_credential(agent, &origin, path, &purpose)
                    .await
                    .map(|added| ToolResponse::Credential { added })
            }
        }
    }

    /// Whether the call has side effects, so that losing the gateway mid-call leaves its outcome unknown.
    pub fn has_side_effects(&self) -> bool {
        !matches!(self, Self::Access | Self::Credential { .. } | Self::Presign(_))
    }
}

/// Returns the origin, and the path without a trailing slash. Agents often pass a full URL as `host`.
fn parse_credential_target(host: &str) -> Option<(Origin, &str)> {
    let target = host.trim().trim_start_matches("https://").split(['?', '#']).next()?;
    let (authority, path) = target.split_at(target.find('/').unwrap_or(target.len()));
    let is_valid_path = path.len() <= MAX_PATH_BYTES && path.bytes().all(|byte| byte.is_ascii_graphic());
    Some((parse_origin(authority, true).filter(|_| is_valid_path)?, path.trim_end_matches('/')))
}

pub(crate) fn add_redaction_count(result: &mut serde_json::Value, count: u64) {
    if count > 0 {
        result["redacted"] = count.into();
    }
}

pub(crate) fn parse_timeout(seconds: Option<f64>) -> Result<Duration, Refusal> {
    let seconds = seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if seconds > 0.0 && seconds <= MAX_TIMEOUT_SECONDS {
        return Ok(Duration::from_secs_f64(seconds));
    }
    let message = format!("`timeout_s` must be above 0, and at most {MAX_TIMEOUT_SECONDS} (got {seconds:?})");
    Err(Refusal::new(RefusalCode::BadRequest, message))
}
