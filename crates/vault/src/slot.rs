//! Key slots, one for each unlock method. A slot is a key pair, so a new data key can be encrypted to it without its secret.

use std::{ops::RangeInclusive, path::PathBuf};

use data_encoding::BASE32_NOPAD;
use jiff::Timestamp;
use sealpoint_crypto::{
    Argon2Params, Digest, Hex, PrivateKey, PublicKey, Secret, SymmetricKey, VerifyingKey, sha256,
};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result, format::v1};

/// Every accepted passphrase is longer than a PIN, so one prompt can take either.
pub const PIN_LENGTH: RangeInclusive<usize> = 4..=10;
const DATA_KEY_CONTEXT: &[u8] = b"sealpoint v1 data key";
const RECOVERY_PREFIX: &str = "SPR";

pub type SlotId = Hex<4>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub id: SlotId,
    pub method: UnlockMethod,
    pub added: Timestamp,
    public_key: PublicKey,
    /// A [`v1::SlotSecret`], encrypted under the slot key.
    encrypted_secret: Vec<u8>,
}

/// How a slot's key is obtained.
#[derive(Clone, Debug, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum UnlockMethod {
    Passphrase {
        salt: Hex<16>,
        cost: Argon2Params,
    },
    Recovery,
    /// From a WebAuthn credential's PRF output.
    Passkey {
        name: String,
        /// The credential's ID and public key, as `webauthn-rs` stores them.
        credential: serde_json::Value,
        /// The PRF's input.
        salt: Hex<32>,
    },
    /// From an age file key, which a plugin unwraps.
    Plugin {
        path: PathBuf,
        sha256: Digest,
        /// `AGE-PLUGIN-...`: a handle that is useless without the hardware.
        identity: String,
        /// The wrapped file key: each stanza's type and arguments, and then its body in base64.
        stanzas: Vec<(Vec<String>, String)>,
    },
}

impl Slot {
    /// `slot_key` must be unused, and derivable again from `method` and its secret.
    pub fn new(method: UnlockMethod, slot_key: SymmetricKey, root: VerifyingKey) -> Self {
        let private = PrivateKey::generate();
        Self {
            id: Hex::random(),
            method,
            added: Timestamp::now(),
            public_key: private.public_key(),
            encrypted_secret: slot_key.seal_once(&v1::SlotSecret { private, root }),
        }
    }

    pub fn from_passphrase(passphrase: &Secret, root: VerifyingKey) -> Result<Self> {
        check_passphrase_strength(passphrase)?;
        let method = UnlockMethod::Passphrase { salt: Hex::random(), cost: Argon2Params::DEFAULT };
        let key = method.derive_key(passphrase).expect("the default cost is valid");
        Ok(Self::new(method, key, root))
    }

    /// Returns the slot and its recovery key, which is not stored.
    pub fn generate_recovery(root: VerifyingKey) -> (Self, Secret) {
        let encoded = BASE32_NOPAD.encode(&sealpoint_crypto::random_bytes::<20>());
        let groups: Vec<_> = (0..encoded.len()).step_by(4).map(|start| &encoded[start..start + 4]).collect();
        let recovery_key = Secret::new(format!("{RECOVERY_PREFIX}-{}", groups.join("-")));
        let key = UnlockMethod::Recovery
            .derive_key(&recovery_key)
            .expect("a generated recovery key is well formed");
        (Self::new(UnlockMethod::Recovery, key, root), recovery_key)
    }

    pub(crate) fn from_stored(stored: &v1::Slot) -> Self {
        let v1::Slot { id, method, added, public, inner, capsule: _, data_key: _ } = stored;
        Self {
            id: *id,
            method: method.clone().into(),
            added: *added,
            public_key: *public,
            encrypted_secret: inner.clone(),
        }
    }

    /// The stored form, with `data_key` encrypted to this slot's public key.
    pub(crate) fn wrap_data_key(&self, data_key: &SymmetricKey) -> Result<v1::Slot> {
        let Self { id, method, added, public_key, encrypted_secret } = self.clone();
        let (wrapping_key, capsule) = public_key
            .encapsulate(DATA_KEY_CONTEXT)
            .map_err(|_| Error::Damaged("a slot has an invalid public key"))?;
        let data_key = wrapping_key.seal_once(data_key);
        Ok(v1::Slot {
            id,
            method: method.into(),
            added,
            public: public_key,
            inner: encrypted_secret,
            capsule,
            data_key,
        })
    }
}

