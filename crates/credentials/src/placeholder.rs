//! The non-secret values that an agent holds in place of keys.

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use sealpoint_crypto::Secret;

/// A substring of every placeholder that is not hexadecimal. Test with [`contains_placeholder`].
pub const PLACEHOLDER_MARK: &str = "SEALPOINT";
/// The mark of a hexadecimal placeholder. At 64 bits, no real token contains it by chance.
const HEX_MARK: &str = "5ea1901a75ea1901";
const OPTIONAL_SUFFIX: &str = ".optional";
/// Enough base32 characters to make a collision between two keys unlikely.
const MIN_RANDOM_LENGTH: usize = 7;
const DEFAULT_LENGTH: usize = 40;

/// Clients validate a token's format before sending it, so a placeholder imitates that format.
pub struct PlaceholderFormat<'a> {
    /// If this starts with a prefix that a preset lists, the placeholder does too.
    pub prefix_source: Option<&'a Secret>,
    pub length: usize,
}

impl Default for PlaceholderFormat<'_> {
    fn default() -> Self {
        Self { prefix_source: None, length: DEFAULT_LENGTH }
    }
}

impl<'a> PlaceholderFormat<'a> {
    pub(crate) fn from_token(token: &'a Secret) -> Self {
        Self { prefix_source: Some(token), length: token.expose().len() }
    }
}

/// `prefix` must be one that the provider publishes: any other start of the value could be secret.
pub(crate) fn generate_placeholder(prefix: &str, length: usize) -> String {
    let mut placeholder = format!("{prefix}{PLACEHOLDER_MARK}");
    let length = length.max(placeholder.len() + MIN_RANDOM_LENGTH);
    while placeholder.len() < length {
        placeholder += &BASE32_NOPAD.encode(&sealpoint_crypto::random_bytes::<20>());
    }
    placeholder.truncate(length);
    placeholder
}

/// For a client that accepts only `digit_count` hexadecimal digits after `prefix`.
pub(crate) fn generate_hex_placeholder(prefix: &str, digit_count: usize) -> String {
    let random_digits = HEXLOWER.encode(&sealpoint_crypto::random_bytes::<32>());
    prefix.chars().chain(HEX_MARK.chars().chain(random_digits.chars()).take(digit_count)).collect()
}

pub fn contains_placeholder(text: &str) -> bool {
    text.contains(PLACEHOLDER_MARK) || text.contains(HEX_MARK)
}

/// A bearer token that selects the key, but otherwise counts as no credential: a public host is still reached
/// while the key cannot be used.
pub fn to_optional_placeholder(placeholder: &str) -> String {
    [placeholder, OPTIONAL_SUFFIX].concat()
}

pub fn parse_optional_placeholder(token: &str) -> Option<&str> {
    token.strip_suffix(OPTIONAL_SUFFIX)
}
