//! Accepts connections and handles unauthenticated requests. Runs on the main thread, so that a lock
//! request does not queue behind agent tasks.

use std::{io, sync::Arc, time::Duration};

use sealpoint_audit::LockCause;
use sealpoint_ipc::{
    Error, IpcConnection, MAX_MESSAGE_BYTES, Result,
    messages::{ConnectionRequest, Hello, IPC_VERSION, Status, StatusResponse, UnauthenticatedRequest},
    outdated_client_refusal,
};
use sealpoint_platform::Process;
use tokio::net::{UnixListener, UnixStream};

use crate::{
    agents,
    diagnostics::report_io_error,
    gateway::{Gateway, HELLO_TIMEOUT},
    operator, ssh,
};

const MAX_HELLO_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SocketKind {
    Main,
    /// The socket that sandboxes can reach.
    Agent,
}

pub(crate) async fn accept_connections(gateway: Arc<Gateway>, listener: UnixListener, kind: SocketKind) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let gateway = gateway.clone();
                tokio::task::spawn_local(async move {
                    report_io_error("IPC connection", dispatch_connection(gateway, stream, kind).await)
                });
            }
            // Usually file descriptor exhaustion, which is transient.
            Err(error) => {
                report_io_error("accept", Err(error));
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
}

async fn dispatch_connection(gateway: Arc<Gateway>, stream: UnixStream, kind: SocketKind) -> io::Result<()> {
    let mut connection = IpcConnection::new(stream);
    let peer = Process::from_socket_peer(connection.socket())?;
    connection.max_message_bytes = MAX_HELLO_BYTES;
    let hello = tokio::time::timeout(HELLO_TIMEOUT, connection.receive()).await??;
    let request = match hello {
        Hello::Unauthenticated(request) => {
            return connection.send(&handle_unauthenticated(&gateway, request).await).await;
        }
        Hello::Versioned { version: IPC_VERSION, request } => request,
        Hello::Versioned { .. } => {
            tracing::warn!("disconnected a client of another IPC version");
            return Ok(());
        }
        Hello::UnversionedMcp(_) => return refuse_outdated_mcp_client(connection).await,
        Hello::UnversionedRun(_) => return refuse_outdated_launcher(connection).await,
        Hello::UnversionedSsh(_) => return refuse_outdated_client(connection).await,
    };
    let task = match request {
        ConnectionRequest::Operator => tokio::spawn(async move {
            // Before ABI 9, Landlock cannot keep a session from the main socket.
            if kind == SocketKind::Agent || gateway.registry.is_inside_sandbox(&peer).await {
                tracing::warn!("refused operator authentication from inside a sandbox");
                return Ok(());
            }
            operator::serve(&gateway, connection).await
        }),
        ConnectionRequest::Mcp { client_name } => {
            tokio::spawn(async move {
                if kind == SocketKind::Agent {
                    // After a gateway restart, the launcher may not have reconnected yet.
                    let _ = ssh::wait_for_enclosing_session(&gateway, &peer).await;
                }
                agents::serve_mcp(&gateway, connection, peer, client_name).await
            })
        }
        ConnectionRequest::Run { scope, authority } => {
            tokio::spawn(
                async move { agents::serve_run(&gateway, connection, peer, scope, &authority).await },
            )
        }
        ConnectionRequest::Ssh { host } => {
            tokio::spawn(async move { ssh::serve(&gateway, connection, peer, host).await })
        }
        ConnectionRequest::SshOutput => {
            tokio::spawn(async move { gateway.ssh_clients.receive_output(connection, peer).await })
        }
        ConnectionRequest::SshProbe { jump, origin } => {
            tokio::spawn(async move { ssh::serve_probe(&gateway, connection, peer, &jump, &origin).await })
        }
    };
    task.await?
}

async fn refuse_outdated_client(mut connection: IpcConnection) -> io::Result<()> {
    tracing::warn!("refused a client of IPC version 0");
    connection.send(&Err::<(), _>(outdated_client_refusal())).await
}

