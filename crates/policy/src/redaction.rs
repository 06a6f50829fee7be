//! The secrets that the gateway's one redactor covers. Nothing here runs under the policy engine's mutex.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use parking_lot::{Mutex, RwLock};
use percent_encoding::percent_decode_str;
use sealpoint_crypto::{PublicKey, Secret, SymmetricKey};
use sealpoint_redact::{Redactor, SharedRedactor};
use sealpoint_types::{Refusal, RefusalCode};
use sealpoint_vault::Contents;

use crate::{sealed_secrets::SealedSecrets, user_names::list_secret_user_names};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// Allows for clock skew at the target.
const EXPIRY_MARGIN: Duration = Duration::from_mins(10);
const MIN_PURGE_THRESHOLD: usize = 256;

#[derive(Default)]
pub(crate) struct Redaction {
    pub(crate) redactor: SharedRedactor,
    store: Mutex<Store>,
}

#[derive(Default)]
struct Store {
    /// Owned by the unlocked state, so that a lock drops it without waiting for this mutex.
    active: Weak<ActiveSecrets>,
    /// The derived secrets, in the only form in which they outlive a lock.
    sealed: SealedSecrets,
    is_unsaved: bool,
}

pub(crate) struct ActiveSecrets {
    pub(crate) redactor: Arc<RwLock<Redactor>>,
    values: Mutex<Values>,
}

struct Values {
    /// Includes the values from before an edit or removal, which their targets may still accept.
    stored: HashSet<String>,
    sent_forms: HashSet<String>,
    /// Each with its expiry time.
    derived: HashMap<String, SystemTime>,
    /// Expired secrets are removed when `derived` reaches this size.
    purge_threshold: usize,
    recipient: PublicKey,
    sealing_key: SymmetricKey,
}

impl Redaction {
    /// Adds the secrets of `contents` to the active set, and creates that set if the vault is locked.
    pub(crate) fn activate(&self, contents: &Contents) -> Arc<ActiveSecrets> {
        let store = &mut *self.store.lock();
        let active = store.active.upgrade().unwrap_or_else(|| {
            let mut values = Values {
                stored: HashSet::new(),
                sent_forms: HashSet::new(),
                derived: store.sealed.open(&contents.log_keys()),
                purge_threshold: 0,
                recipient: contents.log_recipient(),
                sealing_key: SymmetricKey::generate(),
            };
            let redactor = Arc::new(values.purge_and_rebuild(store).into());
            Arc::new(ActiveSecrets { redactor, values: values.into() })
        });
        store.active = Arc::downgrade(&active);
        active.add_stored(contents);
        active
    }

    /// Does nothing while the vault is locked.
    pub(crate) fn add_stored(&self, contents: &Contents) {
        if let Some(active) = self.store.lock().active.upgrade() {
            active.add_stored(contents);
        }
    }

    pub(crate) fn add_sent_forms(&self, forms: Vec<String>) -> Result<(), Refusal> {
        self.store.lock().active.upgrade().ok_or(RefusalCode::Locked)?.add_sent_forms(forms);
        Ok(())
    }

    pub(crate) fn add_derived(&self, secret: &Secret, expires_at: Option<SystemTime>) -> Result<(), Refusal> {
        let store = &mut *self.store.lock();
        let active = store.active.upgrade().ok_or(RefusalCode::Locked)?;
        let (mut values, value) = (active.values.lock(), secret.expose());
        let expires_at = expires_at.unwrap_or_else(|| SystemTime::now() + DEFAULT_LIFETIME);
        let known_expiry = values.derived.get(value).copied();
        if known_expiry
            .is_some_and(|known| expires_at.duration_since(known).unwrap_or_default() < EXPIRY_MARGIN)
        {
            return Ok(());
        }
        values.derived.insert(value.into(), expires_at);
        store.sealed.append(&values.sealing_key, value, expires_at);
        store.is_unsaved = true;
        if store.sealed.count_entries() >= values.purge_threshold {
            let rebuilt = values.purge_and_rebuild(store);
            *active.redactor.write() = rebuilt;
        } else if known_expiry.is_none() {
            active.redactor.write().add_secrets([value]);
        }
        Ok(())
    }

    pub(crate) fn restore_sealed(&self, sealed: SealedSecrets) {
        self.store.lock().sealed = sealed;
    }

    pub(crate) fn mark_unsaved(&self) {
        self.store.lock().is_unsaved = true;
    }

    pub(crate) fn take_unsaved_sealed(&self) -> Option<SealedSecrets> {
        let mut store = self.store.lock();
        std::mem::take(&mut store.is_unsaved).then(|| store.sealed.clone())
    }
}

impl ActiveSecrets {
    fn add_stored(&self, contents: &Contents) {
        let proxy_user_info = contents.settings.upstream_proxy.as_deref().and_then(|url| {
            Some(percent_decode_str(url.split_once("://")?.1.rsplit_once('@')?.0).decode_utf8_lossy())
        });
        let proxy_password =
            proxy_user_info.as_deref().and_then(|user_info| Some(user_info.split_once(':')?.1));
        let secrets = contents.keys.iter().flat_map(|key| key.secret.secrets()).map(Secret::expose);
        let user_names: Vec<_> = contents.keys.iter().flat_map(list_secret_user_names).collect();
        let secrets = secrets.chain(user_names.iter().map(Secret::expose));
        let mut values = self.values.lock();
        let added: Vec<_> =
            secrets.chain(proxy_password).filter(|value| !values.stored.contains(*value)).collect();
        values.stored.extend(added.iter().copied().map(String::from));
        self.redactor.write().add_secrets(added);
        drop(values);
        self.add_sent_forms(
            proxy_password.and(proxy_user_info.as_deref()).map(String::from).into_iter().collect(),
        );
    }

    fn add_sent_forms(&self, mut forms: Vec<String>) {
        let mut values = self.values.lock();
        forms.retain(|form| values.sent_forms.insert(form.clone()));
        if !forms.is_empty() {
            self.redactor.write().add_literals(forms.iter().map(String::as_str));
        }
    }
}

impl Values {
    /// Removes the expired secrets, seals the others under a new key, and returns a redactor for all values.
    fn purge_and_rebuild(&mut self, store: &mut Store) -> Redactor {
        let oldest_expiry = SystemTime::now() - EXPIRY_MARGIN * 2;
        self.derived.retain(|_, expires_at| *expires_at > oldest_expiry);
        // In proportion to the cost of a rebuild, so that the amortized cost of an addition is constant.
        self.purge_threshold = (2 * self.derived.len() + self.stored.len()).max(MIN_PURGE_THRESHOLD);
        store.is_unsaved |= store.sealed.count_entries() > 0;
        (store.sealed, self.sealing_key) = SealedSecrets::create(&self.recipient);
        self.derived
            .iter()
            .for_each(|(value, expires_at)| store.sealed.append(&self.sealing_key, value, *expires_at));
        let mut redactor = Redactor::default();
        redactor.add_secrets(self.stored.iter().chain(self.derived.keys()).map(String::as_str));
        redactor.add_literals(self.sent_forms.iter().map(String::as_str));
        redactor
    }
}
