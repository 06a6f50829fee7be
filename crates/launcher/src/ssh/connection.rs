//! Requests an SSH connection from the gateway.

use std::os::{fd::AsFd, unix::net::UnixStream};

use sealpoint_ipc::{
    RESPONSE_TIMEOUT, StateDirectory, connect, find_version_mismatch,
    messages::{ConnectionRequest, Hello},
};
use sealpoint_types::{Refusal, RefusalCode};

/// Returns a non-blocking socket on which the gateway serves SSH for `host`, in the session of the
/// enclosing `sp run`. `host` is an alias or `[USER@]HOST[:PORT]`.
pub async fn open_ssh_connection(
    state_directory: &StateDirectory,
    host: &str,
) -> Result<UnixStream, Refusal> {
    let request_future = async {
        let mut connection = connect(state_directory).await.ok()??;
        let (client_socket, gateway_socket) = UnixStream::pair().ok()?;
        client_socket.set_nonblocking(true).ok()?;
        connection
            .send_with_descriptor(
                &Hello::from(ConnectionRequest::Ssh { host: host.into() }),
                gateway_socket.as_fd(),
            )
            .await
            .ok()?;
        Some(match connection.receive::<Result<(), Refusal>>().await {
            Ok(response) => response.map(|()| client_socket),
            Err(_) => Err(find_version_mismatch(state_directory, &connection).await?.into()),
        })
    };
    tokio::time::timeout(RESPONSE_TIMEOUT, request_future)
        .await
        .map_err(|_| RefusalCode::Busy)?
        .ok_or(RefusalCode::NotRunning)?
}

/// Passes standard output to the gateway, which ends the remote command if it loses its reader.
pub(super) async fn pass_stdout(state_directory: &StateDirectory) -> Option<()> {
    let request_future = async {
        let mut connection = connect(state_directory).await.ok()??;
        let hello = Hello::from(ConnectionRequest::SshOutput);
        connection.send_with_descriptor(&hello, std::io::stdout().as_fd()).await.ok()?;
        connection.receive().await.ok()
    };
    tokio::time::timeout(RESPONSE_TIMEOUT, request_future).await.ok()?
}
