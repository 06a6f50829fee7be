//! The vault file: three lines, holding the version, the envelope and the root key's signature.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use sealpoint_crypto::{Hex, Secret, Signature, SymmetricKey, VerifyingKey, sha256};
use serde::Deserialize;
use zeroize::Zeroizing;

use crate::{
    Contents, Error, Result, Slot, SlotId, UnlockMethod,
    format::{features, migrate, v2},
    require,
    slot::unwrap_data_key,
};

const MAGIC: &str = "sealpoint vault ";
const SIGNATURE_PURPOSE: &str = "sealpoint v1 vault";
const CONTENTS_KEY_PURPOSE: &str = "sealpoint v1 contents";
const MAX_FILE_SIZE: usize = 64 << 20;
/// The plaintext is padded to a multiple of this, so that the file's size reveals little about it.
const PADDING_BLOCK_SIZE: usize = 4096;

/// A decrypted vault.
#[derive(Clone)]
pub struct Vault {
    pub contents: Contents,
    pub(crate) slots: Vec<Slot>,
    pub(crate) data_key: SymmetricKey,
    opened_slot: Option<SlotId>,
}

/// An encrypted vault. Its signature is valid, but only opening a slot authenticates the signer.
pub struct SealedVault {
    /// The version of the encrypted contents.
    version: u32,
    envelope: v2::Envelope,
    slots: Vec<Slot>,
}

/// The envelope fields that are read before the strict parse, so that a missing feature can be named.
#[derive(Deserialize)]
struct EnvelopeHeader {
    root: VerifyingKey,
    required_features: Option<Vec<String>>,
}

impl Vault {
    /// Writes a new vault and returns it with its recovery key. Never replaces a file.
    pub fn create(path: &Path, passphrase: &Secret) -> Result<(Self, Secret)> {
        let contents = Contents::new();
        let root = contents.root.verifying_key();
        let (recovery_slot, recovery_key) = Slot::generate_recovery(root);
        let slots = vec![Slot::from_passphrase(passphrase, root)?, recovery_slot];
        let vault = Self { contents, slots, data_key: SymmetricKey::generate(), opened_slot: None };
        match write_atomically(path, &vault.encode()?, false) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Error::AlreadyExists(path.into()))
            }
            result => result.map(|()| (vault, recovery_key)).map_err(to_io_error("write", path)),
        }
    }

    /// Atomically replaces the file with the next generation, in the latest format.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.contents.generation += 1;
        write_atomically(path, &self.encode()?, true).map_err(to_io_error("write", path))
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The slot that opened this vault. `None` if it was created, or opened with its data key.
    pub fn opened_slot(&self) -> Option<SlotId> {
        self.opened_slot
    }

    pub fn root(&self) -> VerifyingKey {
        self.contents.root.verifying_key()
    }

    pub fn data_key(&self) -> &SymmetricKey {
        &self.data_key
    }

    fn encode(&self) -> Result<String> {
        let contents = v2::Contents::from(self.contents.clone());
        let mut plaintext = Zeroizing::new(serde_json::to_vec(&contents).expect("map keys are strings"));
        let padded_length = plaintext.len().next_multiple_of(PADDING_BLOCK_SIZE);
        plaintext.resize(padded_length, b' ');
        let salt = Hex::random();
        let envelope = v2::Envelope {
            root: self.root(),
            required_features: features::list_required(&self.contents),
            slots: self.slots.iter().map(|slot| slot.wrap_data_key(&self.data_key)).collect::<Result<_>>()?,
            salt,
            contents: self.data_key.derive_key(CONTENTS_KEY_PURPOSE, &salt.0).seal(0, &plaintext),
        };
        let envelope = serde_json::to_string(&envelope).expect("map keys are strings");
        let signed_text = format!("{MAGIC}{}\n{envelope}\n", v2::VERSION);
        let signature = self.contents.root.sign(SIGNATURE_PURPOSE, &sha256(&[signed_text.as_bytes()]).0);
        let text = format!("{signed_text}{signature}\n");
        require!(text.len() <= MAX_FILE_SIZE, "the vault would be over {} MiB", MAX_FILE_SIZE >> 20);
        Ok(text)
    }
}

