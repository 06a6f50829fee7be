//! A stored key: its policy and its secret.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sealpoint_types::{Origin, Protocol};
use serde::{Deserialize, Serialize};

use crate::{Binding, CredentialSecret, Result, require, validate_name};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Key {
    pub info: KeyInfo,
    pub secret: CredentialSecret,
}

/// Everything about a key except its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyInfo {
    pub name: String,
    /// The only protocol that may use the key, as its auth scheme declares.
    pub protocol: Protocol,
    pub bindings: Vec<Binding>,
    /// The auth scheme of a key that has no bindings, such as an SSH key.
    pub unbound_auth: Option<String>,
    pub per_call: PerCall,
    pub read_only: bool,
    /// PEM certificates that replace the system's trust roots for this key's hosts.
    pub ca: Option<String>,
    /// The environment variables that `sp run` sets to the placeholder.
    pub env: Vec<String>,
    /// Random, and replaced only by a preset update, so it also distinguishes a key from a later one of the same name.
    pub placeholder: String,
    /// Non-secret settings, as the auth scheme declares them.
    pub options: BTreeMap<String, OptionValue>,
    /// An SSH key's public key, as a line of `authorized_keys`.
    pub ssh_public: Option<String>,
    pub added: Timestamp,
    /// How many times the operator has rotated the secret.
    pub rotation_count: u64,
}

/// Which calls need an approval of their own.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PerCall {
    #[default]
    Never,
    Writes,
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OptionValue {
    Text(String),
    List(Vec<String>),
    Flag(bool),
}

impl KeyInfo {
    /// An HTTP key added now, with no bindings and no restrictions.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            protocol: Protocol::Http,
            bindings: Vec::new(),
            unbound_auth: None,
            per_call: PerCall::Never,
            read_only: false,
            ca: None,
            env: Vec::new(),
            placeholder: String::new(),
            options: BTreeMap::new(),
            ssh_public: None,
            added: Timestamp::now(),
            rotation_count: 0,
        }
    }

    /// The auth scheme of the first binding; later bindings may differ. Empty if none is set yet.
    pub fn auth(&self) -> &str {
        self.bindings
            .first()
            .map(|binding| &binding.auth)
            .or(self.unbound_auth.as_ref())
            .map_or("", |auth| auth)
    }

    /// Sets an option. An empty or false value removes it, so that equal settings compare equal.
    pub fn set_option(&mut self, name: &str, value: OptionValue) {
        let is_unset = match &value {
            OptionValue::Text(text) => text.is_empty(),
            OptionValue::List(items) => items.is_empty(),
            OptionValue::Flag(is_set) => !is_set,
        };
        if is_unset {
            self.options.remove(name)
        } else {
            self.options.insert(name.into(), value)
        };
    }

    pub fn text_option(&self, name: &str) -> Option<&str> {
        if let OptionValue::Text(text) = self.options.get(name)? { Some(text) } else { None }
    }

    pub fn list_option(&self, name: &str) -> &[String] {
        if let Some(OptionValue::List(items)) = self.options.get(name) { items } else { &[] }
    }

    pub fn flag_option(&self, name: &str) -> bool {
        self.options.get(name) == Some(&OptionValue::Flag(true))
    }

    /// The origin of an option that holds an HTTP or HTTPS URL.
    pub fn option_origin(&self, name: &str) -> Option<Origin> {
        let url = url::Url::parse(self.text_option(name)?).ok()?;
        Origin::from_url(&url).filter(|_| matches!(url.scheme(), "http" | "https"))
    }

    /// Whether `host` may receive the secret: through a binding, or as a URL option such as a token endpoint.
    pub fn is_sent_to(&self, host: &str) -> bool {
        self.bindings.iter().any(|binding| binding.covers_address(host, binding.origin.port))
            || self
                .options
                .keys()
                .filter_map(|name| self.option_origin(name))
                .any(|origin| origin.host == host)
    }

    /// Checks the rules that hold for every auth scheme.
    pub(crate) fn validate(&self) -> Result<()> {
        validate_name(&self.name)?;
        self.bindings.iter().try_for_each(Binding::validate)?;
        self.env.iter().try_for_each(|variable| validate_variable_name(variable))
    }
}

/// The error omits `name`, which may be a pasted `NAME=secret`.
fn validate_variable_name(name: &str) -> Result<()> {
    require!(
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "--env takes a variable's name alone, such as GITHUB_TOKEN"
    );
    Ok(())
}
