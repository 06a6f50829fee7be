//! Disk space set aside for `sp audit prune`, which must write the log and the vault before it deletes anything.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use sealpoint_ipc::StateDirectory;

const BLOCK_BYTES: usize = 64 << 10;

/// Frees the reserved space. The next commit reserves it again.
pub fn release_reserve(state_directory: &StateDirectory) {
    // A missing reserve matters only if the disk is full, and the write then reports that.
    let _ = fs::remove_file(get_reserve_path(state_directory));
}

/// Reserves space for one copy of the vault and one new log segment.
pub(crate) fn ensure_reserve(state_directory: &StateDirectory) -> io::Result<()> {
    let path = get_reserve_path(state_directory);
    let block_count = state_directory.vault_path().metadata()?.len().div_ceil(BLOCK_BYTES as u64) + 1;
    if path.metadata().is_ok_and(|reserve| reserve.len() >= block_count * BLOCK_BYTES as u64) {
        return Ok(());
    }
    release_reserve(state_directory);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    // Random bytes, because zeros take no space on a compressing file system.
    (0..block_count).try_for_each(|_| file.write_all(&sealpoint_crypto::random_bytes::<BLOCK_BYTES>()))
}

fn get_reserve_path(state_directory: &StateDirectory) -> PathBuf {
    state_directory.path().join("reserve")
}
