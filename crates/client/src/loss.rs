//! Describes what a change would lose, which the operator must confirm.

use sealpoint_ssh::HostKeyPins;
use sealpoint_vault::{Change, Edit, Rotation, Slot, SlotId, SshHost, UnlockMethod};

pub(crate) fn describe_loss(change: &Change, hosts: &[SshHost], slots: &[Slot]) -> Option<String> {
    match change {
        Change::RotateKey(rotation) => describe_lost_logins(rotation, hosts),
        Change::EditHost(edit) => describe_lost_pins(edit),
        Change::RemoveSlot(id) => describe_lost_recovery(*id, slots),
        Change::AddKey(_)
        | Change::EditKey(_)
        | Change::RemoveKey(_)
        | Change::AddHost(_)
        | Change::RemoveHost(_)
        | Change::Set { .. }
        | Change::EditSetting { .. }
        | Change::SetPin(_)
        | Change::AddSlot(_) => None,
    }
}

fn describe_lost_logins(Rotation { base, ssh_public, .. }: &Rotation, hosts: &[SshHost]) -> Option<String> {
    // An OpenSSH public key is `ALGORITHM KEY COMMENT`.
    let [old_key, new_key] = [&base.ssh_public, ssh_public].map(|line| line.as_ref()?.split(' ').nth(1));
    let aliases: Vec<_> =
        hosts.iter().filter(|host| host.key == base.name).map(|host| &*host.alias).collect();
    (old_key != new_key && !aliases.is_empty()).then(|| {
        format!(
            "The present private key of {} is deleted for good. Logins to {} will fail until the new public key is \
             installed there, which may take another way to log in.",
            base.name,
            aliases.join(", ")
        )
    })
}

fn describe_lost_pins(Edit { base, edited }: &Edit<SshHost>) -> Option<String> {
    let list_removed =
        |old: &[String], new: &[String]| old.iter().filter(|pin| !new.contains(pin)).cloned().collect();
    let removed = HostKeyPins {
        keys: list_removed(&base.host_keys, &edited.host_keys),
        authorities: list_removed(&base.host_cas, &edited.host_cas),
    };
    (!removed.is_empty()).then(|| {
        format!(
            "{} loses its pin {removed}, and will trust {}. If the server's key was not changed on purpose, another \
             machine may be impersonating it.",
            base.alias,
            HostKeyPins::from_ssh_host(edited)
        )
    })
}

fn describe_lost_recovery(id: SlotId, slots: &[Slot]) -> Option<String> {
    let recovery_ids =
        slots.iter().filter(|slot| matches!(slot.method, UnlockMethod::Recovery)).map(|slot| slot.id);
    recovery_ids.eq([id]).then(|| {
        "This is the last recovery key. If you then lose the other unlock methods, every key in the vault is lost \
         for good."
            .into()
    })
}
