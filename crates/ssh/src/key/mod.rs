//! Generates and imports private keys, and signs with them.

mod decode;
mod pem;

pub use decode::KeyError;
use decode::decode_private_key;
use russh::keys::{
    Algorithm, HashAlg, PrivateKey, PublicKey,
    signature::Signer,
    ssh_key::{LineEnding, Signature, private::Ed25519Keypair},
};
use sealpoint_credentials::schemes::ssh::PRIVATE_KEY;
use sealpoint_crypto::Secret;
use sealpoint_vault::CredentialSecret;

const MIN_RSA_BITS: u32 = 2048;
/// Exceeds the stack depth of parsing a key and signing with it.
const ZEROIZE_STACK_BYTES: usize = 256 << 10;

/// A key in the vault's storage format.
pub struct StoredKey {
    pub secret: CredentialSecret,
    /// A line for `authorized_keys`.
    pub public_key: String,
}

impl StoredKey {
    /// Generates an Ed25519 key, with `name` in the public key's comment.
    pub fn generate(name: &str) -> Self {
        let key = Ed25519Keypair::from_seed(&sealpoint_crypto::random_bytes());
        Self::from_private_key(key.into(), name).expect("an Ed25519 key can be encoded")
    }

    /// Parses an OpenSSH, PEM, PKCS#8 or PuTTY key. `passphrase` is ignored if the key is not encrypted.
    pub fn import(name: &str, text: &str, passphrase: Option<&Secret>) -> Result<Self, KeyError> {
        let passphrase = passphrase.map(Secret::expose);
        let text = text.trim_start_matches('\u{feff}').trim();
        let key = if text.starts_with("PuTTY-User-Key-File-") {
            let text = text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n");
            decode_private_key(&text, !text.contains("Encryption: none"), passphrase)?
        } else {
            pem::PemBlock::find(text)?.decode(passphrase)?
        };
        let is_supported = match key.algorithm() {
            Algorithm::Ed25519 | Algorithm::Ecdsa { .. } => true,
            _ => key.key_data().rsa().is_some_and(|rsa| rsa.key_size() >= MIN_RSA_BITS),
        };
        if !is_supported {
            return Err(KeyError::Unsupported);
        }
        // A test signature detects a corrupt key before its first login.
        sign(&key, Some(HashAlg::Sha256), b"trial").ok_or(KeyError::Damaged)?;
        Self::from_private_key(key, name).ok_or(KeyError::Damaged)
    }

    fn from_private_key(mut key: PrivateKey, name: &str) -> Option<Self> {
        key.set_comment(format!("sealpoint:{name}"));
        let secret = PRIVATE_KEY.to_secret(Secret::new(key.to_openssh(LineEnding::LF).ok()?.as_str()));
        Some(Self { secret, public_key: key.public_key().to_openssh().ok()? })
    }
}

pub(crate) fn derive_public_key(secret: &CredentialSecret) -> Option<PublicKey> {
    with_parsed_key(secret, |key| Some(key.public_key().clone()))
}

/// `hash` applies only to RSA keys.
pub(crate) fn sign_message(
    secret: &CredentialSecret,
    hash: Option<HashAlg>,
    message: &[u8],
) -> Option<Signature> {
    with_parsed_key(secret, |key| sign(key, hash, message))
}

/// Zeroizes the stack afterwards: each move of a parsed key leaves a copy that would survive a lock.
fn with_parsed_key<T>(
    secret: &CredentialSecret,
    operation: impl FnOnce(&PrivateKey) -> Option<T>,
) -> Option<T> {
    #[inline(never)]
    fn run_in_own_frame<T>(text: &Secret, operation: impl FnOnce(&PrivateKey) -> Option<T>) -> Option<T> {
        operation(&PrivateKey::from_openssh(text.expose()).ok()?)
    }
    let text = secret.get(PRIVATE_KEY.name)?;
    let result = run_in_own_frame(text, operation);
    zeroize::zeroize_stack::<ZEROIZE_STACK_BYTES>();
    result
}

fn sign(key: &PrivateKey, hash: Option<HashAlg>, message: &[u8]) -> Option<Signature> {
    match key.key_data().rsa() {
        Some(rsa) => (rsa, hash).try_sign(message).ok(),
        None => key.key_data().try_sign(message).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_key_pair() -> (String, String) {
        let StoredKey { secret, public_key } = StoredKey::generate("k");
        (secret.get(PRIVATE_KEY.name).unwrap().expose().into(), public_key)
    }

    #[test]
    fn import_ignores_line_endings_and_surrounding_text() {
        let (text, public_key) = generate_key_pair();
        let line_ending_variants =
            ["\r\n", "\r", "  \n\t", "\n\n", " ", "\\n"].map(|end| text.replace('\n', end));
        let embedded_variants =
            [format!("\u{feff}{text}"), format!("KEY=\"{text}\""), format!("{public_key}\n{text}")];
        for input in line_ending_variants.iter().chain(&embedded_variants) {
            assert_eq!(
                StoredKey::import("k", input, None).map(|key| key.public_key).as_ref(),
                Ok(&public_key)
            );
        }
    }

    #[test]
    fn import_returns_a_specific_error_for_each_invalid_input() {
        let (text, public_key) = generate_key_pair();
        let missing_line: Vec<_> = text.lines().enumerate().filter(|(index, _)| *index != 3).collect();
        let missing_line: String = missing_line.iter().map(|(_, line)| format!("{line}\n")).collect();
        for (input, error) in [
            (public_key.as_str(), KeyError::PublicKey),
            ("-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----", KeyError::PublicKey),
            ("", KeyError::NotAKey),
            (&text.repeat(2), KeyError::MultipleKeys),
            (&text[..200], KeyError::Damaged),
            (&missing_line, KeyError::Damaged),
            (&text.replace("OPENSSH", "DSA"), KeyError::Unsupported),
        ] {
            assert_eq!(StoredKey::import("k", input, None).err(), Some(error));
        }
    }
}
