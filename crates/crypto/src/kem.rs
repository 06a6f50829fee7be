//! HPKE (RFC 9180) with X25519 and HKDF-SHA-256, in export-only mode, to establish a symmetric key.

use hpke::{
    Deserializable, Kem as _, OpModeR, OpModeS, Serializable, aead::ExportOnlyAead, kdf::HkdfSha256,
    kem::X25519HkdfSha256,
};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{error::CryptoError, hex::Hex, symmetric::SymmetricKey};

type Kem = X25519HkdfSha256;

#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateKey(Zeroizing<Hex<32>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub Hex<32>);

impl PublicKey {
    /// Returns a new symmetric key and its encapsulation, which is the input to [`PrivateKey::decapsulate`].
    pub fn encapsulate(&self, info: &[u8]) -> Result<(SymmetricKey, Hex<32>), CryptoError> {
        let recipient = Deserializable::from_bytes(&self.0.0).map_err(|_| CryptoError)?;
        let (encapsulated_key, context) =
            hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Kem>(&OpModeS::Base, &recipient, info)
                .map_err(|_| CryptoError)?;
        let mut key = Zeroizing::new([0; 32]);
        context.export(b"", &mut *key).map_err(|_| CryptoError)?;
        Ok((SymmetricKey::from_bytes(*key), Hex(encapsulated_key.to_bytes().into())))
    }
}

impl PrivateKey {
    pub fn generate() -> Self {
        Self(Zeroizing::new(Hex::random()))
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(Hex(Kem::sk_to_pk(&self.to_hpke_key()).to_bytes().into()))
    }

    pub fn decapsulate(&self, encapsulated_key: &Hex<32>, info: &[u8]) -> Result<SymmetricKey, CryptoError> {
        let encapsulated_key = Deserializable::from_bytes(&encapsulated_key.0).map_err(|_| CryptoError)?;
        let mut key = Zeroizing::new([0; 32]);
        hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Kem>(
            &OpModeR::Base,
            &self.to_hpke_key(),
            &encapsulated_key,
            info,
        )
        .and_then(|context| context.export(b"", &mut *key))
        .map_err(|_| CryptoError)?;
        Ok(SymmetricKey::from_bytes(*key))
    }

    fn to_hpke_key(&self) -> <Kem as hpke::Kem>::PrivateKey {
        Deserializable::from_bytes(&self.0.0).expect("any 32 bytes are an X25519 key")
    }
}
