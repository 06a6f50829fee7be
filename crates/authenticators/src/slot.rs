use sealpoint_vault::{Error, Result, SealedVault, Slot, Vault};

use crate::error::build_rejection_error;

/// Opens `slot` with the key derived from `hardware_output`.
pub(crate) fn open_slot(sealed_vault: &SealedVault, slot: &Slot, hardware_output: &[u8]) -> Result<Vault> {
    sealed_vault.open_slot(slot.id, slot.method.derive_hardware_key(hardware_output)).map_err(|error| {
        match error {
            Error::WrongSecret => build_rejection_error(format!(
                "the hardware key does not open {} slot {}, so the vault file may have been changed. \
             Use another unlock method, or restore the file",
                slot.method.name(),
                slot.id
            )),
            error => error,
        }
    })
}
