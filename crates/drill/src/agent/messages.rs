//! Messages between the drill and an agent process, sent as JSON lines.

use std::{ffi::OsString, path::PathBuf};

use jiff::Timestamp;
use sealpoint_types::Origin;
use serde::{Deserialize, Serialize};

use crate::call::{AttemptId, CallKind, CallResponse, Route};

/// The first message to an agent. All its HTTP calls go to `server_origin`.
#[derive(Serialize, Deserialize)]
pub(super) struct AgentConfig {
    pub(super) route: Route,
    pub(super) server_origin: Origin,
    pub(super) sp: PathBuf,
    /// The arguments before and after `sp mcp` on the command line.
    pub(super) wrapper: [Vec<OsString>; 2],
}

#[derive(Serialize, Deserialize)]
pub(super) struct CallCommand {
    pub(super) id: AttemptId,
    pub(super) call_kind: CallKind,
    /// The bearer token to present instead of the key's placeholder. The agent sets it.
    #[serde(skip)]
    pub(super) token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum AgentEvent {
    Started { caller_pid: u32, session_pid: u32 },
    Responded(Timestamp, CallResponse),
}
