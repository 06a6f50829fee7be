//! Why a sandbox was not started.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system does not offer this mechanism. The command was not started, so another can be tried.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot set up the sandbox: {0}")]
    Setup(String),
    /// The sandbox was set up, and `exec` of the command failed.
    #[error(transparent)]
    Exec(io::Error),
    #[error("{option} {}: {cause}", path.display())]
    InvalidPath { option: &'static str, path: PathBuf, cause: io::Error },
    #[error("{option} {}: Sealpoint's state directory is always hidden", path.display())]
    StateDirectory { option: &'static str, path: PathBuf },
    #[error("the working directory {} is hidden in the sandbox ({reason})", path.display())]
    HiddenWorkingDirectory { path: PathBuf, reason: &'static str },
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Setup(error.to_string())
    }
}
