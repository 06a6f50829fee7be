//! Form fields submitted by the page.

use std::{fmt::Display, str::FromStr};

use sealpoint_client::{Error, Result};
use sealpoint_crypto::{Digest, Secret, sha256};
use serde::{Deserialize, Serialize};

/// Name-value pairs in document order. Not `Debug`, because values may be secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Form(Vec<(String, Secret)>);

impl Form {
    /// Returns the trimmed value, or an empty string if the field is missing.
    pub(crate) fn get_text(&self, name: &str) -> &str {
        self.get_all(name).next().unwrap_or("")
    }

    pub(crate) fn get_all(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = self.0.iter().filter(move |(field_name, _)| field_name == name);
        values.map(|(_, value)| value.expose().trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'))
    }

    pub(crate) fn get_non_empty(&self, name: &str) -> Option<&str> {
        Some(self.get_text(name)).filter(|text| !text.is_empty())
    }

    pub(crate) fn is_checked(&self, name: &str) -> bool {
        self.get_non_empty(name).is_some()
    }

    pub(crate) fn get_secret(&self, name: &str) -> Option<Secret> {
        self.get_non_empty(name).map(Secret::new)
    }

    /// Splits the value at whitespace and commas.
    pub(crate) fn get_list(&self, name: &str) -> Vec<String> {
        let words = self.get_text(name).split(|c: char| c.is_whitespace() || c == ',');
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get_text(name).parse().map_err(|reason| Error::failed(format!("invalid {name}: {reason}")))
    }

    pub(crate) fn parse_optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.get_non_empty(name).map(|_| self.parse(name)).transpose()
    }

    /// Identifies the exact form contents, to bind a passkey challenge to them.
    pub(crate) fn digest(&self) -> Digest {
        sha256(&[&serde_json::to_vec(self).expect("a form contains only strings")])
    }
}
