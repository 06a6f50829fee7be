use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no log in {}", .0.display())]
    Empty(PathBuf),
    #[error("{file}, byte {offset}: {reason}")]
    Damaged { file: String, offset: usize, reason: &'static str },
    #[error("{file} is missing")]
    Missing { file: String },
    #[error("{file} has format version {version}, which is newer than this `sp` reads. Upgrade Sealpoint")]
    NewerVersion { file: String, version: u16 },
    #[error(
        "the log does not contain the signed head of {file} after record {records}: it was cut or rolled back"
    )]
    CheckpointMismatch { file: String, records: u64 },
    #[error("the log belongs to another vault")]
    ForeignVault,
    #[error("the vault is older than the log (generation {vault}, against {log}): it was rolled back")]
    VaultRolledBack { vault: u64, log: u64 },
    #[error("that is not a line from `sp audit checkpoint`")]
    InvalidCheckpoint,
    #[error("cannot read {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

pub type Result<T> = std::result::Result<T, Error>;
