//! Keeps the open vault consistent with the policy engine. Methods that access the vault block on disk I/O.

use parking_lot::Mutex;
use sealpoint_audit::{Event, LockCause};
use sealpoint_crypto::{Digest, Hex, PrivateKey, SymmetricKey};
use sealpoint_ipc::{
    Error, Result, StateDirectory,
    messages::{ServerChallenge, VaultOperation, compute_key_mac},
};
use sealpoint_policy::{PolicyEngine, SecretReplacement, UnlockOptions};
use sealpoint_storage::{SecretRotation, StorageWriter, quarantine_error};
use sealpoint_vault::{SealedVault, Vault};

use crate::{
    derived_secrets::{load_derived_secrets, save_derived_secrets},
    diagnostics::report_error,
};

pub(crate) struct VaultManager {
    state_directory: StateDirectory,
    policy: PolicyEngine,
    state: Mutex<VaultStorage>,
    /// Ephemeral HPKE key for operator connections.
    pub(crate) key: PrivateKey,
    key_mac: Mutex<Digest>,
}

struct VaultStorage {
    storage: StorageWriter,
    /// `Some` while unlocked, and until a lock has been persisted.
    vault: Option<Vault>,
    is_closed: bool,
}

impl VaultManager {
    pub(crate) fn new(
        state_directory: StateDirectory,
        policy: PolicyEngine,
        storage: StorageWriter,
        vault: &Vault,
    ) -> Self {
        load_derived_secrets(&state_directory, &policy);
        let key = PrivateKey::generate();
        let key_mac = Mutex::new(compute_key_mac(vault.data_key(), &key.public_key()));
        Self {
            state_directory,
            policy,
            state: Mutex::new(VaultStorage { storage, vault: None, is_closed: false }),
            key,
            key_mac,
        }
    }

    pub(crate) fn create_challenge(&self) -> ServerChallenge {
        ServerChallenge {
            key: self.key.public_key(),
            key_mac: *self.key_mac.lock(),
            challenge: Hex::random(),
        }
    }

    /// The MAC is public, so the comparison need not be constant-time.
    pub(crate) fn is_data_key(&self, data_key: &SymmetricKey) -> bool {
        compute_key_mac(data_key, &self.key.public_key()) == *self.key_mac.lock()
    }

    pub(crate) fn unlock(&self, data_key: SymmetricKey, options: &UnlockOptions) -> Result<()> {
        self.with_vault(data_key, true, |storage, vault| self.unlock_policy(storage, vault, options))
    }

    /// Unlocks with a vault that `StorageWriter::open` has just verified.
    pub(crate) fn unlock_verified(&self, mut vault: Vault, options: &UnlockOptions) -> Result<()> {
        let mut state = self.state.lock();
        self.publish_vault_state(&vault);
        let result = self.unlock_policy(&mut state.storage, &mut vault, options);
        state.vault = result.is_ok().then_some(vault);
        result
    }

    pub(crate) fn apply_operation(&self, data_key: SymmetricKey, operation: VaultOperation) -> Result<()> {
        self.with_vault(data_key, false, |storage, vault| storage.apply_operation(vault, operation))
    }

    /// Saves the secret fields that providers rotated. After a lock, also stores the checkpoint and drops the vault, even on
    /// failure.
    pub(crate) fn flush_pending(&self) {
        self.flush_pending_locked(&mut self.state.lock());
    }

    pub(crate) fn save_checkpoint_if_stale(&self) {
        let VaultStorage { storage, vault, .. } = &mut *self.state.lock();
        save_derived_secrets(&self.state_directory, &self.policy);
        if let Some(vault) = vault.as_mut().filter(|_| storage.is_checkpoint_stale()) {
            vault.contents.approved_programs = self.policy.approved_programs();
            // A failed save is retried at the next interval.
            if let Err(error) = storage.save(vault) {
                report_error("periodic checkpoint", &error);
            }
        }
    }

