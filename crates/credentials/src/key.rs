//! Completes a new key from its scheme.

use sealpoint_vault::{CredentialSecret, Key, KeyInfo};

use crate::{
    PLACEHOLDER_MARK, find_scheme,
    placeholder::{generate_hex_placeholder, generate_placeholder},
    presets,
};

/// Creates a key with its scheme's protocol and a new placeholder. It is validated when it is added to a vault.
pub fn create_key(info: KeyInfo, secret: CredentialSecret) -> Key {
    let scheme = find_scheme(info.auth()).ok();
    let protocol = scheme.map_or(info.protocol, |scheme| scheme.descriptor().protocol);
    let format = scheme.map(|scheme| scheme.get_placeholder_format(&secret)).unwrap_or_default();
    let prefix = format.prefix_source.and_then(|value| presets::find_longest_prefix(value.expose()));
    let placeholder = generate_placeholder(prefix.unwrap_or_default(), format.length);
    let placeholder = correct_placeholder(&placeholder).unwrap_or(placeholder);
    Key { info: KeyInfo { protocol, placeholder, ..info }, secret }
}

/// Returns a replacement for a placeholder whose service's client accepts only hexadecimal digits.
pub fn correct_placeholder(placeholder: &str) -> Option<String> {
    let (prefix, _) = placeholder.split_once(PLACEHOLDER_MARK)?;
    presets::get_hex_digit_count(prefix).map(|digit_count| generate_hex_placeholder(prefix, digit_count))
}

/// Gives a key without variables its scheme's default variable, unless one of `other_keys` uses it.
pub fn assign_default_variable(key: &mut KeyInfo, other_keys: &[KeyInfo]) {
    if let Some(group) = find_scheme(key.auth()).ok().and_then(|scheme| scheme.variable_group())
        && key.env.is_empty()
        && presets::is_variable_unused(group.default_variable, other_keys)
    {
        key.env.push(group.default_variable.into());
    }
}
