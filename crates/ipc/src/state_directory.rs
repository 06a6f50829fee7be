//! The state directory and the paths of its files.

use std::{
    env,
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    os::unix::{
        fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
        net::SocketAddr,
    },
    path::{Path, PathBuf},
};

use crate::error::{Error, Result};

#[derive(Clone, Debug)]
pub struct StateDirectory(PathBuf);

impl StateDirectory {
    /// `$SP_HOME`, or `.sealpoint` in `$HOME`.
    pub fn from_environment() -> Result<Self> {
        let read_variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let path = read_variable("SP_HOME").or_else(|| Some(read_variable("HOME")?.join(".sealpoint")));
        Self::from_path(
            &path.ok_or_else(|| Error::failed("neither SP_HOME nor HOME is set. Set one of them"))?,
        )
    }

    pub fn from_path(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)
            .map_err(|error| Error::failed(format!("SP_HOME cannot be used: {error}")))?;
        let state_directory = Self(path.components().collect());
        match SocketAddr::from_pathname(state_directory.socket_path()) {
            Ok(_) => Ok(state_directory),
            Err(_) => Err(Error::failed(format!(
                "SP_HOME is too long ({} bytes) for the gateway's socket. Set it to a path of at most 90 bytes, \
                 which may be a symbolic link",
                state_directory.0.as_os_str().len()
            ))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn vault_path(&self) -> PathBuf {
        self.0.join("vault")
    }

    pub fn audit_path(&self) -> PathBuf {
        self.0.join("audit")
    }

    pub fn socket_path(&self) -> PathBuf {
        self.0.join("gateway.sock")
    }

    /// The only part of the state directory that a sandbox can reach.
    pub fn agent_socket_directory(&self) -> PathBuf {
        self.0.join("ipc")
    }

    /// A second socket of the gateway, which refuses operator authentication.
    pub fn agent_socket_path(&self) -> PathBuf {
        self.agent_socket_directory().join("agent")
    }

    /// The gateway's diagnostic log, created on its first event.
    pub fn diagnostic_log_path(&self) -> PathBuf {
        self.0.join("gateway.log")
    }

    pub fn create(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)
            .and_then(|()| fs::set_permissions(&self.0, Permissions::from_mode(0o700)))
            .map_err(|error| self.map_io_error(&error))
    }

    /// Takes the exclusive write lock on the vault and the audit log until the file is closed. Returns
    /// `None` if another process holds it.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let file = OpenOptions::new()
            .create(true)
            .truncate(false)
            .read(true)
            .write(true)
            .mode(0o600)
            .open(self.lock_path());
        let file = file.map_err(|error| self.map_io_error(&error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.map_io_error(&error)),
        }
    }

    /// Unlinks the socket and the lock file, so that a process holding them cannot block a new gateway.
    pub fn unlink_socket_and_lock(&self) {
        let _ = fs::remove_file(self.agent_socket_path());
        let _ = (fs::remove_file(self.socket_path()), fs::remove_file(self.lock_path()));
    }

    /// Removes the temporary files of a killed writer. The caller must hold the write lock.
    pub fn remove_temporary_files(&self) {
        let entries = [self.0.clone(), self.audit_path()]
            .into_iter()
            .filter_map(|directory| fs::read_dir(directory).ok())
            .flatten()
            .flatten();
        for entry in entries {
            if entry
                .file_name()
                .to_str()
                .is_some_and(|name| name.starts_with(".vault-") || name.starts_with(".segment-"))
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn map_io_error(&self, error: &std::io::Error) -> Error {
        Error::failed(format!(
            "cannot use {}: {error}. Check its permissions and free space",
            self.0.display()
        ))
    }

    fn lock_path(&self) -> PathBuf {
        self.0.join("gateway.lock")
    }
}
