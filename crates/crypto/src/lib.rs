//! The cryptographic constructions that Sealpoint uses.
//!
//! Each kind of secret has its own type, which is zeroized on drop and never prints its value.

mod error;
mod hash;
mod hex;
mod kem;
mod random;
mod secret;
mod sign;
mod symmetric;

pub use error::CryptoError;
pub use hash::{Digest, sha256};
pub use hex::{Hex, base64};
pub use kem::{PrivateKey, PublicKey};
pub use random::random_bytes;
pub use secret::Secret;
pub use sign::{Signature, SigningKey, VerifyingKey};
pub use symmetric::{Argon2Params, SymmetricKey};
