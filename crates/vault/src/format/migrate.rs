//! The migration chain: each version converts to the next one, in memory.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{v1, v2};
use crate::{Error, Result};

pub(crate) fn parse_envelope(version: u32, json: &[u8]) -> Result<v2::Envelope> {
    parse_as_latest::<v1::Envelope, _>(version, json, "header")
}

pub(crate) fn parse_contents(version: u32, json: &[u8]) -> Result<v2::Contents> {
    parse_as_latest::<v1::Contents, _>(version, json, "encrypted data")
}

/// The parser's message is discarded, because it can quote a secret.
fn parse_as_latest<V1, V2>(version: u32, json: &[u8], section: &'static str) -> Result<V2>
where
    V1: DeserializeOwned + Into<V2>,
    V2: DeserializeOwned,
{
    let parsed = match version {
        1 => serde_json::from_slice(json).map(V1::into),
        v2::VERSION => serde_json::from_slice(json),
        _ => return Err(Error::UnsupportedVersion(version)),
    };
    parsed.map_err(|_| Error::UnknownData(section))
}

impl From<v1::Envelope> for v2::Envelope {
    fn from(v1::Envelope { root, slots, salt, contents }: v1::Envelope) -> Self {
        Self { root, required_features: Vec::new(), slots, salt, contents }
    }
}

impl From<v1::Contents> for v2::Contents {
    fn from(old: v1::Contents) -> Self {
        Self {
            generation: old.generation,
            root: old.root,
            log_key: old.log_key,
            earlier_log_keys: old.earlier_log_keys,
            anchor: old.anchor,
            quarantine: old.quarantine,
            settings: old.settings,
            pin: old.pin,
            keys: old.keys.into_iter().map(Into::into).collect(),
            hosts: old.hosts,
            approved_programs: old.approved_programs,
        }
    }
}

impl From<v1::Key> for v2::Key {
    fn from(old: v1::Key) -> Self {
        let (mut identifiers, mut protocol, mut unbound_auth) = (BTreeMap::new(), v2::Protocol::Http, None);
        let secrets = match old.material {
            v1::Material::Token(value) => collect_fields([("value", Some(value))]),
            v1::Material::Aws { access_key_id, secret_access_key, session_token } => {
                identifiers = collect_fields([("access_key_id", Some(access_key_id))]);
                collect_fields([
                    ("secret_access_key", Some(secret_access_key)),
                    ("session_token", session_token),
                ])
            }
            v1::Material::Oauth { client_secret, refresh_token } => {
                collect_fields([("client_secret", client_secret), ("refresh_token", refresh_token)])
            }
            v1::Material::Ssh(private_key) => {
                (protocol, unbound_auth) = (v2::Protocol::Ssh, Some("ssh".into()));
                collect_fields([("private_key", Some(private_key))])
            }
        };
        Self {
            name: old.name,
            protocol,
            bindings: old.bindings,
            unbound_auth,
            per_call: old.per_call,
            read_only: old.read_only,
            ca: old.ca,
            env: old.env,
            placeholder: old.placeholder,
            options: old.oauth.map(convert_oauth_client).unwrap_or_default(),
            ssh_public: old.ssh_public,
            added: old.added,
            rotation_count: 0,
            secrets,
            identifiers,
        }
    }
}

fn convert_oauth_client(client: v1::OAuthClient) -> BTreeMap<String, v2::OptionValue> {
    let v1::OAuthClient { token_url, client_id, scopes, secret_in_body } = client;
    let options = [
        ("token_url", Some(v2::OptionValue::Text(token_url))),
        ("client_id", (!client_id.is_empty()).then_some(v2::OptionValue::Text(client_id))),
        ("scopes", (!scopes.is_empty()).then_some(v2::OptionValue::List(scopes))),
        ("secret_in_body", secret_in_body.then_some(v2::OptionValue::Flag(true))),
    ];
    collect_fields(options)
}

fn collect_fields<T, const N: usize>(fields: [(&str, Option<T>); N]) -> BTreeMap<String, T> {
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
