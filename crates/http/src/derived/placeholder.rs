//! A derived credential's placeholder is its key's placeholder and a random suffix. It therefore selects that key
//! with no stored state, also while the vault is locked.

use sealpoint_crypto::Hex;

const SEPARATOR: &str = "ISSUED";
const RANDOM_BYTES: usize = 10;
const SUFFIX_LENGTH: usize = SEPARATOR.len() + 2 * RANDOM_BYTES;

pub(super) fn generate_placeholder(key_placeholder: &str) -> String {
    format!("{key_placeholder}{SEPARATOR}{}", Hex::<RANDOM_BYTES>::random().to_string().to_uppercase())
}

/// Finds a derived placeholder of the given key in `text`. A truncated one is returned too, so that it is not
/// taken for the key's own.
pub(super) fn find_placeholder<'a>(text: &'a str, key_placeholder: &str) -> Option<&'a str> {
    let mut candidates = text.match_indices(key_placeholder).map(|(start, _)| &text[start..]);
    let rest = candidates.find(|rest| rest[key_placeholder.len()..].starts_with(SEPARATOR))?;
    Some(&rest[..rest.floor_char_boundary(key_placeholder.len() + SUFFIX_LENGTH)])
}

/// A test that needs no lock, and has false positives.
pub(super) fn may_contain_placeholder(body: &[u8]) -> bool {
    String::from_utf8_lossy(body).contains(SEPARATOR)
}

/// Whether `text` contains the key's placeholder other than as the start of a derived one.
pub(super) fn contains_key_placeholder(text: &str, key_placeholder: &str) -> bool {
    text.split(key_placeholder).skip(1).any(|rest| !rest.starts_with(SEPARATOR))
}

/// The parts of `text` that can distinguish derived placeholders of one key.
pub(crate) fn find_suffix(text: &str) -> String {
    text.split(SEPARATOR).skip(1).map(|rest| &rest[..rest.floor_char_boundary(2 * RANDOM_BYTES)]).collect()
}
