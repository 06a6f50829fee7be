//! State shared by all connections.

use std::{sync::Arc, time::Duration};

use sealpoint_audit::{LockCause, Log};
use sealpoint_ipc::StateDirectory;
use sealpoint_policy::PolicyEngine;
use sealpoint_types::{Refusal, RefusalCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{
    blocking::run_blocking, registry::ClientRegistry, ssh_clients::SshClients, vault_manager::VaultManager,
};

/// Limits the time that a peer may take to complete its handshake.
pub(crate) const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// Maximum wait for disk I/O during a lock or stop. Access is revoked before the wait.
pub(crate) const DISK_TIMEOUT: Duration = Duration::from_secs(1);
/// Limit on agent connections over all protocols. Operator connections are not counted.
pub(crate) const MAX_CONNECTIONS: usize = 8192;
pub(crate) const MAX_CALL_BYTES: usize = 128 << 20;

pub(crate) struct Gateway {
    pub(crate) state_directory: StateDirectory,
    pub(crate) socket_inode: u64,
    pub(crate) policy: PolicyEngine,
    pub(crate) log: Log,
    pub(crate) vault_manager: Arc<VaultManager>,
    pub(crate) registry: Arc<ClientRegistry>,
    pub(crate) connections: Arc<Semaphore>,
    /// Byte budget for in-flight MCP calls.
    pub(crate) call_bytes: Semaphore,
    /// Reference count: each subscribed operator holds a clone.
    pub(crate) subscribers: Arc<()>,
    pub(crate) ssh_clients: SshClients,
    pub(crate) shutdown: CancellationToken,
}

impl Gateway {
    /// Locks immediately, then waits up to `DISK_TIMEOUT` for the lock to be persisted.
    pub(crate) async fn lock(&self, cause: LockCause) {
        self.policy.lock(cause);
        let flush = tokio::time::timeout(DISK_TIMEOUT, self.with_vault_manager(VaultManager::flush_pending));
        if tokio::join!(flush, sealpoint_ssh::close_signalling_sockets()).0.is_err() {
            tracing::warn!("persisting the lock timed out");
        }
    }

    pub(crate) async fn with_vault_manager<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&VaultManager) -> T + Send + 'static,
    ) -> T {
        let vault_manager = self.vault_manager.clone();
        run_blocking(move || operation(&vault_manager)).await
    }

    /// Acquires one of the `MAX_CONNECTIONS` agent connection permits.
    pub(crate) fn acquire_connection_permit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.connections
            .clone()
            .try_acquire_owned()
            .inspect_err(|_| tracing::warn!("agent connection limit reached"))
            .map_err(|_| connection_limit_refusal())
    }
}

pub(crate) fn connection_limit_refusal() -> Refusal {
    Refusal::new(RefusalCode::Busy, format!("The agent connection limit ({MAX_CONNECTIONS}) is reached"))
}