impl SealedVault {
    pub fn read(path: &Path) -> Result<Self> {
        match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::NotFound(path.into()));
            }
            Ok(metadata) if !metadata.is_file() => return Err(Error::Damaged("it is not a regular file")),
            _ => {}
        }
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_SIZE as u64).read_to_end(&mut bytes))
            .map_err(to_io_error("read", path))?;
        Self::parse(&bytes)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes);
        let mut lines = text.trim().lines();
        let version = match lines.next().and_then(|line| line.strip_prefix(MAGIC)?.parse().ok()) {
            Some(version @ 1..=v2::VERSION) => version,
            Some(0) | None => return Err(Error::Damaged("it does not begin with the vault header")),
            Some(version) => return Err(Error::UnsupportedVersion(version)),
        };
        let (Some(json), Some(signature), None) = (lines.next(), lines.next(), lines.next()) else {
            return Err(Error::Damaged("it is cut short, or has lines added"));
        };
        let header: EnvelopeHeader =
            serde_json::from_str(json).map_err(|_| Error::Damaged("its body cannot be read"))?;
        if version > 1 && header.required_features.is_none() {
            return Err(Error::Damaged("its first line names a newer format than its body has"));
        }
        let digest = sha256(&[format!("{MAGIC}{version}\n").as_bytes(), json.as_bytes(), b"\n"]);
        signature
            .parse::<Signature>()
            .and_then(|signature| header.root.verify(SIGNATURE_PURPOSE, &digest.0, &signature))
            .map_err(|_| Error::Damaged("its signature does not match"))?;
        features::check_supported(&header.required_features.unwrap_or_default())?;
        let envelope = migrate::parse_envelope(version, json.as_bytes())?;
        Ok(Self { version, slots: envelope.slots.iter().map(Slot::from_stored).collect(), envelope })
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter()
    }

    /// The prompt label for the secret that [`Self::open`] takes.
    pub fn secret_label(&self) -> &'static str {
        let has_passphrase = self.slots().any(|slot| matches!(slot.method, UnlockMethod::Passphrase { .. }));
        if has_passphrase { "Passphrase" } else { "Recovery key" }
    }

    /// Fails if the vault has neither a passphrase nor a recovery key.
    pub fn check_accepts_secret(&self) -> Result<()> {
        self.slots()
            .any(|slot| matches!(slot.method, UnlockMethod::Passphrase { .. } | UnlockMethod::Recovery))
            .ok_or(Error::HardwareOnly)
    }

    /// Opens with a passphrase or a recovery key.
    pub fn open(&self, secret: &Secret) -> Result<Vault> {
        self.check_accepts_secret()?;
        let mut slots: Vec<_> = self.slots().collect();
        // Recovery slots go first, because they need no slow key derivation.
        slots.sort_by_key(|slot| !matches!(slot.method, UnlockMethod::Recovery));
        for slot in slots {
            match slot.method.derive_key(secret).map(|slot_key| self.open_slot(slot.id, slot_key)) {
                None | Some(Err(Error::WrongSecret)) => {}
                Some(result) => return result,
            }
        }
        Err(Error::WrongSecret)
    }

    pub fn open_slot(&self, id: SlotId, slot_key: SymmetricKey) -> Result<Vault> {
        let slot = self.envelope.slots.iter().find(|slot| slot.id == id).ok_or(Error::WrongSecret)?;
        let vault = self.open_with_data_key(unwrap_data_key(slot, slot_key, self.envelope.root)?)?;
        Ok(Vault { opened_slot: Some(id), ..vault })
    }

    pub fn open_with_data_key(&self, data_key: SymmetricKey) -> Result<Vault> {
        let plaintext = data_key
            .derive_key(CONTENTS_KEY_PURPOSE, &self.envelope.salt.0)
            .open(0, &self.envelope.contents)
            .map_err(|_| Error::Damaged("its contents do not decrypt with its data key"))?;
        let contents = Contents::from(migrate::parse_contents(self.version, &plaintext)?);
        if contents.root.verifying_key() != self.envelope.root {
            return Err(Error::Damaged("its slots were signed by another key, so it may be a forgery"));
        }
        Ok(Vault { contents, slots: self.slots.clone(), data_key, opened_slot: None })
    }
}

fn write_atomically(path: &Path, text: &str, overwrite: bool) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::Builder::new().prefix(".vault-").tempfile_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    if overwrite { file.persist(path) } else { file.persist_noclobber(path) }?;
    File::open(directory)?.sync_all()
}

fn to_io_error(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { operation, path: path.into(), cause }
}
