//! The single writer of the vault and the audit log: the gateway, or an operator command if no gateway is
//! running. Every method blocks on disk I/O.

mod reserve;
mod rotations;

use std::fs::File;

pub use reserve::release_reserve;
use rotations::DeferredRotations;
pub use rotations::SecretRotation;
use sealpoint_audit::{Checkpoint, Event, Log, LogSigner, LogTail};
use sealpoint_crypto::SymmetricKey;
use sealpoint_ipc::{Error, Result, StateDirectory, messages::VaultOperation};
use sealpoint_types::RefusalCode;
use sealpoint_vault::{SealedVault, Vault};

pub struct StorageWriter {
    state_directory: StateDirectory,
    pub log: Log,
    /// Number of audit records covered by the checkpoint stored in the vault.
    checkpoint_record_count: u64,
    deferred_rotations: DeferredRotations,
    _lock_file: File,
}

impl StorageWriter {
    /// Opens the vault, verifies the audit log against it, and starts a segment with `first_event`.
    pub fn open(
        state_directory: &StateDirectory,
        lock_file: File,
        data_key: SymmetricKey,
        first_event: Option<&Event>,
    ) -> Result<(Self, Vault)> {
        state_directory.remove_temporary_files();
        let mut vault = SealedVault::read(&state_directory.vault_path())?.open_with_data_key(data_key)?;
        let tail = verify_log_tail(state_directory, &vault)?;
        // Save the quarantine first: a mismatch is not detected again once a new segment acknowledges it.
        let quarantined = quarantine_on_mismatch(state_directory, &mut vault, &tail)?;
        let log = Log::open(
            &state_directory.audit_path(),
            LogSigner::endorsed_by(&vault.contents.root),
            vault.contents.log_recipient(),
            &tail,
        )
        .map_err(|error| Error::refused(RefusalCode::AuditFailed, state_directory.map_io_error(&error)))?;
        first_event.into_iter().for_each(|event| log.append_event(event));
        let mut storage = Self {
            state_directory: state_directory.clone(),
            log,
            checkpoint_record_count: 0,
            deferred_rotations: DeferredRotations::load(state_directory, &vault),
            _lock_file: lock_file,
        };
        storage.apply_deferred_rotations(&mut vault);
        if let Some(event) = quarantined {
            storage.commit(&mut vault, &[event])?;
        }
        Ok((storage, vault))
    }

    /// Stores `rotation` outside the vault, encrypted to it.
    pub fn defer_rotation(&mut self, rotation: &SecretRotation) -> Result<()> {
        self.deferred_rotations.append(rotation).map_err(|error| self.state_directory.map_io_error(&error))
    }

    /// Call on each vault that is read from the file, before it is used. The next save stores the result.
    pub fn apply_deferred_rotations(&self, vault: &mut Vault) {
        self.deferred_rotations.apply_to(vault).iter().for_each(|event| self.log.append_event(event));
    }

    /// Verifies the audit log against the vault, and quarantines the vault on a mismatch.
    pub fn verify_log(&mut self, vault: &mut Vault) -> Result<()> {
        // If tampering caused a flush failure, the verification below reports it.
        if self.log.flush().wait().is_err() {
            tracing::error!("audit log flush before verification failed");
        }
        let tail = find_tail(&self.state_directory, vault, Some(self.log.head()))?;
        if let Some(event) = quarantine_on_mismatch(&self.state_directory, vault, &tail)? {
            self.log.flag_mismatch(&tail);
            self.commit(vault, &[event])?;
        }
        Ok(())
    }

    /// Applies `operation` atomically. On return, `vault` matches the file.
    pub fn apply_operation(&mut self, vault: &mut Vault, operation: VaultOperation) -> Result<()> {
        let (mut updated, events) = match (operation, vault.contents.quarantine.clone()) {
            (VaultOperation::AcceptQuarantine, None) => {
                return Err(Error::failed("the vault is not quarantined, so there is nothing to accept"));
            }
            (VaultOperation::AcceptQuarantine, Some(reason)) => {
                let mut updated = vault.clone();
                updated.contents.quarantine = None;
                (updated, vec![Event::QuarantineAccepted { reason }])
            }
            (_, Some(reason)) => return Err(quarantine_error(&reason)),
            (VaultOperation::Change(changes), None) => {
                let (updated, descriptions) =
                    vault.with_changes(changes, sealpoint_credentials::validate_key)?;
                (
                    updated,
                    descriptions.into_iter().map(|description| Event::Changed { description }).collect(),
                )
            }
            (VaultOperation::PruneLog(first_kept), None) => return self.prune(vault, first_kept),
        };
        self.commit(&mut updated, &events)
            .inspect_err(|error| self.log.append_event(&Event::ChangeFailed { reason: error.to_string() }))?;
        *vault = updated;
        Ok(())
    }

