//! Ed25519 signatures, domain-separated by a `purpose` string.

use ed25519_dalek::Signer;
use serde::{Deserialize, Serialize};

use crate::{error::CryptoError, hex::Hex};

pub type Signature = Hex<64>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Hex<32>", into = "Hex<32>")]
pub struct SigningKey(ed25519_dalek::SigningKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyingKey(pub Hex<32>);

impl SigningKey {
    pub fn generate() -> Self {
        Hex::random().into()
    }

    pub fn verifying_key(&self) -> VerifyingKey {
        VerifyingKey(Hex(self.0.verifying_key().to_bytes()))
    }

    pub fn sign(&self, purpose: &str, message: &[u8]) -> Signature {
        Hex(self.0.sign(&prefix_with_purpose(purpose, message)).to_bytes())
    }
}

impl VerifyingKey {
    pub fn verify(&self, purpose: &str, message: &[u8], signature: &Signature) -> Result<(), CryptoError> {
        ed25519_dalek::VerifyingKey::from_bytes(&self.0.0)
            .and_then(|key| key.verify_strict(&prefix_with_purpose(purpose, message), &signature.0.into()))
            .map_err(|_| CryptoError)
    }
}

impl From<Hex<32>> for SigningKey {
    fn from(seed: Hex<32>) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(&seed.0))
    }
}

impl From<SigningKey> for Hex<32> {
    fn from(key: SigningKey) -> Self {
        Hex(key.0.to_bytes())
    }
}

fn prefix_with_purpose(purpose: &str, message: &[u8]) -> Vec<u8> {
    [purpose.as_bytes(), &[0], message].concat()
}
