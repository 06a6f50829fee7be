//! Status, lock, stop, deny and revoke. None of them widens access, so none needs authentication.

use std::io;

use sealpoint_ipc::{
    Error, RESPONSE_TIMEOUT, Result, StateDirectory, VersionMismatch, connect, list_gateway_processes,
    messages::{Hello, IPC_VERSION, Status, StatusResponse, UnauthenticatedRequest},
    timeout_error,
};
use sealpoint_platform::Process;
use sealpoint_types::Id;
use tokio::time::timeout;

/// Returns `None` if no gateway is running, and an error with the remedy if its IPC version differs.
pub async fn get_status(state_directory: &StateDirectory) -> Result<Option<Status>> {
    let Some((response, _)) = send_request(state_directory, UnauthenticatedRequest::Status).await? else {
        return Ok(None);
    };
    let status = response.status;
    VersionMismatch::from_response(response).map_or(Ok(Some(status)), |mismatch| Err(mismatch.into()))
}

/// On success, no gateway of `state_directory` is unlocked. Returns `None` if none remains running.
pub async fn lock(state_directory: &StateDirectory) -> Result<Option<Status>> {
    let response = send_request(state_directory, UnauthenticatedRequest::Lock).await.ok().flatten();
    kill_gateways(state_directory, response.as_ref().map(|(_, process)| process)).await?;
    Ok(response.map(|(response, _)| response.status))
}

/// Returns whether a gateway was running. On success, it has exited.
pub async fn stop(state_directory: &StateDirectory) -> Result<bool> {
    // List first: an exiting process loses its arguments before it closes its sockets.
    let gateways = list_gateway_processes(state_directory);
    let response = send_request(state_directory, UnauthenticatedRequest::Stop).await.ok().flatten();
    // Wait for the closing record only if the peer is a gateway process of this state directory.
    if let Some((_, process)) =
        response.as_ref().filter(|(_, process)| gateways.iter().any(|gateway| gateway.id() == process.id()))
    {
        let _ = timeout(RESPONSE_TIMEOUT, process.wait_for_exit()).await;
    }
    Ok(kill_gateways(state_directory, None).await? || response.is_some())
}

pub async fn deny(state_directory: &StateDirectory, request_id: Id) -> Result<()> {
    send_request(state_directory, UnauthenticatedRequest::Deny(request_id))
        .await?
        .map(drop)
        .ok_or_else(Error::not_running)
}

pub async fn revoke(state_directory: &StateDirectory, session_id: Id) -> Result<()> {
    send_request(state_directory, UnauthenticatedRequest::Revoke(session_id))
        .await?
        .map(drop)
        .ok_or_else(Error::not_running)
}

async fn send_request(
    state_directory: &StateDirectory,
    request: UnauthenticatedRequest,
) -> Result<Option<(StatusResponse, Process)>> {
    let request_future = async {
        let Some(mut connection) = connect(state_directory).await? else { return Ok(None) };
        let Ok(process) = Process::from_socket_peer(connection.socket()) else { return Ok(None) };
        match connection.request::<Result<StatusResponse>>(&Hello::Unauthenticated(request)).await {
            Ok(status) => Ok(Some((status?, process))),
            // The gateway was already shutting down.
            Err(error) if error.kind() != io::ErrorKind::InvalidData => {
                Ok(matches!(request, UnauthenticatedRequest::Stop)
                    .then_some(process)
                    .map(|process| (build_stopped_status(&process), process)))
            }
            Err(error) => Err(error.into()),
        }
    };
    timeout(RESPONSE_TIMEOUT, request_future).await.map_err(|_| timeout_error())?
}

fn build_stopped_status(process: &Process) -> StatusResponse {
    let status = Status {
        pid: process.pid(),
        vault: sealpoint_policy::VaultState::Locked,
        screen: sealpoint_types::ScreenState::Unwatched,
    };
    StatusResponse { status, ipc_version: IPC_VERSION }
}

/// Kills every gateway process except `excluded`, which resets its connections. Needed because an agent can
/// suspend the gateway or replace its socket.
async fn kill_gateways(state_directory: &StateDirectory, excluded: Option<&Process>) -> Result<bool> {
    let mut processes = list_gateway_processes(state_directory);
    processes.retain(|process| excluded.is_none_or(|excluded| excluded.id() != process.id()));
    for process in &processes {
        if process.kill().is_err() && process.is_alive()
            || timeout(RESPONSE_TIMEOUT, process.wait_for_exit()).await.is_err()
        {
            return Err(Error::failed(format!(
                "the gateway (pid {}) is unresponsive and could not be killed",
                process.pid()
            )));
        }
    }
    Ok(!processes.is_empty())
}
