//! Stores the sealed derived secrets, so that they are also redacted after a restart.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
};

use sealpoint_ipc::StateDirectory;
use sealpoint_policy::PolicyEngine;

const FILE_NAME: &str = "derived-secrets";
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Call before the first unlock.
pub(crate) fn load_derived_secrets(state_directory: &StateDirectory, policy: &PolicyEngine) {
    let path = state_directory.path().join(FILE_NAME);
    if !path.is_file() {
        return;
    }
    let read = |file: File| Ok(serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES)))?);
    match File::open(path).and_then(read) {
        Ok(sealed) => policy.restore_derived_secrets(sealed),
        Err(error) => tracing::warn!("reading the derived secrets failed: {}", error.kind()),
    }
}

/// A failed write is retried by the next call.
pub(crate) fn save_derived_secrets(state_directory: &StateDirectory, policy: &PolicyEngine) {
    let Some(sealed) = policy.take_unsaved_derived_secrets() else { return };
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(state_directory.path())?;
        file.write_all(&serde_json::to_vec(&sealed)?)?;
        file.as_file().sync_all()?;
        file.persist(state_directory.path().join(FILE_NAME))?;
        File::open(state_directory.path())?.sync_all()
    };
    if let Err(error) = write() {
        policy.mark_derived_secrets_unsaved();
        tracing::warn!("saving the derived secrets failed: {}", error.kind());
    }
}
