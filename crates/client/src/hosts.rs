//! Adding, editing and removing SSH hosts.

use sealpoint_ipc::{Error, Result};
use sealpoint_ssh::{Address, HostKeyPins};
use sealpoint_vault::{Change, Edit, SshHost};

use crate::{change::PreparedChange, operator::OperatorClient};

/// A host's settings, except for its pins.
#[derive(Clone)]
pub struct HostOptions {
    pub alias: String,
    pub address: Address,
    pub key: String,
    pub jump: Option<String>,
}

impl HostOptions {
    /// Checks a new host against the vault, before its server is asked for a host key.
    pub fn validate_new(&self, operator: &OperatorClient) -> Result<()> {
        let dummy_pins = HostKeyPins { keys: vec![String::new()], ..HostKeyPins::default() };
        operator.preview_changes(vec![Change::AddHost(self.clone().into_host(dummy_pins)?)]).map(drop)
    }

    pub fn into_host(self, pins: HostKeyPins) -> Result<SshHost> {
        if pins.is_empty() {
            return Err(Error::failed(
                "the host needs a pinned key. Paste its fingerprint, or ask the server for it",
            ));
        }
        Ok(self.address.into_ssh_host(&self.alias, &self.key, pins, self.jump))
    }
}

pub fn prepare_add(host: SshHost) -> PreparedChange {
    let message = format!("Added {}", describe_host(&host));
    PreparedChange { change: Change::AddHost(host), message }
}

/// Changes the fields in which `edited` differs from `base`, the host as the operator saw it.
pub fn prepare_edit(base: SshHost, edited: SshHost) -> PreparedChange {
    let message = format!("Changed {}.", base.alias);
    PreparedChange { change: Change::EditHost(Edit { base, edited }), message }
}

pub fn prepare_repin(base: SshHost, pins: HostKeyPins) -> PreparedChange {
    let message =
        format!("Pinned {} to {pins},\ninstead of {}.", base.alias, HostKeyPins::from_ssh_host(&base));
    let edited = SshHost { host_keys: pins.keys, host_cas: pins.authorities, ..base.clone() };
    PreparedChange { message, ..prepare_edit(base, edited) }
}

pub fn prepare_remove(alias: &str) -> PreparedChange {
    let message = format!("Removed {alias}. Its key is still in the vault.");
    PreparedChange { change: Change::RemoveHost(alias.into()), message }
}

fn describe_host(host: &SshHost) -> String {
    let pins = HostKeyPins::from_ssh_host(host);
    format!("{}: {} with the key {}.\nPinned to {pins}.", host.alias, host.address(), host.key)
}
