//! The backend of `sp mcp`. Each in-flight call has its own connection, so disconnecting cancels it.

use std::{io, os::unix::process::parent_id};

use futures_util::FutureExt;
use parking_lot::Mutex;
use sealpoint_ipc::{
    IpcConnection, RESPONSE_TIMEOUT, StateDirectory, connect, find_version_mismatch,
    messages::{ConnectionRequest, Hello},
};
use sealpoint_mcp::{Backend, ToolCall, ToolResponse};
use sealpoint_types::{Refusal, RefusalCode};

const MAX_IDLE_CONNECTIONS: usize = 8;

/// Reconnects after a gateway restart, but never starts a gateway.
pub struct McpBackend {
    state_directory: StateDirectory,
    parent_pid: u32,
    idle_connections: Mutex<Vec<IpcConnection>>,
}

impl McpBackend {
    pub fn new(state_directory: StateDirectory) -> Self {
        Self { state_directory, parent_pid: parent_id(), idle_connections: Mutex::default() }
    }

    async fn send_call(
        &self,
        call: &ToolCall,
        client_name: Option<String>,
    ) -> Result<IpcConnection, Refusal> {
        let is_too_large = |error: &io::Error| error.kind() == io::ErrorKind::InvalidInput;
        // A write to a closed connection delivers nothing, so a retry cannot duplicate the call.
        while let Some(mut connection) = self.take_idle_connection() {
            match connection.send(call).await {
                Ok(()) => return Ok(connection),
                Err(error) if is_too_large(&error) => return Err(RefusalCode::TooLarge.into()),
                Err(_) => {}
            }
        }
        let connected = tokio::time::timeout(RESPONSE_TIMEOUT, connect(&self.state_directory))
            .await
            .map_err(|_| RefusalCode::Busy)?;
        let mut connection = connected.ok().flatten().ok_or(RefusalCode::NotRunning)?;
        let client_name = client_name.map(|client_name| client_name.chars().take(1000).collect());
        let hello = Hello::from(ConnectionRequest::Mcp { client_name });
        match async {
            connection.send(&hello).await?;
            connection.send(call).await
        }
        .await
        {
            Ok(()) => Ok(connection),
            Err(error) if is_too_large(&error) => Err(RefusalCode::TooLarge.into()),
            Err(_) => Err(self.explain_disconnect(&connection, RefusalCode::NotRunning.into()).await),
        }
    }

    async fn explain_disconnect(&self, connection: &IpcConnection, fallback: Refusal) -> Refusal {
        find_version_mismatch(&self.state_directory, connection).await.map_or(fallback, Refusal::from)
    }

    fn take_idle_connection(&self) -> Option<IpcConnection> {
        let mut idle_connections = self.idle_connections.lock();
        idle_connections.retain_mut(|connection| connection.wait_for_interruption().now_or_never().is_none());
        idle_connections.pop()
    }
}

impl Backend for McpBackend {
    async fn call(&self, call: ToolCall, client_name: Option<String>) -> Result<ToolResponse, Refusal> {
        if parent_id() != self.parent_pid {
            return Err(Refusal::new(
                RefusalCode::Revoked,
                "The program that started `sp mcp` has exited, and its session with it",
            ));
        }
        let mut connection = self.send_call(&call, client_name).await?;
        let Ok(response) = connection.receive::<Result<ToolResponse, Refusal>>().await else {
            let fallback = match call.has_side_effects() {
                true => Refusal::new(RefusalCode::Interrupted, "The gateway ended during the call"),
                false => RefusalCode::NotRunning.into(),
            };
            return Err(self.explain_disconnect(&connection, fallback).await);
        };
        let mut idle_connections = self.idle_connections.lock();
        if idle_connections.len() < MAX_IDLE_CONNECTIONS
            && !response.as_ref().is_err_and(|refusal| refusal.code == RefusalCode::Busy)
        {
            idle_connections.push(connection);
        }
        response
    }
}
