//! The secrets of an unlocked vault. Dropped on lock.

use std::collections::HashMap;

use http::Extensions;
use sealpoint_crypto::Secret;
use sealpoint_types::RefusalCode;
use sealpoint_vault::{CredentialSecret, Key};
use tokio::sync::oneshot;

use crate::revocation::RevocationScope;

/// A request to set the secret field `field` of `key` to `new` if it is still `old`, because a provider rotated it.
pub struct SecretReplacement {
    pub key: String,
    pub field: &'static str,
    pub old: Secret,
    pub new: Secret,
    pub saved: oneshot::Sender<Result<(), String>>,
}

#[derive(Default)]
pub(crate) struct Keyring {
    loaded: HashMap<String, LoadedCredential>,
}

pub(crate) struct LoadedCredential {
    key: Key,
    /// Protocol state for this key that is shared across sessions, such as an access token.
    pub(crate) shared: Extensions,
    /// For work that belongs to the key rather than to one caller, such as a token refresh.
    pub(crate) revocation: RevocationScope,
    /// The secret before a provider last rotated one of its fields. The stored vault may still contain it.
    previous_secret: Option<CredentialSecret>,
}

impl Keyring {
    /// Loads the vault's `keys`, and returns the names of those that were changed or removed.
    pub(crate) fn replace(&mut self, keys: &[Key]) -> Vec<String> {
        let mut old = std::mem::take(&mut self.loaded);
        for key in keys {
            let name = key.info.name.clone();
            let is_unchanged = old.get(&name).is_some_and(|loaded| loaded.matches_stored(key));
            let loaded = is_unchanged
                .then(|| old.remove(&name))
                .flatten()
                .unwrap_or_else(|| LoadedCredential::new(key));
            self.loaded.insert(name, loaded);
        }
        old.values().for_each(|loaded| loaded.revocation.revoke(RefusalCode::Busy));
        old.into_keys().collect()
    }

    pub(crate) fn revoke_all(self, reason: RefusalCode) {
        self.loaded.values().for_each(|loaded| loaded.revocation.revoke(reason));
    }

    pub(crate) fn get(&mut self, name: &str) -> Option<&mut LoadedCredential> {
        self.loaded.get_mut(name)
    }

    /// Adopts the new value of a rotated field, unless the operator has replaced that field meanwhile.
    pub(crate) fn apply_replacement(
        &mut self,
        SecretReplacement { key, field, old, new, .. }: &SecretReplacement,
    ) {
        let Some(loaded) = self.loaded.get_mut(key) else { return };
        let secret_before = loaded.key.secret.clone();
        if loaded.key.secret.compare_and_swap(field, old, new) {
            loaded.previous_secret = Some(secret_before);
        }
    }
}

impl LoadedCredential {
    fn new(key: &Key) -> Self {
        Self {
            key: key.clone(),
            shared: Extensions::new(),
            revocation: RevocationScope::default(),
            previous_secret: None,
        }
    }

    pub(crate) fn secret(&self) -> &CredentialSecret {
        &self.key.secret
    }

    fn matches_stored(&self, stored: &Key) -> bool {
        let is_save_pending = self.previous_secret.as_ref() == Some(&stored.secret);
        self.key.info == stored.info && (is_save_pending || *self.secret() == stored.secret)
    }
}
