//! Reads and atomically rewrites the user's text files, preserving encoding, owner and mode.

use std::{
    fs::{self, DirBuilder, File},
    io::{Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// Claude Code stores history in its config, which grows to megabytes.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub(crate) struct TextFile {
    pub(crate) path: PathBuf,
    /// Without the byte-order mark. Undecodable bytes become U+FFFD.
    pub(crate) text: String,
    /// `None` if the file does not exist.
    pub(crate) bytes: Option<Vec<u8>>,
    encoding: &'static Encoding,
    malformed: bool,
}

/// Formats `path` for a shell: quoted, with `~` for the home directory.
pub fn display_path(path: &Path) -> String {
    let relative_path =
        get_home_directory().ok().and_then(|home| path.strip_prefix(home).ok().map(Path::to_owned));
    match relative_path {
        Some(rest) => format!("~/{}", shell_quote(&rest.to_string_lossy())),
        None => shell_quote(&path.to_string_lossy()),
    }
}

pub(crate) fn shell_quote(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

pub(crate) fn get_home_directory() -> Result<PathBuf> {
    dirs::home_dir().ok_or_else(|| anyhow!("HOME is not set. Set it to your home directory"))
}

/// Returns the directory in the environment `variable`, or else `default` relative to the home directory.
pub(crate) fn resolve_directory(variable: &str, default: &str) -> Result<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    value.map_or_else(|| Ok(get_home_directory()?.join(default)), |path| Ok(path.into()))
}

impl TextFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = read_bytes(path).with_context(|| format!("cannot read {}", display_path(path)))?;
        let (text, encoding, malformed) = UTF_8.decode(&bytes);
        ensure!(!text.contains('\0'), "{} is not text. Save it as UTF-8", display_path(path));
        Ok(Self { path: path.into(), text: text.into(), encoding, malformed, bytes: Some(bytes) })
    }

    pub(crate) fn read_or_empty(path: &Path) -> Result<Self> {
        if path.try_exists().with_context(|| format!("cannot read {}", display_path(path)))? {
            return Self::read(path);
        }
        Ok(Self { path: path.into(), text: String::new(), bytes: None, encoding: UTF_8, malformed: false })
    }

    /// Encodes `text` in this file's encoding.
    pub(crate) fn encode(&self, text: &str) -> Vec<u8> {
        match self.encoding {
            encoding if encoding == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            encoding if encoding == UTF_16BE => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    }

    /// Encodes new file contents with this file's encoding, byte-order mark and line endings.
    pub(crate) fn encode_contents(&self, text: &str) -> Result<Vec<u8>> {
        ensure!(
            !self.malformed,
            "{} cannot be edited without loss. Save it as UTF-8",
            display_path(&self.path)
        );
        let bom = self.bytes.as_deref().and_then(Encoding::for_bom).map_or("", |_| "\u{feff}");
        let is_crlf = self.text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        let text = if is_crlf { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.into() };
        Ok(self.encode(&format!("{bom}{text}")))
    }

    /// Replaces the file atomically, following symlinks. Fails if the file changed since it was read.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        let replace = || {
            let current_bytes = self.path.try_exists()?.then(|| read_bytes(&self.path)).transpose()?;
            ensure!(current_bytes == self.bytes, "it has changed since it was read. Run the command again");
            let target = if current_bytes.is_some() { self.path.canonicalize()? } else { self.path.clone() };
            let directory = target.parent().unwrap_or(Path::new("."));
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            let mut temp_file = tempfile::NamedTempFile::new_in(directory)?;
            if let Ok(metadata) = fs::metadata(&target) {
                fchown(temp_file.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
                temp_file.as_file().set_permissions(metadata.permissions())?;
            }
            temp_file.write_all(bytes)?;
            temp_file.as_file().sync_all()?;
            temp_file.persist(&target)?;
            Ok(())
        };
        replace().with_context(|| format!("cannot write {}", display_path(&self.path)))
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}
