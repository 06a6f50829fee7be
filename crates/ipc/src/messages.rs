//! IPC messages. Each connection starts with a [`Hello`].

use std::sync::Arc;

use sealpoint_crypto::{Digest, Hex, PublicKey, Secret, SymmetricKey};
use sealpoint_http::proxy::{CaKey, ConnectionPreface};
use sealpoint_policy::{KeyScope, RoutingTable, Snapshot, UnlockOptions, VaultState};
use sealpoint_types::ScreenState;
use sealpoint_types::{Confinement, Id, Origin, Refusal};
use sealpoint_vault::{Change, SshHost};
use serde::{Deserialize, Serialize, de::IgnoredAny};

/// Increment on any change to the JSON form of a message, including the types that it embeds.
/// Version 0 stands for the unversioned messages of release 0.1.0.
pub const IPC_VERSION: u32 = 1;

/// The hidden subcommand that runs the gateway. Its only argument is the state directory.
pub const GATEWAY_COMMAND: &str = "gateway";

/// The JSON form of this enum is frozen, except for the contents of `request`.
#[derive(Serialize, Deserialize)]
pub enum Hello {
    /// Accepted from any version. Response: `Result<StatusResponse>`, sent after the request has taken effect.
    #[serde(rename = "Narrow")]
    Unauthenticated(UnauthenticatedRequest),
    /// A gateway of another version disconnects without acting on `request`.
    /// The client then finds the cause with [`crate::find_version_mismatch`].
    Versioned { version: u32, request: ConnectionRequest },
    /// This and the following variants are version 0 requests, parsed only to refuse them with a remedy.
    #[serde(rename = "Mcp", skip_serializing)]
    UnversionedMcp(IgnoredAny),
    #[serde(rename = "Run", skip_serializing)]
    UnversionedRun(IgnoredAny),
    #[serde(rename = "Ssh", alias = "SshProbe", skip_serializing)]
    UnversionedSsh(IgnoredAny),
}

impl From<ConnectionRequest> for Hello {
    fn from(request: ConnectionRequest) -> Self {
        Self::Versioned { version: IPC_VERSION, request }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ConnectionRequest {
    /// Response: [`ServerChallenge`].
    Operator,
    /// Followed by sequential `Call`s. Disconnecting cancels the current call.
    Mcp { client_name: Option<String> },
    /// Response: `Result<AttachResponse>`, then [`GatewayMessage`]s. The client sends a
    /// [`SessionCommand`], then [`LauncherMessage`]s.
    Run { scope: KeyScope, authority: CaKey },
    /// Carries a socket on which the gateway serves SSH. Response: `Result<(), Refusal>`.
    Ssh { host: String },
    /// Carries the standard output of the sender's parent, an `ssh` with an open [`Self::Ssh`] connection. Response: `()`.
    SshOutput,
    /// Response: `Result<HostKey, Refusal>`, after approval. Disconnecting cancels the probe.
    SshProbe { jump: String, origin: Origin },
}

/// Requests that cannot widen access and so need no authentication. The JSON form is frozen.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum UnauthenticatedRequest {
    Status,
    Lock,
    Stop,
    Deny(Id),
    Revoke(Id),
}

/// The JSON form is frozen, so that every version can lock and stop every other.
#[derive(Clone, Serialize, Deserialize)]
pub struct StatusResponse {
    #[serde(flatten)]
    pub status: Status,
    /// A version 0 gateway omits this field, and a version 0 client ignores it.
    #[serde(default)]
    pub ipc_version: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub vault: VaultState,
    pub screen: ScreenState,
}

#[derive(Serialize, Deserialize)]
pub struct AttachResponse {
    pub vault: VaultState,
    /// Whether an operator is subscribed to approval requests.
    pub has_subscribers: bool,
    pub routing_table: Arc<RoutingTable>,
}

/// The command that a launcher has started.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SessionCommand {
    pub pid: u32,
    /// The gateway shows it only if the kernel confirms it.
    pub confinement: Confinement,
}

#[derive(Serialize, Deserialize)]
pub enum LauncherMessage {
    Http(ConnectionTransfer),
    /// Carries a captured TCP connection to `host`, which the client named by its alias if `is_alias`.
    Ssh {
        host: Box<SshHost>,
        is_alias: bool,
        host_key_seed: Hex<32>,
    },
    /// A destination that the launcher refused. Acknowledged when it is recorded.
    EgressDenied {
        target: String,
        refusal: Refusal,
    },
    /// The command has exited. Acknowledged when its connections have ended, or after a timeout.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum GatewayMessage {
    RoutingTable(Arc<RoutingTable>),
    CertificateRejected(Origin),
    /// Acknowledges the oldest unacknowledged [`LauncherMessage`] that requires it.
    Acknowledgment,
}

/// A client connection to a bound host. The message carries its file descriptor.
#[derive(Serialize, Deserialize)]
pub struct ConnectionTransfer {
    pub preface: ConnectionPreface,
    pub is_session_descendant: bool,
}

/// Authenticates the gateway. The operator responds with an HPKE capsule and an encrypted
/// [`OperatorCredentials`].
#[derive(Serialize, Deserialize)]
pub struct ServerChallenge {
    pub key: PublicKey,
    pub key_mac: Digest,
    pub challenge: Hex<32>,
}

/// MAC of the gateway's public key under the data key. It shows that the gateway has held the data key.
pub fn compute_key_mac(data_key: &SymmetricKey, key: &PublicKey) -> Digest {
    data_key.compute_mac("sealpoint v1 gateway", &key.0.0)
}

/// Authenticates the operator. Followed by [`OperatorRequest`]s.
#[derive(Serialize, Deserialize)]
pub struct OperatorCredentials {
    pub data_key: SymmetricKey,
    /// Whether the authentication also permits one privileged request.
    pub is_privileged: bool,
}

#[derive(Serialize, Deserialize)]
pub enum OperatorRequest {
    /// Response: [`StateUpdate`]. The response to every other variant is a `Result<()>`.
    GetState {
        wait_for_change: bool,
    },
    Unlock(UnlockOptions),
    Apply(VaultOperation),
    Approve(Id),
    ApproveWithPin(Id, Secret),
}

/// A change to the vault or the audit log. It can be applied without a running gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VaultOperation {
    Change(Vec<Change>),
    /// Leave quarantine.
    AcceptQuarantine,
    /// Delete the audit segments below this index.
    PruneLog(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateUpdate {
    pub snapshot: Snapshot,
    /// Number of audit records on disk.
    pub record_count: u64,
}

/// Read by a new gateway from standard input. Response: `Result<()>`.
#[derive(Serialize, Deserialize)]
pub struct StartupRequest {
    pub data_key: SymmetricKey,
    pub options: UnlockOptions,
    pub mode: StartupMode,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StartupMode {
    Background,
    Foreground,
    /// [`SimulatedEvent`]s replace desktop events, and the gateway exits when its parent disconnects.
    Simulated,
}

/// Accepted only from the authenticated process that started the gateway. Acknowledged after handling.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SimulatedEvent {
    ScreenLocked,
    ScreenUnlocked,
    Sleep,
    Wake,
}
