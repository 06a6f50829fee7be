//! The stored record format. No event contains a secret or a body.
//!
//! The serialized names are frozen: only variants and optional fields may be added.

use jiff::Timestamp;
use sealpoint_crypto::{Digest, sha256};
use serde::{Deserialize, Serialize};

use sealpoint_types::{Channel, Confinement, Id, RefusalCode, ScreenState, string_enum};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The 1-based sequence number. It is derived from the frames, not stored.
    #[serde(default)]
    pub seq: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started {
        pid: u32,
        version: String,
    },
    Stopped,
    /// The previous writer left no closing frame.
    Recovered {
        torn_bytes: usize,
    },
    Unlocked {
        until: Timestamp,
        away: bool,
    },
    Locked {
        cause: LockCause,
    },
    Quarantined {
        reason: String,
    },
    #[serde(rename = "accepted")]
    QuarantineAccepted {
        reason: String,
    },
    Screen {
        state: ScreenState,
    },
    Sleep,
    Wake,
    Changed {
        #[serde(rename = "what")]
        description: String,
    },
    /// The changes just before this record were not saved.
    ChangeFailed {
        #[serde(rename = "why")]
        reason: String,
    },
    Pruned {
        first_kept: u64,
    },
    WrongPin,
    SessionOpened {
        session: Id,
        agent: Box<AgentIdentity>,
    },
    SessionApproved {
        session: Id,
    },
    SessionEnded {
        session: Id,
        reason: EndReason,
    },
    #[serde(rename = "card_shown")]
    ApprovalRequested {
        #[serde(rename = "card")]
        request: Id,
        kind: ApprovalKind,
        call: Call,
    },
    #[serde(rename = "card_closed")]
    ApprovalClosed {
        #[serde(rename = "card")]
        request: Id,
        verdict: Verdict,
    },
    Refused {
        call: Call,
        code: RefusalCode,
    },
    /// A call to a public binding that was sent without a key, because authorization failed with `code`.
    Anonymous {
        call: Call,
        code: RefusalCode,
        status: Option<u32>,
        #[serde(default, skip_serializing_if = "is_zero")]
        redacted: u64,
    },
    /// Synced before anything is sent.
    Intent {
        call: Call,
    },
    Outcome {
        intent: u64,
        result: CallResult,
    },
    /// The count of refusals that exceeded the rate limit and were not recorded individually.
    #[serde(rename = "flood")]
    RefusalsSuppressed {
        refusals: u64,
    },
    /// The count of records dropped because the backlog was full.
    Lost {
        records: u64,
    },
    /// The raw fields of a record that this version cannot parse, such as an event that a later version added.
    #[serde(untagged, skip_deserializing)]
    Unknown(RawFields),
}

pub type RawFields = serde_json::Map<String, serde_json::Value>;

impl Record {
    /// Parses one stored line. Returns `None` only if it is not a JSON object with a `time`.
    pub(crate) fn parse(line: &[u8], seq: u64) -> Option<Self> {
        if let Ok(record) = serde_json::from_slice::<Self>(line) {
            return Some(Self { seq, ..record });
        }
        let mut fields: RawFields = serde_json::from_slice(line).ok()?;
        let time = serde_json::from_value(fields.shift_remove("time")?).ok()?;
        Some(Self { seq, time, event: Event::Unknown(fields) })
    }
}

/// One attempt to use a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub session: Id,
    pub channel: Channel,
    pub key: Option<String>,
    /// `HOST:PORT/PATH` without the query, or `USER@HOST:PORT`.
    pub target: String,
    /// The HTTP method, or the SSH command.
    pub action: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallResult {
    /// `None` if the action completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<RefusalCode>,
    /// The HTTP status, or the command's exit status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u32>,
    /// The signal that ended the command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    pub sent: u64,
    pub received: u64,
    /// The number of secrets that were redacted from the response, or that caused it to be withheld.
    #[serde(skip_serializing_if = "is_zero")]
    pub redacted: u64,
    /// The number of credentials in the response that the gateway kept.
    #[serde(skip_serializing_if = "is_zero")]
    pub issued: u64,
}

/// The requesting process. Every field except `claim` comes from the kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentIdentity {
    pub signer: String,
    /// Whether a code signature or a package authenticates the running code.
    pub signed: bool,
    pub executable: Option<String>,
    pub pid: u32,
    pub sha256: Option<String>,
    pub script: Option<String>,
    pub script_sha256: Option<String>,
    /// The ancestor processes, parent first.
    pub chain: Vec<String>,
    pub directory: Option<String>,
    pub approved_before: bool,
    /// `sp mcp` or `sp run`.
    pub via: String,
    /// Absent from the records of versions that had no sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Confinement>,
    /// The client's self-reported name. Unverified.
    pub claim: Option<String>,
}

impl AgentIdentity {
    /// A digest of the executable's hash and, if there is a script, of the script's hash.
    pub fn fingerprint(&self) -> Option<Digest> {
        if self.script.is_some() && self.script_sha256.is_none() {
            return None;
        }
        let script = self.script_sha256.as_deref().unwrap_or("");
        Some(sha256(&[self.sha256.as_ref()?.as_bytes(), script.as_bytes()]))
    }
}

string_enum! {
    pub enum Outcome {
        Done,
        Refused,
        /// Sent without a key.
        Anonymous,
        /// Authorized, but the target was not reached.
        Failed,
        /// Still running, or interrupted after sending began.
        Unknown,
    }

    pub enum LockCause { Command, Timer, Screen, Sleep, WrongPin, Stop }

    pub enum EndReason {
        Exited,
        Exec,
        Locked,
        Denied,
        Revoked,
        /// The gateway exited without recording the session's end.
        Restart,
    }

    pub enum ApprovalKind { Session, Call, Credential }

    pub enum Verdict {
        Approved,
        Denied,
        #[serde(rename = "void")]
        #[strum(serialize = "void")]
        Cancelled,
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Outcome {
    pub fn from_code(code: Option<RefusalCode>) -> Self {
        match code {
            None => Self::Done,
            Some(RefusalCode::Interrupted | RefusalCode::Unredactable) => Self::Unknown,
            Some(RefusalCode::UpstreamFailed) => Self::Failed,
            Some(_) => Self::Refused,
        }
    }
}
