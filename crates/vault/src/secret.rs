//! The part of a key that never leaves the gateway.

use std::{collections::BTreeMap, sync::Arc};

use sealpoint_crypto::Secret;
use serde::{Deserialize, Serialize};

/// Named fields, as the key's auth scheme declares them. Cloning does not copy the values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CredentialSecret(Arc<BTreeMap<String, Field>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Field {
    value: Secret,
    is_identifier: bool,
}

impl CredentialSecret {
    /// Adds a field whose value is redacted from responses.
    pub fn with_secret(self, name: &str, value: Secret) -> Self {
        self.with_field(name, Field { value, is_identifier: false })
    }

    /// Adds a field that names the credential but grants nothing, such as an access key ID. It is not redacted.
    pub fn with_identifier(self, name: &str, value: Secret) -> Self {
        self.with_field(name, Field { value, is_identifier: true })
    }

    pub fn get(&self, name: &str) -> Option<&Secret> {
        self.0.get(name).map(|field| &field.value)
    }

    /// Every field, ordered by name.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.0.iter().map(|(name, field)| (name.as_str(), &field.value))
    }

    pub fn is_identifier(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|field| field.is_identifier)
    }

    /// The values that must be redacted from responses.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.0.values().filter(|field| !field.is_identifier).map(|field| &field.value)
    }

    /// Sets the field `name` to `new` if it equals `expected`, and returns whether it did.
    pub fn compare_and_swap(&mut self, name: &str, expected: &Secret, new: &Secret) -> bool {
        let field = Arc::make_mut(&mut self.0).get_mut(name).filter(|field| field.value == *expected);
        field.map(|field| field.value = new.clone()).is_some()
    }

    pub(crate) fn apply_patch(&mut self, new_fields: Self, removed_fields: &[String]) {
        let fields = Arc::make_mut(&mut self.0);
        fields.retain(|name, _| !removed_fields.contains(name));
        fields.extend(Arc::unwrap_or_clone(new_fields.0));
    }

    fn with_field(mut self, name: &str, field: Field) -> Self {
        Arc::make_mut(&mut self.0).insert(name.into(), field);
        self
    }
}
