use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no vault at {}. Run `sp up` to create one", .0.display())]
    NotFound(PathBuf),
    #[error("there is already a vault at {}. Run `sp up` to open it", .0.display())]
    AlreadyExists(PathBuf),
    #[error("the vault file is damaged: {0}. Restore a copy of the file `vault` from a backup")]
    Damaged(&'static str),
    #[error("the vault has format version {0}, which is newer than this `sp` reads. Upgrade Sealpoint")]
    UnsupportedVersion(u32),
    #[error("the vault requires the feature {0:?}, which this `sp` lacks. Upgrade Sealpoint")]
    UnsupportedFeature(String),
    /// Correctly signed data that does not match its version's schema. Saving it could drop a restriction.
    #[error("the vault's {0} has fields or values that this `sp` does not know. Upgrade Sealpoint")]
    UnknownData(&'static str),
    #[error("wrong passphrase or recovery key. Try again")]
    WrongSecret,
    #[error(
        "this vault has no passphrase or recovery key. Use its passkey in `sp console`, or its hardware at a terminal"
    )]
    HardwareOnly,
    #[error("that passphrase could be guessed from a copy of the vault. Use four or more unrelated words")]
    WeakPassphrase,
    /// Another change to the same field was saved after this one was prepared.
    #[error("{entry} was changed elsewhere meanwhile ({field}), so this change was not saved. Make it again")]
    Conflict { entry: String, field: &'static str },
    /// A change or value failed validation.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {operation} {}: {cause}. Check the directory's permissions and free space", path.display())]
    Io { operation: &'static str, path: PathBuf, cause: io::Error },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)).into());
        }
    };
}
