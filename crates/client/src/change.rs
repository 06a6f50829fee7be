//! Validates and applies changes to the vault.

use sealpoint_ipc::{Error, Result, messages::VaultOperation};
use sealpoint_vault::{Change, Slot, SshHost, Vault};

use crate::{loss::describe_loss, operator::OperatorClient};

/// A change that is ready to apply, and the message to show once it is applied.
pub struct PreparedChange {
    pub change: Change,
    pub message: String,
}

impl PreparedChange {
    /// What the change would lose in a vault with `hosts` and `slots`. See [`OperatorClient::apply_confirmed`].
    pub fn describe_loss(&self, hosts: &[SshHost], slots: &[Slot]) -> Option<String> {
        describe_loss(&self.change, hosts, slots)
    }

    /// Whether the change replaces the data key and the log key.
    pub fn removes_slot(&self) -> bool {
        matches!(self.change, Change::RemoveSlot(_))
    }

    /// The new SSH public key that the operator must install on servers, if there is one.
    pub fn ssh_public_key(&self) -> Option<&str> {
        match &self.change {
            Change::AddKey(key) => key.info.ssh_public.as_deref(),
            Change::RotateKey(rotation) => rotation.ssh_public.as_deref(),
            _ => None,
        }
    }
}

impl OperatorClient {
    /// Returns the vault as it would be after `changes`, without saving anything.
    pub fn preview_changes(&self, changes: Vec<Change>) -> Result<Vault> {
        let removes_own_slot = changes.iter().any(|change| {
            matches!(change, Change::RemoveSlot(id) if self.vault().opened_slot().is_none_or(|opened| opened == *id))
        });
        let (vault, _) = self.vault().with_changes(changes, sealpoint_credentials::validate_key)?;
        if removes_own_slot {
            return Err(Error::failed(
                "to remove an unlock method, authenticate with one that stays. That shows that you can still open the vault",
            ));
        }
        Ok(vault)
    }

    /// Validates `prepared`, and returns the loss that the operator must confirm, if there is one.
    pub fn find_loss(&self, prepared: &PreparedChange) -> Result<Option<String>> {
        self.preview_changes(vec![prepared.change.clone()])?;
        let current = self.reload()?;
        Ok(prepared.describe_loss(&current.vault().contents.hosts, current.vault().slots()))
    }

    /// Returns the message to show. Fails if `prepared` has a loss other than `confirmed_loss`.
    pub async fn apply_confirmed(
        &self,
        prepared: PreparedChange,
        confirmed_loss: Option<&str>,
    ) -> Result<String> {
        self.apply_with_loss(vec![prepared.change], confirmed_loss).await.map(|()| prepared.message)
    }

    /// Applies all of `changes` or none. The vault's writer merges and validates them against its current state.
    pub async fn apply_changes(&self, changes: Vec<Change>) -> Result<()> {
        self.apply_with_loss(changes, None).await
    }

    pub async fn apply_change(&self, change: Change) -> Result<()> {
        self.apply_changes(vec![change]).await
    }

    async fn apply_with_loss(&self, changes: Vec<Change>, confirmed_loss: Option<&str>) -> Result<()> {
        // Validated here too, so that an invalid change does not start a log segment.
        self.preview_changes(changes.clone())?;
        let current = self.reload()?;
        let (hosts, slots) = (&current.vault().contents.hosts, current.vault().slots());
        let mut losses = changes.iter().filter_map(|change| describe_loss(change, hosts, slots));
        if let Some(loss) = losses.find(|loss| Some(&**loss) != confirmed_loss) {
            return Err(Error::failed(format!(
                "nothing was changed, because this was not confirmed: {loss}"
            )));
        }
        self.apply_operation(VaultOperation::Change(changes)).await
    }
}
