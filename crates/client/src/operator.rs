//! Authenticated operations. The vault is opened in this process, so the passphrase never leaves it.

use std::{fs::File, time::Duration};

use sealpoint_audit::{Event, LogReader};
use sealpoint_crypto::Secret;
use sealpoint_ipc::{
    Error, IpcConnection, RESPONSE_TIMEOUT, Result, StateDirectory, connect, find_version_mismatch,
    messages::{
        ConnectionRequest, Hello, OperatorCredentials, OperatorRequest, ServerChallenge, StartupMode,
        StartupRequest, StateUpdate, VaultOperation, compute_key_mac,
    },
};
use sealpoint_platform::Process;
use sealpoint_policy::UnlockOptions;
use sealpoint_storage::{StorageWriter, verify_log_tail};
use sealpoint_types::{Id, RefusalCode};
use sealpoint_vault::{SealedVault, Slot, Vault};
use tokio::time::{Instant, timeout};

use crate::{
    control,
    spawn::{Simulator, exec_gateway, spawn_gateway},
};

/// Holds an opened vault. A long-running view drops it after each operation.
pub struct OperatorClient {
    state_directory: StateDirectory,
    vault: Vault,
}

/// A connection that can only read state and approve with the PIN.
pub struct StateSubscriber(IpcConnection);

enum ConnectOutcome {
    Gateway(IpcConnection),
    NotRunning,
    /// The peer did not authenticate as a gateway of this vault.
    UnverifiedServer,
}

/// The holder of write access to the vault.
enum WriteAccess {
    Gateway(IpcConnection),
    Local(File),
}

impl OperatorClient {
    /// Creates the vault and its log, and returns the recovery key too.
    pub async fn create(state_directory: &StateDirectory, passphrase: &Secret) -> Result<(Self, Secret)> {
        Self::check_uninitialized(state_directory)?;
        sealpoint_vault::check_passphrase_strength(passphrase)?;
        state_directory.create()?;
        let lock_file = state_directory
            .try_lock()?
            .ok_or_else(|| Error::failed("a gateway is using this SP_HOME. Run `sp stop` first"))?;
        let (vault, recovery_key) = Vault::create(&state_directory.vault_path(), passphrase)?;
        let client = Self::new(state_directory, vault);
        let created = Event::Changed { description: "created the vault".into() };
        // Return the recovery key even if the log cannot be created; the first unlock retries.
        let _ =
            client.write_locally(lock_file, move |storage, vault| storage.commit(vault, &[created])).await;
        Ok((client, recovery_key))
    }

