//! Derived secrets, encrypted to the vault's log key. A locked gateway can keep and store them, but not read them.

use std::{collections::HashMap, time::SystemTime};

use sealpoint_crypto::{Hex, PrivateKey, PublicKey, SymmetricKey, base64};
use serde::{Deserialize, Serialize};

const KEY_INFO: &[u8] = b"sealpoint v1 derived secrets";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SealedSecrets {
    encapsulated_key: Option<Hex<32>>,
    /// An entry's index is its nonce.
    entries: Vec<Entry>,
}

/// The ciphertext of a value and its expiry time.
#[derive(Clone, Serialize, Deserialize)]
struct Entry(#[serde(with = "base64")] Vec<u8>);

impl SealedSecrets {
    /// Returns an empty list, and the key for [`Self::append`].
    pub(crate) fn create(recipient: &PublicKey) -> (Self, SymmetricKey) {
        let (key, encapsulated_key) = recipient.encapsulate(KEY_INFO).expect("the vault's log key is valid");
        (Self { encapsulated_key: Some(encapsulated_key), entries: Vec::new() }, key)
    }

    pub(crate) fn count_entries(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn append(&mut self, key: &SymmetricKey, value: &str, expires_at: SystemTime) {
        let expires_at = expires_at.max(SystemTime::UNIX_EPOCH);
        let plaintext = serde_json::to_vec(&(value, expires_at)).expect("the time is not before the epoch");
        self.entries.push(Entry(key.seal(self.entries.len() as u64, &plaintext)));
    }

    /// Returns each value with its expiry time. An entry that none of `log_keys` opens is skipped.
    pub(crate) fn open(&self, log_keys: &[PrivateKey]) -> HashMap<String, SystemTime> {
        let keys =
            log_keys.iter().filter_map(|key| key.decapsulate(self.encapsulated_key.as_ref()?, KEY_INFO).ok());
        let open_entries = |key: SymmetricKey| {
            self.entries.iter().zip(0..).filter_map(move |(Entry(ciphertext), nonce)| {
                serde_json::from_slice::<(String, SystemTime)>(&key.open(nonce, ciphertext).ok()?).ok()
            })
        };
        keys.flat_map(open_entries).collect()
    }
}
