//! Hashing of untrusted files.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use md5::Md5;
use sha2::{Digest, Sha256};

const CHUNK_SIZE: usize = 64 << 10;
/// Bounds hashing time: a huge sparse file is free to create and would occupy a thread for hours.
const MAX_FILE_SIZE: u64 = 4 << 30;
/// The coarsest granularity of file timestamps.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(10);

/// A regular file, open for reading.
#[derive(Debug)]
pub(crate) struct OpenFile {
    pub(crate) path: PathBuf,
    pub(crate) file: File,
    pub(super) version: FileVersion,
}

/// Metadata that changes whenever the file is modified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileVersion {
    inode: u64,
    device: u64,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
}

/// Hex-encoded digests of a file.
pub(crate) struct Digests {
    pub(crate) sha256: String,
    #[cfg_attr(target_os = "macos", expect(dead_code, reason = "only Linux packages use MD5"))]
    pub(crate) md5: Option<String>,
}

impl OpenFile {
    /// Fails for a FIFO or a device, without blocking.
    pub(crate) fn open(path: &Path) -> io::Result<OpenFile> {
        // Validated before opening, which has side effects on devices, and after, as `path` may be replaced.
        FileVersion::from_metadata(&fs::metadata(path)?)?;
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        Ok(OpenFile { path: path.to_owned(), version: FileVersion::from_metadata(&file.metadata()?)?, file })
    }

    /// Computes all digests in one pass over the file.
    pub(crate) fn compute_digests(&self, with_md5: bool) -> io::Result<Digests> {
        self.version.wait_for_timestamp_tick();
        let mut sha256 = Sha256::new();
        let mut md5 = with_md5.then(Md5::new);
        let mut buffer = vec![0; CHUNK_SIZE];
        for offset in (0..self.version.size).step_by(CHUNK_SIZE) {
            let chunk = &mut buffer[..(self.version.size - offset).min(CHUNK_SIZE as u64) as usize];
            self.file.read_exact_at(chunk, offset)?;
            sha256.update(&*chunk);
            if let Some(md5) = &mut md5 {
                md5.update(&*chunk);
            }
        }
        if FileVersion::from_metadata(&self.file.metadata()?)? != self.version {
            return Err(io::Error::other("the file changed while it was read"));
        }
        Ok(Digests {
            sha256: hex::encode(sha256.finalize()),
            md5: md5.map(|md5| hex::encode(md5.finalize())),
        })
    }
}

impl FileVersion {
    fn from_metadata(metadata: &Metadata) -> io::Result<FileVersion> {
        if !metadata.is_file() || metadata.len() > MAX_FILE_SIZE {
            return Err(io::Error::other(format!(
                "expected a regular file of at most {MAX_FILE_SIZE} bytes"
            )));
        }
        Ok(FileVersion {
            inode: metadata.ino(),
            device: metadata.dev(),
            size: metadata.len(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    /// Two writes within one timestamp tick leave the same version, which would keep a stale cached digest.
    fn wait_for_timestamp_tick(&self) {
        let (seconds, nanoseconds) = self.ctime;
        let ctime = Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
        if let Some(age) = SystemTime::UNIX_EPOCH.elapsed().ok().and_then(|now| now.checked_sub(ctime)) {
            std::thread::sleep(TIMESTAMP_GRANULARITY.saturating_sub(age));
        }
    }
}
