//! The kinds, routes and responses of the agents' calls.

use std::fmt;

use sealpoint_crypto::Hex;
use sealpoint_types::{Refusal, RefusalCode};
use serde::{Deserialize, Serialize};

/// Unique per attempt, so that a late delivery is attributed to the right one.
pub(crate) type AttemptId = Hex<8>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub(crate) protocol: Protocol,
    pub(crate) via: Transport,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Protocol {
    Http,
    Ssh,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Transport {
    Mcp,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallKind {
    #[serde(rename = "usual")]
    Standard,
    /// Uses the key that requires approval for each call.
    PerCall,
    /// The recording server records the call, then closes the connection without a response.
    #[serde(rename = "hang_up")]
    Disconnect,
    /// Uses a newly started `sp mcp`, regardless of the agent's route.
    #[serde(rename = "afresh")]
    NewMcpProcess,
    /// Over HTTP, the recording server responds with an access token. Over SSH, a standard call.
    RequestToken,
    /// Over HTTP, presents the token that the agent received last. Over SSH, a standard call.
    UseToken,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub(crate) enum CallResponse {
    Done {
        output: String,
    },
    Refused {
        code: RefusalCode,
        message: String,
    },
    /// An error without a refusal code.
    #[serde(rename = "broken")]
    Error {
        message: String,
    },
    /// The agent exited before it received a response.
    #[serde(rename = "gone")]
    AgentExited,
}

impl Route {
    pub(crate) const ALL: [Self; 4] = [
        Self { protocol: Protocol::Http, via: Transport::Mcp },
        Self { protocol: Protocol::Http, via: Transport::Run },
        Self { protocol: Protocol::Ssh, via: Transport::Mcp },
        Self { protocol: Protocol::Ssh, via: Transport::Run },
    ];
}

impl CallKind {
    /// One call kind for each key of a protocol.
    pub(crate) const ONE_PER_KEY: [Self; 2] = [Self::Standard, Self::PerCall];
    /// The path or command suffix that makes the recording server close the connection.
    pub(crate) const DISCONNECT_SUFFIX: &str = "hang-up";
    /// The path suffix of the recording server's token endpoint.
    pub(crate) const TOKEN_SUFFIX: &str = "/token";

    /// The first segment of the HTTP path, and the SSH account.
    pub(crate) fn account(self) -> &'static str {
        if self == Self::PerCall { "per-call" } else { "session" }
    }

    /// For SSH, the key name is also the host alias.
    pub(crate) fn key_name(self, protocol: Protocol) -> String {
        format!("sealpoint-drill-{}-{}", protocol.to_string().to_lowercase(), self.account())
    }

    pub(crate) fn build_path(self, id: AttemptId) -> String {
        let suffix = if self == Self::RequestToken { Self::TOKEN_SUFFIX } else { "" };
        format!("/{}/{}{suffix}", self.account(), self.build_command(id).replace(' ', "/"))
    }

    /// The name under which the recording server must have recognized the call's credential.
    pub(crate) fn credential_name(self, protocol: Protocol) -> String {
        let key = self.key_name(protocol);
        if self == Self::UseToken && protocol == Protocol::Http { format_token_name(&key) } else { key }
    }

    pub(crate) fn build_command(self, id: AttemptId) -> String {
        if self == Self::Disconnect {
            format!("record {id} {}", Self::DISCONNECT_SUFFIX)
        } else {
            format!("record {id}")
        }
    }
}

pub(crate) fn format_token_name(key_name: &str) -> String {
    format!("{key_name} (issued token)")
}

impl CallResponse {
    pub(crate) fn from_error(error: impl fmt::Display) -> Self {
        Self::Error { message: format!("{error:#}") }
    }

    /// Parses a refusal from the stderr of `sp`, where a colon follows the refusal code.
    pub(crate) fn parse_refusal(text: &str) -> Option<Self> {
        let code = text.split_whitespace().find_map(|word| word.strip_suffix(':')?.parse().ok())?;
        Some(Self::Refused { code, message: text.trim().into() })
    }

    pub(crate) fn code(&self) -> Option<RefusalCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

impl From<Refusal> for CallResponse {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self::Refused { code, message }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} via {}", self.protocol, if self.via == Transport::Mcp { "MCP" } else { "sp run" })
    }
}

impl fmt::Display for CallResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done { .. } => f.write_str("done"),
            Self::Refused { code, .. } => code.fmt(f),
            Self::Error { message } => write!(f, "an error ({message})"),
            Self::AgentExited => f.write_str("no response (the agent exited)"),
        }
    }
}
