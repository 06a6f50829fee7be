//! Connects to the gateway's socket.

use std::{io, path::Path, sync::LazyLock, time::Duration};

use sealpoint_platform::{FULL_BACKLOG_REFUSES_CONNECTIONS, Process};
use tokio::net::UnixStream;

use crate::{
    connection::IpcConnection,
    error::{Error, Result},
    gateway_process::list_gateway_processes,
    state_directory::StateDirectory,
};

/// A gateway that exceeds this timeout is considered hung or suspended.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns `None` if the socket is absent or stale. Inside a sandbox, only the agent socket is reachable.
pub async fn connect(state_directory: &StateDirectory) -> Result<Option<IpcConnection>> {
    connect_with_retry(state_directory, FULL_BACKLOG_REFUSES_CONNECTIONS).await
}

/// Retries while the listen backlog is full. If `full_backlog_refuses`, only a live gateway process tells a full
/// backlog from a stale socket.
async fn connect_with_retry(
    state_directory: &StateDirectory,
    full_backlog_refuses: bool,
) -> Result<Option<IpcConnection>> {
    let gateways = LazyLock::new(|| list_gateway_processes(state_directory));
    let is_backlog_full = |error: &io::Error| match error.kind() {
        io::ErrorKind::WouldBlock => true,
        io::ErrorKind::ConnectionRefused => full_backlog_refuses && gateways.iter().any(Process::is_alive),
        _ => false,
    };
    let error = match connect_socket(&state_directory.socket_path(), is_backlog_full).await {
        Ok(connection) => return Ok(Some(connection)),
        Err(error) => error,
    };
    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) {
        match connect_socket(&state_directory.agent_socket_path(), is_backlog_full).await {
            Ok(connection) => return Ok(Some(connection)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
            Err(_) => {}
        }
    }
    if error.kind() == io::ErrorKind::PermissionDenied {
        Err(state_directory.map_io_error(&error))
    } else {
        Ok(None)
    }
}

async fn connect_socket(
    path: &Path,
    is_backlog_full: impl Fn(&io::Error) -> bool,
) -> io::Result<IpcConnection> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if is_backlog_full(&error) => tokio::time::sleep(Duration::from_millis(1)).await,
            result => return result.map(IpcConnection::new),
        }
    }
}

pub fn timeout_error() -> Error {
    Error::failed(format!(
        "the gateway did not respond within {} s. Run `sp stop` to terminate it",
        RESPONSE_TIMEOUT.as_secs()
    ))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        io::Read,
        os::unix::net::UnixListener,
        process::{Command, Stdio},
    };

    use super::*;

    #[tokio::test]
    async fn refused_connection_is_retried_only_while_gateway_process_exists() {
        let directory = tempfile::tempdir().unwrap();
        let state_directory = StateDirectory::from_path(directory.path()).unwrap();
        let socket_path = state_directory.socket_path();
        drop(UnixListener::bind(&socket_path).unwrap());
        assert!(connect_with_retry(&state_directory, true).await.unwrap().is_none());

        fs::write(directory.path().join("gateway"), "echo; read line").unwrap();
        let mut gateway = Command::new("sh")
            .arg("gateway")
            .arg(state_directory.path())
            .current_dir(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        gateway.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        // `join!` polls in order, so the first attempt is refused.
        let (connection, _listener) = tokio::join!(biased; connect_with_retry(&state_directory, true), async {
            fs::remove_file(&socket_path).unwrap();
            UnixListener::bind(&socket_path).unwrap()
        });
        gateway.wait().unwrap();
        assert!(connection.unwrap().is_some());
    }
}
