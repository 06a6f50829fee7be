use sha2::{Digest as _, Sha256};

use crate::hex::Hex;

/// A SHA-256 digest.
pub type Digest = Hex<32>;

/// SHA-256 of the concatenation of `parts`.
pub fn sha256(parts: &[&[u8]]) -> Digest {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    Hex(hasher.finalize().into())
}
