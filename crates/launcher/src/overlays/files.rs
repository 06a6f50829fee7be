//! Creates the source files of the overlays.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

/// Host names must not be written to disk.
const MEMORY_DIRECTORY: &str = "/dev/shm";

/// Files to mount in the sandbox. They are removed when this is dropped.
pub struct Overlays {
    /// Pairs of a path in the sandbox and the file to mount there.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    directory: TempDir,
}

impl Overlays {
    pub(super) fn new(mounts: Vec<(PathBuf, PathBuf)>) -> io::Result<Self> {
        let directory = TempDir::with_prefix_in("sealpoint-", MEMORY_DIRECTORY)
            .or_else(|_| TempDir::with_prefix("sealpoint-"))?;
        Ok(Self { mounts, directory })
    }

    /// Returns the source file, through which the overlay can be changed later.
    pub(super) fn add_file(&mut self, path: &Path, contents: &[u8]) -> io::Result<File> {
        let source = self.directory.path().join(self.mounts.len().to_string());
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&source)?;
        file.write_all(contents)?;
        self.mounts.push((path.into(), source));
        Ok(file)
    }
}

/// Resolves symlinks, and drops missing files and duplicates.
pub(super) fn resolve_paths(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = paths.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
    paths.sort();
    paths.dedup();
    paths
}
