//! Version 2: required features, and keys whose shape does not depend on their auth scheme.
//!
//! Frozen, except that a feature may add a field or a variant that is absent while the feature is unused.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sealpoint_crypto::{Digest, Hex, PrivateKey, Secret, SigningKey, VerifyingKey, base64};
use serde::{Deserialize, Serialize};

pub(crate) use super::v1::{Binding, OnScreenLock, PerCall, Settings, Slot, SshHost};

pub(crate) const VERSION: u32 = 2;

/// The second line of the file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Envelope {
    pub(crate) root: VerifyingKey,
    pub(crate) required_features: Vec<String>,
    pub(crate) slots: Vec<Slot>,
    pub(crate) salt: Hex<32>,
    #[serde(with = "base64")]
    pub(crate) contents: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Contents {
    pub(crate) generation: u64,
    pub(crate) root: SigningKey,
    pub(crate) log_key: PrivateKey,
    pub(crate) earlier_log_keys: Vec<PrivateKey>,
    pub(crate) anchor: Option<String>,
    pub(crate) quarantine: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) pin: Option<Secret>,
    pub(crate) keys: Vec<Key>,
    pub(crate) hosts: Vec<SshHost>,
    pub(crate) approved_programs: Vec<Digest>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Key {
    pub(crate) name: String,
    pub(crate) protocol: Protocol,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) unbound_auth: Option<String>,
    pub(crate) per_call: PerCall,
    pub(crate) read_only: bool,
    pub(crate) ca: Option<String>,
    pub(crate) env: Vec<String>,
    pub(crate) placeholder: String,
    pub(crate) options: BTreeMap<String, OptionValue>,
    pub(crate) ssh_public: Option<String>,
    pub(crate) added: Timestamp,
    pub(crate) rotation_count: u64,
    pub(crate) secrets: BTreeMap<String, Secret>,
    pub(crate) identifiers: BTreeMap<String, Secret>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Http,
    Ssh,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum OptionValue {
    Text(String),
    List(Vec<String>),
    Flag(bool),
}
