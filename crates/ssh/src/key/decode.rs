//! Errors and decoding shared by all private key formats.

use russh::keys::{PrivateKey, decode_secret_key};

/// Messages never include the input, which may be secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KeyError {
    #[error("the key is protected by a passphrase")]
    NeedsPassphrase,
    #[error("that is not the key's passphrase")]
    WrongPassphrase,
    #[error("that is a public key. Give the private one, usually the same file name without .pub")]
    PublicKey,
    #[error(
        "that is not an SSH private key. One starts with a line such as -----BEGIN OPENSSH PRIVATE KEY-----"
    )]
    NotAKey,
    #[error("the input holds more than one private key. Give one at a time")]
    MultipleKeys,
    #[error("the key is damaged or truncated. Copy it again, from its BEGIN line to its END line")]
    Damaged,
    #[error("the key's old PEM cipher is not supported. Convert a copy with `ssh-keygen -p -f COPY`")]
    UnsupportedCipher,
    #[error("only Ed25519, ECDSA, and RSA keys of 2048 bits or more can be stored. Make one with --generate")]
    Unsupported,
}

pub(super) fn decode_private_key(
    text: &str,
    is_encrypted: bool,
    passphrase: Option<&str>,
) -> Result<PrivateKey, KeyError> {
    if is_encrypted {
        let passphrase = passphrase.ok_or(KeyError::NeedsPassphrase)?;
        return decode_secret_key(text, Some(passphrase)).map_err(|_| KeyError::WrongPassphrase);
    }
    match decode_secret_key(text, None) {
        Ok(key) => Ok(key),
        // The OpenSSH format records encryption only inside the encoded data.
        Err(russh::keys::Error::KeyIsEncrypted) => decode_private_key(text, true, passphrase),
        Err(russh::keys::Error::UnknownAlgorithm(_)) => Err(KeyError::Unsupported),
        Err(_) => Err(KeyError::Damaged),
    }
}