    pub(crate) fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.is_closed = true;
        // An unlock may have completed before this call acquired the mutex.
        self.policy.lock(LockCause::Stop);
        self.save_replaced_secrets(&mut state);
        self.policy.record_suppressed_count();
        save_derived_secrets(&self.state_directory, &self.policy);
        state.storage.log.append_event(&Event::Stopped);
        let mut vault = state.vault.take();
        if let Some(vault) = &mut vault {
            vault.contents.approved_programs = self.policy.approved_programs();
        }
        state.storage.close(vault.as_mut())
    }

    fn unlock_policy(
        &self,
        storage: &mut StorageWriter,
        vault: &mut Vault,
        options: &UnlockOptions,
    ) -> Result<()> {
        if let Some(reason) = &vault.contents.quarantine {
            return Err(quarantine_error(reason));
        }
        self.policy.unlock(&vault.contents, options).map_err(Error::failed)?;
        storage.commit(vault, &[]).inspect_err(|_| self.policy.lock(LockCause::Command))
    }

    /// Runs `operation` on the open vault, or on the vault file, after verifying the audit log. The vault
    /// stays in memory only if it is unlocked afterwards.
    fn with_vault(
        &self,
        data_key: SymmetricKey,
        is_unlock: bool,
        operation: impl FnOnce(&mut StorageWriter, &mut Vault) -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::not_running());
        }
        self.flush_pending_locked(&mut state);
        let was_unlocked = state.vault.is_some();
        let mut vault = match state.vault.take() {
            Some(vault) => vault,
            None => {
                let mut vault =
                    SealedVault::read(&self.state_directory.vault_path())?.open_with_data_key(data_key)?;
                state.storage.apply_deferred_rotations(&mut vault);
                vault
            }
        };
        let result =
            state.storage.verify_log(&mut vault).and_then(|()| operation(&mut state.storage, &mut vault));
        self.publish_vault_state(&vault);
        if was_unlocked || is_unlock && result.is_ok() {
            state.vault = Some(vault);
            // Persists a lock that arrived during `operation`.
            self.flush_pending_locked(&mut state);
        }
        result
    }

    fn publish_vault_state(&self, vault: &Vault) {
        *self.key_mac.lock() = compute_key_mac(vault.data_key(), &self.key.public_key());
        self.policy.set_quarantined(vault.contents.quarantine.is_some());
        self.policy.reload_contents(&vault.contents);
    }

    fn save_replaced_secrets(&self, VaultStorage { storage, vault, .. }: &mut VaultStorage) {
        for SecretReplacement { key, field, old, new, saved } in self.policy.take_unsaved_secrets() {
            let rotation = SecretRotation { key, field: field.into(), old, new };
            let result = match vault {
                Some(vault) => self.save_rotation(storage, vault, &rotation),
                None => storage.defer_rotation(&rotation),
            };
            let result = result.map_err(|error| error.to_string());
            if result.is_err() {
                tracing::error!("rotated secret save failed");
            }
            // The receiver is gone if the request that refreshed the token was cancelled.
            let _ = saved.send(result);
        }
    }

    fn save_rotation(
        &self,
        storage: &mut StorageWriter,
        vault: &mut Vault,
        rotation: &SecretRotation,
    ) -> Result<()> {
        let event =
            rotation.apply_to(vault).ok_or_else(|| Error::failed("the key was modified concurrently"))?;
        // A key edit may have restored the old token in the policy engine.
        self.policy.reload_contents(&vault.contents);
        storage.log.append_event(&event);
        // A lock drops the vault even if it cannot be saved, so a failure needs a copy that outlasts it.
        storage.save(vault).inspect_err(|_| drop(storage.defer_rotation(rotation)))
    }

    fn flush_pending_locked(&self, state: &mut VaultStorage) {
        let is_locked = !self.policy.vault_state().is_unlocked();
        self.save_replaced_secrets(state);
        if is_locked && let Some(mut vault) = state.vault.take() {
            save_derived_secrets(&self.state_directory, &self.policy);
            self.policy.record_suppressed_count();
            vault.contents.approved_programs = self.policy.approved_programs();
            if let Err(error) = state.storage.log.flush().wait() {
                report_error("audit log flush after lock", &error.into());
            }
            if let Err(error) = state.storage.save(&mut vault) {
                report_error("vault save after lock", &error);
            }
        }
    }
}
