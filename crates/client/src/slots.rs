//! Adding and removing unlock methods.

use sealpoint_crypto::Secret;
use sealpoint_ipc::{Error, Result};
use sealpoint_vault::{Change, Slot, SlotId, UnlockMethod};

use crate::{change::PreparedChange, operator::OperatorClient, text::escape_control_chars};

pub const RECOVERY_KEY_HINT: &str = "It works wherever the passphrase does. Keep it off this machine.";

pub struct AddedSlot {
    pub slot: Slot,
    pub message: String,
}

impl OperatorClient {
    pub async fn add_passphrase(&self, passphrase: &Secret) -> Result<AddedSlot> {
        self.add_slot(Slot::from_passphrase(passphrase, self.vault().root())?).await
    }

    /// Also returns the recovery key, which is stored nowhere.
    pub async fn add_recovery_key(&self) -> Result<(AddedSlot, Secret)> {
        let (slot, recovery_key) = Slot::generate_recovery(self.vault().root());
        Ok((self.add_slot(slot).await?, recovery_key))
    }

    pub async fn add_slot(&self, slot: Slot) -> Result<AddedSlot> {
        self.apply_change(Change::AddSlot(slot.clone())).await?;
        Ok(AddedSlot { message: format!("Added {} unlock method {}.", slot.method.name(), slot.id), slot })
    }
}

/// `name` is an ID, or a kind of which there is only one slot.
pub fn find_slot<'a>(slots: impl IntoIterator<Item = &'a Slot>, name: &str) -> Result<&'a Slot> {
    let id = name.to_ascii_lowercase().parse::<SlotId>().ok();
    let matches_name = |slot: &&Slot| Some(slot.id) == id || slot.method.name().eq_ignore_ascii_case(name);
    match slots.into_iter().filter(matches_name).collect::<Vec<_>>()[..] {
        [slot] => Ok(slot),
        [] => Err(Error::failed(format!("there is no unlock method {name:?}. See `sp slot list`"))),
        _ => Err(Error::failed(format!(
            "there are several {name} unlock methods. Give an ID from `sp slot list`"
        ))),
    }
}

/// Applying it requires authentication by another slot.
pub fn prepare_remove(id: SlotId) -> PreparedChange {
    let message = "Removed. It cannot decrypt anything that is stored from now on.".into();
    PreparedChange { change: Change::RemoveSlot(id), message }
}

pub fn format_removal_question(removed: &Slot, slots: &[Slot]) -> String {
    let remaining: Vec<_> = slots.iter().filter(|slot| slot.id != removed.id).map(format_title).collect();
    format!("Remove {} (ID {}), leaving only: {}?", format_title(removed), removed.id, remaining.join(", "))
}

pub fn format_title(slot: &Slot) -> String {
    let kind = match slot.method {
        UnlockMethod::Passphrase { .. } => "Passphrase",
        UnlockMethod::Recovery => "Recovery key",
        UnlockMethod::Passkey { .. } => "Passkey",
        UnlockMethod::Plugin { .. } => "Plugin",
    };
    slot.method.label().map_or(kind.into(), |label| format!("{kind}: {}", escape_control_chars(&label)))
}
