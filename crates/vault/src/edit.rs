//! Patches to keys and hosts. The writer of the vault merges them, so that no concurrent change is lost.

use serde::{Deserialize, Serialize};

use crate::{CredentialSecret, Error, Key, KeyInfo, Result, SshHost};

/// Changes only the fields in which `edited` differs from `base`.
///
/// It fails with [`Error::Conflict`] if one of those fields has a third value in the vault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit<T> {
    /// The entry as the editor read it.
    pub base: T,
    pub edited: T,
}

/// Changes the given secret fields, and keeps the others. It conflicts with any rotation since `base`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotation {
    /// The key as the editor read it.
    pub base: KeyInfo,
    pub new_fields: CredentialSecret,
    pub removed_fields: Vec<String>,
    pub ssh_public: Option<String>,
}

impl Edit<KeyInfo> {
    pub(crate) fn merge_into(self, stored: &mut KeyInfo) -> Result<()> {
        let Self { base, edited } = self;
        check_same_key(&base, stored)?;
        // Exhaustive, so that a new field must be classified as editable or not.
        let KeyInfo {
            bindings,
            per_call,
            read_only,
            ca,
            env,
            options,
            name: _,
            protocol: _,
            unbound_auth: _,
            placeholder,
            ssh_public: _,
            added: _,
            rotation_count: _,
        } = edited;
        let entry = format!("key {}", base.name);
        merge_field(&entry, "hosts", base.bindings, bindings, &mut stored.bindings)?;
        merge_field(&entry, "per-call", base.per_call, per_call, &mut stored.per_call)?;
        merge_field(&entry, "read-only", base.read_only, read_only, &mut stored.read_only)?;
        merge_field(&entry, "trusted certificates", base.ca, ca, &mut stored.ca)?;
        merge_field(&entry, "placeholder", base.placeholder, placeholder, &mut stored.placeholder)?;
        merge_field(&entry, "variables", base.env, env, &mut stored.env)?;
        merge_field(&entry, "scheme options", base.options, options, &mut stored.options)
    }
}

impl Edit<SshHost> {
    pub(crate) fn merge_into(self, stored: &mut SshHost) -> Result<()> {
        let Self { base, edited } = self;
        let entry = format!("host {}", base.alias);
        // Pins are valid only for the address that they were checked against, so the two merge as one field.
        let get_server = |entry: &SshHost| {
            let SshHost { host, port, host_keys, host_cas, alias: _, user: _, key: _, jump: _ } =
                entry.clone();
            (host, port, host_keys, host_cas)
        };
        let mut server = get_server(stored);
        merge_field(&entry, "address or pins", get_server(&base), get_server(&edited), &mut server)?;
        (stored.host, stored.port, stored.host_keys, stored.host_cas) = server;
        merge_field(&entry, "user", base.user, edited.user, &mut stored.user)?;
        merge_field(&entry, "key", base.key, edited.key, &mut stored.key)?;
        merge_field(&entry, "jump host", base.jump, edited.jump, &mut stored.jump)
    }
}

impl Rotation {
    pub(crate) fn merge_into(self, stored: &mut Key) -> Result<()> {
        check_same_key(&self.base, &stored.info)?;
        if self.base.rotation_count != stored.info.rotation_count {
            return Err(Error::Conflict { entry: format!("key {}", self.base.name), field: "value" });
        }
        stored.secret.apply_patch(self.new_fields, &self.removed_fields);
        stored.info.ssh_public = self.ssh_public;
        stored.info.rotation_count += 1;
        Ok(())
    }
}

fn check_same_key(base: &KeyInfo, stored: &KeyInfo) -> Result<()> {
    (base.placeholder == stored.placeholder).ok_or_else(|| Error::Conflict {
        entry: format!("key {}", base.name),
        field: "removed and added again",
    })
}

/// A three-way merge of one field.
fn merge_field<T: PartialEq>(
    entry: &str,
    field: &'static str,
    base: T,
    edited: T,
    stored: &mut T,
) -> Result<()> {
    if edited == base || edited == *stored {
        return Ok(());
    }
    if *stored != base {
        return Err(Error::Conflict { entry: entry.into(), field });
    }
    *stored = edited;
    Ok(())
}
