//! Detects and explains an IPC version mismatch between a client and the gateway.

use std::fmt;

use sealpoint_types::{Refusal, RefusalCode};

use crate::{
    connect::{RESPONSE_TIMEOUT, connect},
    connection::IpcConnection,
    error::{Error, Result},
    messages::{Hello, IPC_VERSION, StatusResponse, UnauthenticatedRequest},
    state_directory::StateDirectory,
};

/// The status of a gateway whose version is not [`IPC_VERSION`].
#[derive(Clone)]
pub struct VersionMismatch(StatusResponse);

impl VersionMismatch {
    pub fn from_response(response: StatusResponse) -> Option<Self> {
        (response.ipc_version != IPC_VERSION).then_some(Self(response))
    }

    fn is_gateway_older(&self) -> bool {
        self.0.ipc_version < IPC_VERSION
    }
}

impl fmt::Display for VersionMismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StatusResponse { status, ipc_version } = &self.0;
        let age = if self.is_gateway_older() { "older" } else { "newer" };
        write!(
            formatter,
            "gateway (pid {}, vault {}) is {age} than this `sp` (IPC version {ipc_version}, expected {IPC_VERSION})",
            status.pid,
            status.vault.as_str()
        )
    }
}

impl From<VersionMismatch> for Error {
    fn from(mismatch: VersionMismatch) -> Self {
        let remedy = if mismatch.is_gateway_older() {
            "Run `sp stop`, then `sp up`"
        } else {
            "Use the `sp` that started it, or upgrade this one"
        };
        Self::failed(format!("the {mismatch}. {remedy}. `sp lock` and `sp stop` work across versions"))
    }
}

impl From<VersionMismatch> for Refusal {
    fn from(mismatch: VersionMismatch) -> Self {
        let remedy = if mismatch.is_gateway_older() {
            "Ask the operator to run `sp stop` and `sp up`, then retry."
        } else {
            RESTART_CLIENT_REMEDY
        };
        Self {
            code: RefusalCode::NotRunning,
            message: format!("The Sealpoint {mismatch}. Nothing was sent. {remedy}"),
        }
    }
}

const RESTART_CLIENT_REMEDY: &str = "Ask the operator to restart this agent with the upgraded `sp`.";

/// The gateway's response to a version 0 client.
pub fn outdated_client_refusal() -> Refusal {
    let cause =
        format!("The Sealpoint gateway is newer than this `sp` (IPC version {IPC_VERSION}, expected 0)");
    Refusal {
        code: RefusalCode::NotRunning,
        message: format!("{cause}, and nothing was sent. {RESTART_CLIENT_REMEDY}"),
    }
}

/// Queries the version of the peer of `failed_connection`. Called only after a failure, so that successful
/// requests need no extra round trip.
pub async fn find_version_mismatch(
    state_directory: &StateDirectory,
    failed_connection: &IpcConnection,
) -> Option<VersionMismatch> {
    let query = async {
        // The version of a replacement gateway does not show whether its predecessor sent the request.
        let mut connection = connect(state_directory)
            .await
            .ok()?
            .filter(|connection| connection.has_same_peer(failed_connection))?;
        let hello = Hello::Unauthenticated(UnauthenticatedRequest::Status);
        VersionMismatch::from_response(connection.request::<Result<StatusResponse>>(&hello).await.ok()?.ok()?)
    };
    tokio::time::timeout(RESPONSE_TIMEOUT, query).await.ok()?
}
