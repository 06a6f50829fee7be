/// An invalid signature, ciphertext, key or parameter. Carries no detail, so that it cannot act as an oracle.
#[derive(Debug, thiserror::Error)]
#[error("the cryptographic check failed")]
pub struct CryptoError;