/// Sends no refusal code, because a version 0 `sp run` replaces the message of `not_running` with its own.
async fn refuse_outdated_launcher(mut connection: IpcConnection) -> io::Result<()> {
    tracing::warn!("refused a launcher of IPC version 0");
    connection.send(&Err::<(), _>(Error::failed(outdated_client_refusal().message))).await
}

/// Discards the call first, because the client reads a response only after it has written the call.
async fn refuse_outdated_mcp_client(mut connection: IpcConnection) -> io::Result<()> {
    connection.max_message_bytes = MAX_MESSAGE_BYTES;
    tokio::time::timeout(HELLO_TIMEOUT, connection.skip_message()).await??;
    refuse_outdated_client(connection).await
}

async fn handle_unauthenticated(
    gateway: &Gateway,
    request: UnauthenticatedRequest,
) -> Result<StatusResponse> {
    let policy = &gateway.policy;
    match request {
        UnauthenticatedRequest::Status => {}
        UnauthenticatedRequest::Lock => gateway.lock(LockCause::Command).await,
        UnauthenticatedRequest::Stop => {
            gateway.shutdown.cancel();
            policy.lock(LockCause::Stop);
            sealpoint_ssh::close_signalling_sockets().await;
        }
        UnauthenticatedRequest::Deny(request_id) => policy.deny_request(request_id).map_err(Error::failed)?,
        UnauthenticatedRequest::Revoke(session_id) => {
            policy.revoke_session(session_id).map_err(Error::failed)?
        }
    }
    let status =
        Status { pid: std::process::id(), vault: policy.vault_state(), screen: policy.screen_state() };
    Ok(StatusResponse { status, ipc_version: IPC_VERSION })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[tokio::test]
    async fn version_0_mcp_client_receives_a_remedy_after_a_large_call() {
        let (client, server) = UnixStream::pair().unwrap();
        let (mut client, mut server) = (IpcConnection::new(client), IpcConnection::new(server));
        client.send(&json!({"Mcp": {"claim": null}})).await.unwrap();
        assert!(matches!(server.receive().await.unwrap(), Hello::UnversionedMcp(_)));
        let call = json!({"Credential": {"host": "api.test", "purpose": "x".repeat(1 << 20)}});
        let (response, result) =
            tokio::join!(client.request::<Value>(&call), refuse_outdated_mcp_client(server));
        result.unwrap();
        let refusal = &response.unwrap()["Err"];
        assert_eq!(refusal["code"], "not_running");
        assert!(refusal["message"].as_str().unwrap().contains("restart this agent"));
    }

    #[tokio::test]
    async fn version_0_launcher_receives_a_remedy_without_a_code() {
        let (client, server) = UnixStream::pair().unwrap();
        refuse_outdated_launcher(IpcConnection::new(server)).await.unwrap();
        let response: Value = IpcConnection::new(client).receive().await.unwrap();
        assert!(response["Err"]["code"].is_null());
        assert!(response["Err"]["message"].as_str().unwrap().contains("restart this agent"));
    }

    #[test]
    fn version_0_run_and_ssh_requests_are_recognized() {
        let parse_hello = |value| serde_json::from_value::<Hello>(value).unwrap();
        assert!(matches!(
            parse_hello(json!({"Run": {"scope": null, "authority": "00"}})),
            Hello::UnversionedRun(_)
        ));
        assert!(matches!(parse_hello(json!({"Ssh": {"host": "web"}})), Hello::UnversionedSsh(_)));
        assert!(matches!(parse_hello(json!({"SshProbe": {"jump": "web"}})), Hello::UnversionedSsh(_)));
    }

    #[test]
    fn status_response_keeps_the_version_0_fields() {
        let status = Status {
            pid: 7,
            vault: sealpoint_policy::VaultState::Locked,
            screen: sealpoint_types::ScreenState::Unwatched,
        };
        assert_eq!(
            serde_json::to_value(StatusResponse { status, ipc_version: 1 }).unwrap(),
            json!({"pid": 7, "vault": "Locked", "screen": "unwatched", "ipc_version": 1})
        );
    }
}