    /// Fails if `state_directory` contains a vault or an audit log.
    pub fn check_uninitialized(state_directory: &StateDirectory) -> Result<()> {
        if state_directory.vault_path().symlink_metadata().is_ok() {
            return Err(sealpoint_vault::Error::AlreadyExists(state_directory.vault_path()).into());
        }
        if state_directory.audit_path().read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            let directory = state_directory.audit_path();
            return Err(Error::failed(format!(
                "{} is the log of an earlier vault. Restore that vault, or move the directory elsewhere",
                directory.display()
            )));
        }
        Ok(())
    }

    /// Opens the vault with a passphrase or recovery key. Blocks during key derivation.
    pub fn open(state_directory: &StateDirectory, secret: &Secret) -> Result<Self> {
        Ok(Self::new(state_directory, SealedVault::read(&state_directory.vault_path())?.open(secret)?))
    }

    pub fn new(state_directory: &StateDirectory, vault: Vault) -> Self {
        Self { state_directory: state_directory.clone(), vault }
    }

    /// The vault as of the time it was opened.
    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    /// Reads the vault file again, to see the changes that were saved since it was opened.
    pub fn reload(&self) -> Result<Self> {
        let sealed_vault = SealedVault::read(&self.state_directory.vault_path())?;
        // A vault that still has every slot has the same data key.
        let has_slot = |slot: &Slot| sealed_vault.slots().any(|stored| stored.id == slot.id);
        match sealed_vault.open_with_data_key(self.vault.data_key().clone()) {
            Err(_) if !self.vault.slots().iter().all(has_slot) => Err(Error::failed(
                "an unlock method was removed after you authenticated, so nothing was changed. Try again",
            )),
            vault => Ok(Self::new(&self.state_directory, vault?)),
        }
    }

    pub fn create_log_reader(&self) -> LogReader {
        LogReader::new(self.state_directory.audit_path(), self.vault.root(), self.vault.contents.log_keys())
    }

    /// Why the vault is quarantined, or would be at the next unlock.
    pub fn find_quarantine_reason(&self) -> Result<Option<String>> {
        match &self.vault.contents.quarantine {
            Some(reason) => Ok(Some(reason.clone())),
            None => Ok(verify_log_tail(&self.state_directory, &self.vault)?
                .mismatch
                .map(|error| error.to_string())),
        }
    }

    /// Unlocks the vault, starting a background gateway if none is running.
    pub async fn unlock(&self, options: UnlockOptions) -> Result<()> {
        loop {
            match self.acquire_write_access().await? {
                WriteAccess::Gateway(mut connection) => {
                    return connection.request(&OperatorRequest::Unlock(options)).await?;
                }
                WriteAccess::Local(lock_file) => drop(lock_file),
            }
            match spawn_gateway(
                &self.state_directory,
                &self.build_startup_request(&options, StartupMode::Background),
            )
            .await
            {
                // Another command started a gateway concurrently.
                Err(error) if error.code == Some(RefusalCode::Busy) => {}
                started => return started.map(drop),
            }
        }
    }

    /// Replaces this process with the gateway. Returns only on failure.
    pub async fn serve(&self, options: UnlockOptions) -> Error {
        match self.acquire_write_access().await {
            Ok(WriteAccess::Gateway(_)) => {
                Error::failed("a gateway is already running on this SP_HOME. Use it, or run `sp stop` first")
            }
            Ok(WriteAccess::Local(lock_file)) => {
                drop(lock_file);
                exec_gateway(
                    &self.state_directory,
                    &self.build_startup_request(&options, StartupMode::Foreground),
                )
            }
            Err(error) => error,
        }
    }

    /// Starts and unlocks a gateway whose screen and sleep are simulated.
    pub async fn start_simulated(&self, options: UnlockOptions) -> Result<Simulator> {
        spawn_gateway(&self.state_directory, &self.build_startup_request(&options, StartupMode::Simulated))
            .await
            .map(Simulator)
    }

    /// Applies `operation` through the gateway, or directly to the files if none is running.
    pub async fn apply_operation(&self, operation: VaultOperation) -> Result<()> {
        if matches!(operation, VaultOperation::PruneLog(_)) {
            sealpoint_storage::release_reserve(&self.state_directory);
        }
        match self.acquire_write_access().await? {
            WriteAccess::Gateway(mut connection) => {
                connection.request(&OperatorRequest::Apply(operation)).await?
            }
            WriteAccess::Local(lock_file) => {
                self.write_locally(lock_file, |storage, vault| storage.apply_operation(vault, operation))
                    .await
            }
        }
    }

    pub async fn approve(&self, request_id: Id) -> Result<()> {
        self.connect_verified(true)
            .await?
            .ok_or_else(Error::not_running)?
            .request(&OperatorRequest::Approve(request_id))
            .await?
    }

    /// `None` if no gateway is running.
    pub async fn subscribe(&self) -> Result<Option<StateSubscriber>> {
        Ok(self.connect_verified(false).await?.map(StateSubscriber))
    }

    async fn connect_verified(&self, is_privileged: bool) -> Result<Option<IpcConnection>> {
        match self.try_connect(is_privileged).await? {
            ConnectOutcome::Gateway(connection) => Ok(Some(connection)),
            ConnectOutcome::NotRunning => Ok(None),
            ConnectOutcome::UnverifiedServer => Err(Error::failed(
                "the process at the gateway's socket was not started by an unlock of this vault, and received \
                 no secret. `sp unlock` replaces it",
            )),
        }
    }

    async fn acquire_write_access(&self) -> Result<WriteAccess> {
        let deadline = Instant::now() + RESPONSE_TIMEOUT;
        loop {
            match self.try_connect(true).await? {
                ConnectOutcome::Gateway(connection) => return Ok(WriteAccess::Gateway(connection)),
                ConnectOutcome::NotRunning => match self.state_directory.try_lock()? {
                    Some(lock_file) => return Ok(WriteAccess::Local(lock_file)),
                    // A gateway is starting or stopping, or another command is writing.
                    None if Instant::now() < deadline => {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                        continue;
                    }
                    None => {}
                },
                ConnectOutcome::UnverifiedServer => {}
            }
            control::stop(&self.state_directory).await?;
            self.state_directory.unlink_socket_and_lock();
            return self
                .state_directory
                .try_lock()?
                .map(WriteAccess::Local)
                .ok_or_else(|| Error::failed("another process keeps locking SP_HOME"));
        }
    }

    async fn try_connect(&self, is_privileged: bool) -> Result<ConnectOutcome> {
        let connect_future = async {
            let Some(mut connection) = connect(&self.state_directory).await? else {
                return Ok(ConnectOutcome::NotRunning);
            };
            let peer_id = Process::from_socket_peer(connection.socket()).map(|peer| peer.id()).ok();
            if self.authenticate(&mut connection, is_privileged).await.is_some() {
                return Ok(ConnectOutcome::Gateway(connection));
            }
            // Trust a reported version only from a process that `sp stop` terminates. Any other process
            // could use it to keep `sp unlock` from replacing its socket.
            let gateways = sealpoint_ipc::list_gateway_processes(&self.state_directory);
            if gateways.iter().any(|gateway| Some(gateway.id()) == peer_id)
                && let Some(mismatch) = find_version_mismatch(&self.state_directory, &connection).await
            {
                return Err(mismatch.into());
            }
            Ok(ConnectOutcome::UnverifiedServer)
        };
        timeout(RESPONSE_TIMEOUT, connect_future).await.unwrap_or(Ok(ConnectOutcome::UnverifiedServer))
    }

    /// Verifies the gateway's key MAC, then sends the data key encrypted to that key.
    async fn authenticate(&self, connection: &mut IpcConnection, is_privileged: bool) -> Option<()> {
        let data_key = self.vault.data_key().clone();
        let server_challenge: ServerChallenge =
            connection.request(&Hello::from(ConnectionRequest::Operator)).await.ok()?;
        (server_challenge.key_mac == compute_key_mac(&data_key, &server_challenge.key)).then_some(())?;
        let (key, capsule) = server_challenge.key.encapsulate(&server_challenge.challenge.0).ok()?;
        connection.send(&capsule).await.ok()?;
        connection.enable_encryption(&key, true);
        connection.request::<Result<()>>(&OperatorCredentials { data_key, is_privileged }).await.ok()?.ok()
    }

    /// Runs `operation` with a `StorageWriter` in this process.
    async fn write_locally(
        &self,
        lock_file: File,
        operation: impl FnOnce(&mut StorageWriter, &mut Vault) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (state_directory, data_key) = (self.state_directory.clone(), self.vault.data_key().clone());
        let write_task = tokio::task::spawn_blocking(move || {
            let (mut storage, mut vault) = StorageWriter::open(&state_directory, lock_file, data_key, None)?;
            let result = operation(&mut storage, &mut vault);
            // A close failure does not affect the result, and verification reports an unclosed log.
            let _ = storage.close(Some(&mut vault));
            result
        });
        write_task.await.map_err(Error::failed)?
    }

    fn build_startup_request(&self, options: &UnlockOptions, mode: StartupMode) -> StartupRequest {
        StartupRequest { data_key: self.vault.data_key().clone(), options: options.clone(), mode }
    }
}

impl StateSubscriber {
    /// Returns the current state after the audit log has been synced.
    pub async fn get_state(&mut self) -> Result<StateUpdate> {
        Ok(self.0.request(&OperatorRequest::GetState { wait_for_change: false }).await?)
    }

    /// Waits for a state change or new audit records. Not cancel-safe.
    pub async fn wait_for_update(&mut self) -> Result<StateUpdate> {
        Ok(self.0.request(&OperatorRequest::GetState { wait_for_change: true }).await?)
    }

    /// Approves a session or call request. Three incorrect PINs lock the vault.
    pub async fn approve_with_pin(&mut self, request_id: Id, pin: Secret) -> Result<()> {
        self.0.request(&OperatorRequest::ApproveWithPin(request_id, pin)).await?
    }
}
