//! The vault: one versioned, signed, atomically replaced file of keys and settings.
//!
//! `docs/formats.md` specifies the file. This crate stores auth schemes as text and secrets as named fields, and
//! leaves their meaning to a [`KeyValidator`].

mod binding;
mod change;
mod contents;
mod edit;
mod error;
mod file;
mod format;
mod host;
mod key;
mod name;
mod secret;
mod settings;
mod slot;

pub use binding::{Binding, check_transport};
pub use change::{Change, KeyValidator, validate_pin};
pub use contents::Contents;
pub use edit::{Edit, Rotation};
pub use error::{Error, Result};
pub use file::{SealedVault, Vault};
pub use host::SshHost;
pub use key::{Key, KeyInfo, OptionValue, PerCall};
pub use name::validate_name;
pub use secret::CredentialSecret;
pub use settings::{OnScreenLock, Settings, format_duration, parse_duration};
pub use slot::{PIN_LENGTH, Slot, SlotId, UnlockMethod, check_passphrase_strength};
