//! Keeps the user name of Basic authentication from agents, because some services take the key there.

use std::sync::Arc;

use sealpoint_crypto::Secret;
use sealpoint_vault::{Key, KeyInfo};
use serde::Serializer;

const BASIC_SCHEME: &str = "basic";
/// The shortest value that is taken for a generated token.
const MIN_TOKEN_LENGTH: usize = 16;

/// Returns `key` without its user names and its scheme options, which include an OAuth client's user name.
pub(crate) fn to_agent_view(key: &KeyInfo) -> KeyInfo {
    let mut view = key.clone();
    view.options.clear();
    for binding in view.bindings.iter_mut().filter(|binding| parse_user_name(&binding.auth).is_some()) {
        binding.auth = BASIC_SCHEME.into();
    }
    view
}

pub(crate) fn serialize_agent_views<S: Serializer>(
    keys: &[Arc<KeyInfo>],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(|key| to_agent_view(key)))
}

/// Returns the user names that must be redacted: those that look like a token while the password does not.
/// Others, such as account IDs and email addresses, are ordinary data in responses.
pub(crate) fn list_secret_user_names(key: &Key) -> impl Iterator<Item = Secret> {
    let has_token_password = key.secret.secrets().any(|password| password.expose().len() >= MIN_TOKEN_LENGTH);
    let user_names = key.info.bindings.iter().filter_map(|binding| parse_user_name(&binding.auth));
    user_names
        .filter(move |name| !has_token_password && name.len() >= MIN_TOKEN_LENGTH && !name.contains('@'))
        .map(Secret::new)
}

fn parse_user_name(auth: &str) -> Option<&str> {
    auth.strip_prefix(BASIC_SCHEME)?.strip_prefix(':')
}
