//! ChaCha20-Poly1305, with keys derived by HMAC-SHA-256 and Argon2id.

use argon2::{Algorithm, Argon2, Params, Version};
use chacha20poly1305::{
    ChaCha20Poly1305, KeyInit, Nonce,
    aead::{Aead, Payload},
};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{error::CryptoError, hash::Digest, hex::Hex, random::random_bytes};

#[derive(Clone, Serialize, Deserialize)]
pub struct SymmetricKey(Zeroizing<Hex<32>>);

/// Argon2id cost parameters. The field names are part of the vault format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Argon2Params {
    pub memory_kib: u32,
    pub passes: u32,
    pub lanes: u32,
}

impl Argon2Params {
    /// RFC 9106's recommendation for memory-constrained environments.
    pub const DEFAULT: Self = Self { memory_kib: 64 * 1024, passes: 3, lanes: 4 };
    /// The limit on `memory_kib * passes`, because the parameters are read from an untrusted file.
    const MAX_KIB_PASSES: u64 = 4 * 1024 * 1024;
}

impl SymmetricKey {
    /// The length of the authentication tag that each ciphertext carries.
    pub const TAG_LENGTH: usize = 16;

    pub fn generate() -> Self {
        Self::from_bytes(random_bytes())
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(Hex(bytes)))
    }

    pub fn derive_from_passphrase(
        passphrase: &[u8],
        salt: &[u8],
        cost: Argon2Params,
    ) -> Result<Self, CryptoError> {
        if u64::from(cost.memory_kib) * u64::from(cost.passes) > Argon2Params::MAX_KIB_PASSES {
            return Err(CryptoError);
        }
        let params = Params::new(cost.memory_kib, cost.passes, cost.lanes, None).map_err(|_| CryptoError)?;
        let mut key = Self::from_bytes([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into(passphrase, salt, &mut key.0.0)
            .map_err(|_| CryptoError)?;
        Ok(key)
    }

    /// Derives an independent subkey for `purpose` and `context`.
    pub fn derive_key(&self, purpose: &str, context: &[u8]) -> Self {
        Self::from_bytes(self.compute_mac(purpose, context).0)
    }

    /// HMAC-SHA-256 of `context`, domain-separated by `purpose`.
    pub fn compute_mac(&self, purpose: &str, context: &[u8]) -> Digest {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0.0).expect("HMAC takes a key of any length");
        Hex(mac.chain_update(purpose).chain_update([0]).chain_update(context).finalize().into_bytes().into())
    }

    /// `counter` is the nonce and must never repeat under one key.
    pub fn seal(&self, counter: u64, plaintext: &[u8]) -> Vec<u8> {
        self.create_cipher()
            .encrypt(&encode_nonce(counter), Payload::from(plaintext))
            .expect("the plaintext is below 256 GiB")
    }

    pub fn open(&self, counter: u64, ciphertext: &[u8]) -> Result<Zeroizing<Vec<u8>>, CryptoError> {
        self.create_cipher()
            .decrypt(&encode_nonce(counter), ciphertext)
            .map(Zeroizing::new)
            .map_err(|_| CryptoError)
    }

    /// Encrypts `value` as JSON with a zero nonce, so the key must be single-use.
    pub fn seal_once(self, value: &impl Serialize) -> Vec<u8> {
        self.seal(0, &Zeroizing::new(serde_json::to_vec(value).expect("sealed values have string keys")))
    }

    pub fn open_once<T: serde::de::DeserializeOwned>(self, ciphertext: &[u8]) -> Result<T, CryptoError> {
        serde_json::from_slice(&self.open(0, ciphertext)?).map_err(|_| CryptoError)
    }

    fn create_cipher(&self) -> ChaCha20Poly1305 {
        ChaCha20Poly1305::new((&self.0.0).into())
    }
}

fn encode_nonce(counter: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    nonce.into()
}
