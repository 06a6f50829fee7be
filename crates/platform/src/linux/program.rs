//! A process's executable, and the package that it belongs to.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::process::geteuid;

use super::packages;
use crate::executable::cache::FileCache;
use crate::executable::file::OpenFile;
use crate::executable::signer::Signer;

/// The overflow UID (`nobody`), which owns root's files as seen from inside a user namespace.
const OVERFLOW_UID: u32 = 65534;

pub(crate) struct Program(OpenFile);

impl Program {
    /// Opens the running executable, even if its path has since been replaced or deleted.
    pub(crate) fn from_pid(pid: u32) -> io::Result<Program> {
        let mut executable = OpenFile::open(format!("/proc/{pid}/exe").as_ref())?;
        // Resolved from the descriptor, so that a concurrent exec cannot mismatch the path and the contents.
        executable.path = fs::read_link(format!("/proc/self/fd/{}", executable.file.as_raw_fd()))?;
        Ok(Program(executable))
    }

    pub(crate) fn file(&self) -> &OpenFile {
        &self.0
    }

    /// The names to match against known interpreters.
    pub(crate) fn list_names(&self) -> Vec<OsString> {
        self.0.path.file_name().map(OsString::from).into_iter().collect()
    }

    pub(crate) fn get_signer_and_sha256(&self) -> io::Result<(Signer, String)> {
        static CACHE: FileCache<(Signer, String)> = FileCache::new();
        CACHE.get_or_compute(&self.0, || {
            // Packages never install files owned by a regular user, so skip the search for those.
            let owner = self.0.file.metadata()?.uid();
            let is_user_owned = owner == geteuid().as_raw() && !geteuid().is_root() && owner != OVERFLOW_UID;
            let records = if is_user_owned { Vec::new() } else { packages::find_records(&self.0.path) };
            let digests = self.0.compute_digests(records.iter().any(packages::PackageRecord::uses_md5))?;
            let signer = records.into_iter().find_map(|record| record.verify_checksum(&digests));
            Ok((signer.unwrap_or(Signer::Unsigned), digests.sha256))
        })
    }
}
