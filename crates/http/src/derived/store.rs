//! The derived credentials of one key. A lock, or a change to the key, drops them.

use std::{
    collections::{BTreeMap, HashMap},
    mem::discriminant,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use sealpoint_crypto::Secret;
use sealpoint_policy::Permit;
use sealpoint_types::{Refusal, RefusalCode};
use sealpoint_vault::CredentialSecret;

use super::placeholder::generate_placeholder;

/// For each key and each variant of [`DerivedCredential`]. Only superseded cookie values are evicted.
const MAX_COUNT: usize = 4096;
const MAX_TOTAL_BYTES: usize = 8 << 20;
const MAX_CREDENTIAL_BYTES: usize = 16 << 10;
const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);
/// Leaves the decision on a credential's last moments to the target.
const EXPIRY_MARGIN: Duration = Duration::from_mins(5);
const MIN_TOKEN_RUN_LENGTH: usize = 16;
const MIN_TOKEN_CLASS_CHANGES: usize = 5;

#[derive(Clone, PartialEq)]
pub(super) enum DerivedCredential {
    Aws(CredentialSecret),
    AccessToken(Secret),
    /// `endpoint` is the origin and path that issued the token.
    RefreshToken {
        value: Secret,
        endpoint: String,
    },
    Cookie {
        name: String,
        value: Secret,
    },
}

/// Stores a credential that has an optional lifetime, and returns its placeholder.
pub(super) type StoreCredential<'a> =
    dyn FnMut(DerivedCredential, Option<Duration>) -> Result<String, Refusal> + 'a;

#[derive(Default)]
struct Store(Mutex<HashMap<String, Entry>>);

struct Entry {
    credential: DerivedCredential,
    expires_at: SystemTime,
    issued_at: Instant,
}

impl DerivedCredential {
    fn list_secrets(&self) -> Vec<&Secret> {
        match self {
            Self::Aws(secret) => secret.secrets().collect(),
            Self::Cookie { value, .. } if !is_token_like(value.expose()) => Vec::new(),
            Self::AccessToken(value) | Self::RefreshToken { value, .. } | Self::Cookie { value, .. } => {
                vec![value]
            }
        }
    }

    fn count_bytes(&self) -> usize {
        match self {
            Self::Aws(secret) => secret.fields().map(|(_, value)| value.expose().len()).sum(),
            Self::AccessToken(value) => value.expose().len(),
            Self::RefreshToken { value, endpoint: text } | Self::Cookie { value, name: text } => {
                value.expose().len() + text.len()
            }
        }
    }
}

/// Distinguishes a random value from a name, an address or a date, which ordinary responses contain too. It has a
/// long alphanumeric run, or alternates often between digits, lowercase and uppercase.
fn is_token_like(value: &str) -> bool {
    let list_runs = || value.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let get_class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let class_changes =
        list_runs().flat_map(|run| run.windows(2)).filter(|pair| get_class(pair[0]) != get_class(pair[1]));
    list_runs().any(|run| run.len() >= MIN_TOKEN_RUN_LENGTH)
        || class_changes.count() >= MIN_TOKEN_CLASS_CHANGES
}

/// Keeps `credential`, has it redacted from all responses, and returns its placeholder.
pub(super) fn store_credential(
    permit: &mut Permit,
    credential: DerivedCredential,
    lifetime: Option<Duration>,
) -> Result<String, Refusal> {
    let expires_at = SystemTime::now() + lifetime.unwrap_or(MAX_LIFETIME).min(MAX_LIFETIME) + EXPIRY_MARGIN;
    let (store, _) = permit.get_key_state::<Store>()?;
    let placeholder = store.insert(&permit.key().placeholder, &credential, expires_at)?;
    for secret in credential.list_secrets() {
        permit.register_derived_secret(secret, Some(expires_at))?;
    }
    permit.result.issued += 1;
    Ok(placeholder)
}

