//! Version 1. Frozen: do not change a name, a type or the order of fields.

use std::path::PathBuf;

use jiff::Timestamp;
use sealpoint_crypto::{Digest, Hex, PrivateKey, PublicKey, Secret, SigningKey, VerifyingKey, base64};
use serde::{Deserialize, Serialize};

/// The second line of the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Envelope {
    pub(crate) root: VerifyingKey,
    pub(crate) slots: Vec<Slot>,
    pub(crate) salt: Hex<32>,
    #[serde(with = "base64")]
    pub(crate) contents: Vec<u8>,
}

/// Unknown fields are passed to `method`, which denies them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) id: Hex<4>,
    #[serde(flatten)]
    pub(crate) method: Method,
    pub(crate) added: Timestamp,
    pub(crate) public: PublicKey,
    /// An encrypted [`SlotSecret`].
    #[serde(with = "base64")]
    pub(crate) inner: Vec<u8>,
    pub(crate) capsule: Hex<32>,
    #[serde(with = "base64")]
    pub(crate) data_key: Vec<u8>,
}

/// Hardware slot keys are derived from this enum's JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Method {
    Passphrase { salt: Hex<16>, cost: Cost },
    // A unit variant would ignore unknown fields.
    Recovery {},
    Passkey { name: String, credential: serde_json::Value, salt: Hex<32> },
    Plugin { path: PathBuf, sha256: Digest, identity: String, stanzas: Vec<(Vec<String>, String)> },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cost {
    pub(crate) memory_kib: u32,
    pub(crate) passes: u32,
    pub(crate) lanes: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlotSecret {
    pub(crate) private: PrivateKey,
    /// Pins the vault's root key. Without it, anyone could encrypt a vault of their own to the slot.
    pub(crate) root: VerifyingKey,
}

#[derive(Deserialize)]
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
pub(crate) struct Settings {
    pub(crate) on_screen_lock: OnScreenLock,
    pub(crate) auto_lock: std::time::Duration,
    pub(crate) approval_wait: std::time::Duration,
    pub(crate) upstream_proxy: Option<String>,
    pub(crate) no_proxy: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnScreenLock {
    Lock,
    Continue,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Key {
    pub(crate) name: String,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) per_call: PerCall,
    pub(crate) read_only: bool,
    pub(crate) ca: Option<String>,
    pub(crate) env: Vec<String>,
    pub(crate) placeholder: String,
    pub(crate) oauth: Option<OAuthClient>,
    pub(crate) ssh_public: Option<String>,
    pub(crate) added: Timestamp,
    pub(crate) material: Material,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Binding {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls: bool,
    pub(crate) path: String,
    pub(crate) auth: String,
    pub(crate) public: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PerCall {
    Never,
    Writes,
    Always,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuthClient {
    pub(crate) token_url: String,
    pub(crate) client_id: String,
    pub(crate) scopes: Vec<String>,
    pub(crate) secret_in_body: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Material {
    Token(Secret),
    Aws { access_key_id: Secret, secret_access_key: Secret, session_token: Option<Secret> },
    Oauth { client_secret: Option<Secret>, refresh_token: Option<Secret> },
    Ssh(Secret),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SshHost {
    pub(crate) alias: String,
    pub(crate) user: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) key: String,
    pub(crate) host_keys: Vec<String>,
    pub(crate) host_cas: Vec<String>,
    pub(crate) jump: Option<String>,
}
