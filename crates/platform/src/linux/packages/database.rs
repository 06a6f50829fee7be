//! File access shared by the package database readers.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

pub(super) fn list_directory(directory: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Reuses `buffer`, because a search reads thousands of files. An unreadable file yields no bytes.
pub(super) fn read_into_buffer<'a>(path: &Path, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    let _ = File::open(path).and_then(|mut file| file.read_to_end(buffer));
    buffer
}
