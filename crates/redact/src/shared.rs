//! A handle to the one redactor of a gateway.

use std::{collections::HashSet, fmt, sync::Arc};

use parking_lot::{Mutex, RwLock};

use crate::redactor::Redactor;

const MAX_SOURCES: usize = 4096;

/// Every clone sees additions and replacements. No clone keeps the secrets in memory after [`Self::clear`].
#[derive(Clone, Default)]
pub struct SharedRedactor {
    current: Arc<Mutex<Option<Arc<RwLock<Redactor>>>>>,
    /// The hosts whose data reached an agent with a marker in it.
    sources: Arc<Mutex<HashSet<String>>>,
    is_optional: bool,
}

/// The redactor was cleared, so the data cannot be checked.
#[derive(Debug)]
pub struct RedactorUnavailable;

impl SharedRedactor {
    pub fn install(&self, redactor: Arc<RwLock<Redactor>>) {
        let _previous = self.current.lock().replace(redactor);
    }

    /// Does not wait for a scan or an addition in progress.
    pub fn clear(&self) {
        let _previous = self.current.lock().take();
    }

    /// Returns a handle for traffic without a key. After [`Self::clear`] it redacts nothing instead of failing.
    pub fn to_optional(&self) -> Self {
        Self { is_optional: true, ..self.clone() }
    }

    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    pub fn is_installed(&self) -> bool {
        self.current.lock().is_some()
    }

    pub fn record_redacted_source(&self, address: &str) {
        let mut sources = self.sources.lock();
        if sources.len() < MAX_SOURCES {
            sources.insert(address.into());
        }
    }

    pub fn is_redacted_source(&self, address: &str) -> bool {
        self.sources.lock().contains(address)
    }

    pub fn has_redacted_source(&self) -> bool {
        !self.sources.lock().is_empty()
    }

    /// Call it after the data has arrived, so that it covers every secret that the peer could have seen.
    pub fn with<T>(&self, scan: impl FnOnce(&Redactor) -> T) -> Result<T, RedactorUnavailable> {
        let current = self.current.lock().clone();
        match current {
            Some(redactor) => Ok(scan(&redactor.read())),
            None if self.is_optional => Ok(scan(&Redactor::default())),
            None => Err(RedactorUnavailable),
        }
    }
}

impl fmt::Display for RedactorUnavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the vault was locked, so the response cannot be checked for secrets")
    }
}

impl std::error::Error for RedactorUnavailable {}