    /// Syncs `events` to the audit log, then saves the vault with a checkpoint that covers them.
    pub fn commit(&mut self, vault: &mut Vault, events: &[Event]) -> Result<()> {
        events.iter().for_each(|event| self.log.append_event(event));
        self.log.flush().wait()?;
        self.save(vault)?;
        if let Err(error) = reserve::ensure_reserve(&self.state_directory) {
            tracing::warn!(kind = ?error.kind(), "reserving disk space for pruning failed");
        }
        Ok(())
    }

    /// Saves the vault with the latest audit checkpoint, even if the log is unwritable.
    pub fn save(&mut self, vault: &mut Vault) -> Result<()> {
        let head = self.log.head();
        vault.contents.anchor = Some(head.to_string());
        save_vault(&self.state_directory, vault)?;
        self.checkpoint_record_count = head.records;
        self.deferred_rotations.reset(vault);
        // Not fatal: the vault is saved, and the next frame repeats this metadata.
        if self
            .log
            .record_vault_state(vault.contents.generation, vault.contents.log_recipient())
            .wait()
            .is_err()
        {
            tracing::error!("writing the vault generation to the audit log failed");
        }
        Ok(())
    }

    pub fn is_checkpoint_stale(&self) -> bool {
        self.log.head().records > self.checkpoint_record_count
    }

    /// Writes the closing record and, if `vault` is given, stores its checkpoint.
    pub fn close(&mut self, vault: Option<&mut Vault>) -> Result<()> {
        self.log.close().wait()?;
        vault.map_or(Ok(()), |vault| self.save(vault))
    }

    fn prune(&mut self, vault: &mut Vault, first_kept: u64) -> Result<()> {
        let first_kept = first_kept.min(self.log.head().segment);
        self.log.record_prune(first_kept).wait()?;
        // The stored checkpoint may refer to a segment that is about to be deleted.
        self.save(vault)?;
        sealpoint_audit::prune_segments(&self.state_directory.audit_path(), first_kept)
            .map(drop)
            .map_err(|error| self.state_directory.map_io_error(&error))
    }
}

pub fn quarantine_error(reason: &str) -> Error {
    Error::refused(
        RefusalCode::Quarantined,
        format!(
            "the vault is quarantined: {reason}. Inspect it with `sp audit verify`; `sp audit accept` ends the quarantine and logs that"
        ),
    )
}

pub fn verify_log_tail(state_directory: &StateDirectory, vault: &Vault) -> Result<LogTail> {
    find_tail(state_directory, vault, vault.contents.anchor.as_deref().map(str::parse).transpose()?)
}

fn find_tail(state_directory: &StateDirectory, vault: &Vault, anchor: Option<Checkpoint>) -> Result<LogTail> {
    Ok(LogTail::find(
        &state_directory.audit_path(),
        vault.root(),
        vault.contents.generation,
        anchor.as_ref(),
    )?)
}

/// Quarantines the vault if `tail` reports a mismatch, and returns the event to log.
fn quarantine_on_mismatch(
    state_directory: &StateDirectory,
    vault: &mut Vault,
    tail: &LogTail,
) -> Result<Option<Event>> {
    let Some(reason) = tail.mismatch.as_ref().map(ToString::to_string) else { return Ok(None) };
    vault.contents.quarantine = Some(reason.clone());
    vault.contents.generation = vault.contents.generation.max(tail.vault_generation());
    save_vault(state_directory, vault)?;
    Ok(Some(Event::Quarantined { reason }))
}

fn save_vault(state_directory: &StateDirectory, vault: &mut Vault) -> Result<()> {
    let result = vault.save(&state_directory.vault_path());
    if let Err(sealpoint_vault::Error::Io { cause, .. }) = &result {
        tracing::error!(kind = ?cause.kind(), errno = cause.raw_os_error(), "vault write failed");
    }
    Ok(result?)
}
