//! A size-limited log file with one rotation.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

use rustix::fs::OFlags;

const MAX_FILE_BYTES: u64 = 256 << 10;
const FILE_MODE: u32 = 0o600;

/// Appends `line` to `path`, first renaming the file to `path.1` if it would exceed `MAX_FILE_BYTES`.
pub(super) fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file = open_log_file(path)?;
    if file.metadata()?.len() + line.len() as u64 > MAX_FILE_BYTES {
        fs::rename(path, path.with_added_extension("1"))?;
        file = open_log_file(path)?;
    }
    file.write_all(line.as_bytes())
}

/// Rejects links and special files, which an agent could create to redirect or block the writes.
fn open_log_file(path: &Path) -> io::Result<File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = OpenOptions::new().append(true).create(true).mode(FILE_MODE).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() > 1 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    file.set_permissions(Permissions::from_mode(FILE_MODE))?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_keeps_two_private_files_within_the_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("gateway.log");
        (0..100).for_each(|_| append_line(&path, &"x".repeat(10_000)).unwrap());
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
        for name in ["gateway.log", "gateway.log.1"] {
            let metadata = fs::metadata(directory.path().join(name)).unwrap();
            assert!(metadata.len() <= MAX_FILE_BYTES);
            assert_eq!(metadata.mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn links_are_rejected() {
        let directory = tempfile::tempdir().unwrap();
        let [target, symlink, hard_link] =
            ["target", "symlink", "hard_link"].map(|name| directory.path().join(name));
        fs::write(&target, "").unwrap();
        std::os::unix::fs::symlink(&target, &symlink).unwrap();
        assert!(append_line(&symlink, "line").is_err());
        fs::hard_link(&target, &hard_link).unwrap();
        assert!(append_line(&hard_link, "line").is_err());
        assert_eq!(fs::read_to_string(target).unwrap(), "");
    }
}
