//! Allows one token request at a time for each key, because a provider may revoke a reused refresh token.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::sync::Mutex;

/// A mutex for each key name. Locks and edits do not reset it, because a response can arrive after them.
#[derive(Default)]
pub(crate) struct TokenRequests(HashMap<String, Weak<Mutex<()>>>);

impl TokenRequests {
    pub(crate) fn get_mutex(&mut self, key_name: &str) -> Arc<Mutex<()>> {
        self.0.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = self.0.get(key_name).and_then(Weak::upgrade).unwrap_or_default();
        self.0.insert(key_name.into(), Arc::downgrade(&mutex));
        mutex
    }

    /// The names of the keys that have a token request in progress.
    pub(crate) fn list_active_keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, mutex)| mutex.strong_count() > 0).map(|(key_name, _)| key_name.as_str())
    }
}
