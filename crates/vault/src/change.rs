//! The changes that an operator can make to a vault.

use sealpoint_crypto::{PrivateKey, Secret, SymmetricKey};
use serde::{Deserialize, Serialize};

use crate::{Edit, Error, Key, KeyInfo, PIN_LENGTH, Result, Rotation, Slot, SlotId, SshHost, Vault, require};

const MAX_SLOTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    AddKey(Key),
    EditKey(Box<Edit<KeyInfo>>),
    RotateKey(Rotation),
    RemoveKey(String),
    AddHost(SshHost),
    EditHost(Edit<SshHost>),
    RemoveHost(String),
    Set {
        name: String,
        value: String,
    },
    /// Like `Set`, but conflicts unless the setting still has the displayed value `base`, or already has the new one.
    EditSetting {
        name: String,
        base: String,
        value: String,
    },
    SetPin(Option<Secret>),
    AddSlot(Slot),
    RemoveSlot(SlotId),
}

/// Checks an added or changed key against the rules of its auth scheme.
pub type KeyValidator = fn(&Key) -> Result<()>;

impl Vault {
    /// Returns a copy with every change applied, and a description of each for the audit log.
    pub fn with_changes(&self, changes: Vec<Change>, validator: KeyValidator) -> Result<(Self, Vec<String>)> {
        let mut vault = self.clone();
        let descriptions =
            changes.into_iter().map(|change| vault.apply_change(change, validator)).collect::<Result<_>>()?;
        vault.contents.validate()?;
        Ok((vault, descriptions))
    }

    fn apply_change(&mut self, change: Change, validator: KeyValidator) -> Result<String> {
        let contents = &mut self.contents;
        let validate_key = |key: &Key| key.info.validate().and_then(|()| validator(key));
        Ok(match change {
            Change::AddKey(key) => {
                validate_key(&key)?;
                let name = &key.info.name;
                require!(contents.key(name).is_err(), "there is already a key {name:?}");
                let description = format!("added {}", describe_key(&key.info));
                contents.keys.push(key);
                description
            }
            Change::EditKey(edit) => {
                let key = contents.key_mut(&edit.base.name)?;
                edit.merge_into(&mut key.info)?;
                validate_key(key)?;
                format!("edited {}", describe_key(&key.info))
            }
            Change::RotateKey(rotation) => {
                let key = contents.key_mut(&rotation.base.name)?;
                rotation.merge_into(key)?;
                validate_key(key)?;
                format!("rotated key {}", key.info.name)
            }
            Change::RemoveKey(name) => {
                contents.keys.remove(contents.find_key_index(&name)?);
                format!("removed key {name}")
            }
            Change::AddHost(host) => {
                host.validate()?;
                require!(contents.host(&host.alias).is_err(), "there is already a host {:?}", host.alias);
                let description = format!("added {}", describe_host(&host));
                contents.hosts.push(host);
                description
            }
            Change::EditHost(edit) => {
                let index = contents.find_host_index(&edit.base.alias)?;
                let host = &mut contents.hosts[index];
                edit.merge_into(host)?;
                host.validate()?;
                format!("edited {}", describe_host(host))
            }
            Change::RemoveHost(alias) => {
                contents.hosts.remove(contents.find_host_index(&alias)?);
                format!("removed host {alias}")
            }
            Change::Set { name, value } => {
                contents.settings.set(&name, &value)?;
                format!("set {name} to {}", contents.settings.get(&name)?)
            }
            Change::EditSetting { name, base, value } => {
                let stored = contents.settings.get(&name)?;
                let description = self.apply_change(Change::Set { name: name.clone(), value }, validator)?;
                if stored != base && stored != self.contents.settings.get(&name)? {
                    return Err(Error::Conflict { entry: format!("the setting {name}"), field: "value" });
                }
                description
            }
            Change::SetPin(pin) => {
                pin.iter().try_for_each(validate_pin)?;
                contents.pin = pin;
                format!("{} the approval PIN", if contents.pin.is_some() { "set" } else { "removed" })
            }
            Change::AddSlot(slot) => {
                require!(
                    self.slots.len() < MAX_SLOTS,
                    "a vault has at most {MAX_SLOTS} unlock methods. Remove one first"
                );
                let description = format!("added {} slot {}", slot.method.name(), slot.id);
                self.slots.push(slot);
                description
            }
            Change::RemoveSlot(id) => self.remove_slot(id)?,
        })
    }

    /// Also replaces the data key and the log key, which the slot could recover from an old copy of the file.
    fn remove_slot(&mut self, id: SlotId) -> Result<String> {
        let index = self.slots.iter().position(|slot| slot.id == id);
        let index = index
            .ok_or_else(|| Error::Invalid(format!("there is no unlock method {id}. See `sp slot list`")))?;
        require!(
            self.slots.len() > 1,
            "that is the last way to unlock the vault. Add another with `sp slot add`"
        );
        let slot = self.slots.remove(index);
        self.data_key = SymmetricKey::generate();
        let previous_log_key = std::mem::replace(&mut self.contents.log_key, PrivateKey::generate());
        self.contents.earlier_log_keys.push(previous_log_key);
        Ok(format!("removed {} slot {id}", slot.method.name()))
    }
}

pub fn validate_pin(pin: &Secret) -> Result<()> {
    require!(
        PIN_LENGTH.contains(&pin.expose().chars().count()),
        "a PIN has {} to {} characters",
        PIN_LENGTH.start(),
        PIN_LENGTH.end()
    );
    Ok(())
}

fn describe_key(info: &KeyInfo) -> String {
    let bindings: Vec<_> =
        info.bindings.iter().map(|binding| format!("{binding} as {}", binding.auth)).collect();
    let targets = info.ssh_public.clone().unwrap_or_else(|| bindings.join(", "));
    format!("key {} ({targets}; per-call: {}; read-only: {})", info.name, info.per_call, info.read_only)
}

fn describe_host(host: &SshHost) -> String {
    let pins = [&host.host_keys[..], &host.host_cas].concat().join(" ");
    format!("host {} ({}; key {}; pinned to {pins})", host.alias, host.address(), host.key)
}