impl UnlockMethod {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Distinguishes slots of one kind. Untrusted until the vault has been opened.
    pub fn label(&self) -> Option<String> {
        match self {
            Self::Passphrase { .. } | Self::Recovery => None,
            Self::Passkey { name, .. } => Some(name.clone()),
            Self::Plugin { path, .. } => Some(path.file_name()?.to_string_lossy().into()),
        }
    }

    /// Derives a hardware slot's key from the device's `output` and the method's stored fields, which authenticates them.
    pub fn derive_hardware_key(&self, output: &[u8]) -> SymmetricKey {
        let fields =
            serde_json::to_vec(&v1::Method::from(self.clone())).expect("a plugin's path is valid UTF-8");
        SymmetricKey::from_bytes(sha256(&[b"sealpoint v1 hardware\0", output]).0)
            .derive_key("sealpoint v1 hardware slot", &fields)
    }

    /// Derives the slot key, or returns `None` if `input` cannot be this method's secret.
    pub(crate) fn derive_key(&self, input: &Secret) -> Option<SymmetricKey> {
        match self {
            Self::Passphrase { salt, cost } => {
                // Keyboards and systems differ in how they compose an accented letter.
                let passphrase = Secret::new(input.expose().nfkc().collect::<String>());
                SymmetricKey::derive_from_passphrase(passphrase.expose().as_bytes(), &salt.0, *cost).ok()
            }
            Self::Recovery => {
                let letters =
                    input.expose().to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
                // Base32 has no 0, 1 or 8, so these are mistyped letters.
                let letters = letters.replace('0', "O").replace('1', "I").replace('8', "B");
                let bytes = BASE32_NOPAD.decode(letters.strip_prefix(RECOVERY_PREFIX)?.as_bytes()).ok()?;
                Some(SymmetricKey::from_bytes(sha256(&[b"sealpoint v1 recovery\0", &bytes]).0))
            }
            Self::Passkey { .. } | Self::Plugin { .. } => None,
        }
    }
}

impl From<v1::Method> for UnlockMethod {
    fn from(stored: v1::Method) -> Self {
        match stored {
            v1::Method::Passphrase { salt, cost: v1::Cost { memory_kib, passes, lanes } } => {
                Self::Passphrase { salt, cost: Argon2Params { memory_kib, passes, lanes } }
            }
            v1::Method::Recovery {} => Self::Recovery,
            v1::Method::Passkey { name, credential, salt } => Self::Passkey { name, credential, salt },
            v1::Method::Plugin { path, sha256, identity, stanzas } => {
                Self::Plugin { path, sha256, identity, stanzas }
            }
        }
    }
}

impl From<UnlockMethod> for v1::Method {
    fn from(method: UnlockMethod) -> Self {
        match method {
            UnlockMethod::Passphrase { salt, cost: Argon2Params { memory_kib, passes, lanes } } => {
                Self::Passphrase { salt, cost: v1::Cost { memory_kib, passes, lanes } }
            }
            UnlockMethod::Recovery => Self::Recovery {},
            UnlockMethod::Passkey { name, credential, salt } => Self::Passkey { name, credential, salt },
            UnlockMethod::Plugin { path, sha256, identity, stanzas } => {
                Self::Plugin { path, sha256, identity, stanzas }
            }
        }
    }
}

/// Decrypts the data key in `slot`, provided that the slot pins `file_root`.
pub(crate) fn unwrap_data_key(
    slot: &v1::Slot,
    slot_key: SymmetricKey,
    file_root: VerifyingKey,
) -> Result<SymmetricKey> {
    let secret: v1::SlotSecret = slot_key.open_once(&slot.inner).map_err(|_| Error::WrongSecret)?;
    if secret.root != file_root {
        return Err(Error::Damaged("it was signed by another vault's key, so it may be a forgery"));
    }
    secret
        .private
        .decapsulate(&slot.capsule, DATA_KEY_CONTEXT)
        .and_then(|wrapping_key| wrapping_key.open_once(&slot.data_key))
        .map_err(|_| Error::Damaged("a slot does not hold the data key"))
}

/// Requires zxcvbn's top score, because an agent can copy the vault and guess offline.
pub fn check_passphrase_strength(passphrase: &Secret) -> Result<()> {
    match zxcvbn::zxcvbn(passphrase.expose(), &["sealpoint", "passphrase"]).score() {
        zxcvbn::Score::Four if passphrase.expose().chars().count() > *PIN_LENGTH.end() => Ok(()),
        _ => Err(Error::WeakPassphrase),
    }
}
