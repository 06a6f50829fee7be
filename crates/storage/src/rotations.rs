//! Holds the secrets that providers rotated while the vault could not be written, until it is next opened.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::PathBuf,
};

use sealpoint_audit::Event;
use sealpoint_crypto::{Digest, Hex, PublicKey, Secret, base64};
use sealpoint_ipc::StateDirectory;
use sealpoint_vault::Vault;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "rotated-secrets";
const INFO_PURPOSE: &str = "sealpoint v2 rotated secret";
const MAX_FILE_SIZE: u64 = 64 << 20;

/// A provider replaced the value `old` of the secret field `field` with `new`.
#[derive(Serialize, Deserialize)]
pub struct SecretRotation {
    pub key: String,
    pub field: String,
    pub old: Secret,
    pub new: Secret,
}

#[derive(Serialize, Deserialize)]
struct SealedRotation {
    capsule: Hex<32>,
    #[serde(with = "base64")]
    ciphertext: Vec<u8>,
}

/// Can encrypt a rotation, but cannot decrypt one without the vault.
pub(crate) struct DeferredRotations {
    directory: PathBuf,
    recipient: PublicKey,
    /// The HPKE `info`. It derives from the data key, so a process that knows only `recipient` cannot forge an entry.
    info: Digest,
    entries: Vec<SealedRotation>,
}

impl SecretRotation {
    /// Returns the event to log, or `None` if the operator has replaced or removed the value meanwhile.
    pub fn apply_to(&self, vault: &mut Vault) -> Option<Event> {
        let Self { key, field, old, new } = self;
        let is_replaced = vault.contents.key_mut(key).ok()?.secret.compare_and_swap(field, old, new);
        let description = format!("stored a new {} for key {key}", field.replace('_', " "));
        is_replaced.then_some(Event::Changed { description })
    }
}

impl DeferredRotations {
    /// Ignores an unreadable file, which any process of the user could have written.
    pub(crate) fn load(state_directory: &StateDirectory, vault: &Vault) -> Self {
        let directory = state_directory.path().to_owned();
        let path = Some(directory.join(FILE_NAME)).filter(|path| path.is_file());
        let entries = path.and_then(|path| {
            let mut bytes = Vec::new();
            File::open(path).ok()?.take(MAX_FILE_SIZE).read_to_end(&mut bytes).ok()?;
            serde_json::from_slice(&bytes).ok()
        });
        let (recipient, info) = derive_parameters(vault);
        Self { directory, recipient, info, entries: entries.unwrap_or_default() }
    }

    /// Encrypts and syncs `rotation`. If the write fails, the entry is still kept in memory.
    pub(crate) fn append(&mut self, rotation: &SecretRotation) -> io::Result<()> {
        let (key, capsule) = self.recipient.encapsulate(&self.info.0).map_err(io::Error::other)?;
        self.entries.push(SealedRotation { capsule, ciphertext: key.seal_once(rotation) });
        let mut file = tempfile::Builder::new().prefix(".vault-").tempfile_in(&self.directory)?;
        file.write_all(&serde_json::to_vec(&self.entries)?)?;
        file.as_file().sync_all()?;
        file.persist(self.directory.join(FILE_NAME))?;
        File::open(&self.directory)?.sync_all()
    }

    /// Applies the authentic entries in order, and returns the events to log. It is idempotent.
    pub(crate) fn apply_to(&self, vault: &mut Vault) -> Vec<Event> {
        let log_key = vault.contents.log_key.clone();
        let rotations = self.entries.iter().filter_map(|entry| {
            let key = log_key.decapsulate(&entry.capsule, &self.info.0).ok()?;
            key.open_once::<SecretRotation>(&entry.ciphertext).ok()
        });
        rotations.filter_map(|rotation| rotation.apply_to(vault)).collect()
    }

    /// Call after `vault` has been saved with every entry applied. Its keys may have been replaced.
    pub(crate) fn reset(&mut self, vault: &Vault) {
        (self.recipient, self.info) = derive_parameters(vault);
        if !std::mem::take(&mut self.entries).is_empty() {
            // A file that remains is harmless, because its `old` values match nothing.
            let _ = fs::remove_file(self.directory.join(FILE_NAME));
        }
    }
}

fn derive_parameters(vault: &Vault) -> (PublicKey, Digest) {
    (vault.contents.log_recipient(), vault.data_key().compute_mac(INFO_PURPOSE, &[]))
}