pub(super) fn find_credential(
    permit: &Permit,
    placeholder: &str,
) -> Result<Option<DerivedCredential>, Refusal> {
    let (store, _) = permit.get_key_state::<Store>()?;
    let entries = store.0.lock();
    let entry = entries.get(placeholder).filter(|entry| SystemTime::now() < entry.expires_at);
    Ok(entry.map(|entry| entry.credential.clone()))
}

/// Removes the oldest value of the cookie name that has the most values, unless it is that name's only one.
fn evict_cookie(entries: &mut HashMap<String, Entry>) -> Option<Entry> {
    let mut values_by_name = BTreeMap::<&str, Vec<(Instant, &String)>>::new();
    for (placeholder, entry) in entries.iter() {
        if let DerivedCredential::Cookie { name, .. } = &entry.credential {
            values_by_name.entry(name.as_str()).or_default().push((entry.issued_at, placeholder));
        }
    }
    let values = values_by_name.into_values().max_by_key(Vec::len).filter(|values| values.len() > 1)?;
    let placeholder = values.into_iter().min()?.1.clone();
    entries.remove(&placeholder)
}

impl Store {
    fn insert(
        &self,
        key_placeholder: &str,
        credential: &DerivedCredential,
        expires_at: SystemTime,
    ) -> Result<String, Refusal> {
        let (mut entries, now, size) = (self.0.lock(), SystemTime::now(), credential.count_bytes());
        if size > MAX_CREDENTIAL_BYTES {
            return Err(withheld_error(format!("it has {size} bytes, and the limit is 16 KiB")));
        }
        entries.retain(|_, entry| now < entry.expires_at);
        let (mut count, mut total_bytes) = (0, size);
        for (placeholder, entry) in entries.iter_mut() {
            if discriminant(&entry.credential) == discriminant(credential) {
                let entry_size = entry.credential.count_bytes();
                if entry_size == size && entry.credential == *credential {
                    entry.expires_at = entry.expires_at.max(expires_at);
                    entry.issued_at = Instant::now();
                    return Ok(placeholder.clone());
                }
                (count, total_bytes) = (count + 1, total_bytes + entry_size);
            }
        }
        let is_cookie = matches!(credential, DerivedCredential::Cookie { .. });
        while count >= MAX_COUNT || total_bytes > MAX_TOTAL_BYTES {
            let Some(evicted) = is_cookie.then(|| evict_cookie(&mut entries)).flatten() else {
                return Err(withheld_error(format!(
                    "the key has {count} of this kind, and the limit is {MAX_COUNT} or 8 MiB until the next lock"
                )));
            };
            (count, total_bytes) = (count - 1, total_bytes - evicted.credential.count_bytes());
        }
        let placeholder = generate_placeholder(key_placeholder);
        entries.insert(
            placeholder.clone(),
            Entry { credential: credential.clone(), expires_at, issued_at: Instant::now() },
        );
        Ok(placeholder)
    }
}

pub(super) fn withheld_error(reason: impl std::fmt::Display) -> Refusal {
    let cause = format!("The response was withheld, because the credential in it cannot be kept: {reason}");
    Refusal::new(RefusalCode::Interrupted, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_applies_to_each_kind_and_expired_entries_are_dropped() {
        let (store, valid_until) = (Store::default(), SystemTime::now() + MAX_LIFETIME);
        let token = |index: usize| DerivedCredential::AccessToken(Secret::new(format!("{index:016384}")));
        store.insert("P", &token(9999), SystemTime::UNIX_EPOCH).unwrap();
        // Distinct lengths keep the comparisons short.
        let short_token = |length| DerivedCredential::AccessToken(Secret::new("x".repeat(length)));
        let stored_count = (1..=MAX_COUNT + 1)
            .take_while(|length| store.insert("P", &short_token(*length), valid_until).is_ok())
            .count();
        assert_eq!(stored_count, MAX_COUNT - 1, "lengths 1 to 4095 are the most that fit in 8 MiB");
        assert_eq!(
            store.insert("P", &short_token(7), valid_until),
            store.insert("P", &short_token(7), valid_until)
        );
        let cookie = DerivedCredential::Cookie { name: "session".into(), value: Secret::new("value") };
        assert!(store.insert("P", &cookie, valid_until).is_ok());
    }
}
