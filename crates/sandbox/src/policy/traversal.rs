//! A bounded breadth-first search of a directory tree, cheap enough to run at every launch.

use std::{
    collections::VecDeque,
    fs::{self, DirEntry},
    os::unix::fs::FileTypeExt,
    path::Path,
};

const MAX_DEPTH: usize = 4;
const MAX_DIRECTORY_COUNT: usize = 400;
const MAX_ENTRIES_PER_DIRECTORY: usize = 2000;
/// Dependencies and build output, which are large and hold no settings of the operator's.
const SKIPPED_NAMES: [&str; 8] =
    ["node_modules", "target", "vendor", "venv", "build", "dist", "__pycache__", "Library"];

pub(super) fn list_entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

pub(super) fn is_socket(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_socket())
}

/// Lists the entries under `roots` that are sockets or whose names begin with a dot. Follows no symbolic link,
/// and enters neither such an entry nor `excluded`.
pub(super) fn find_dot_entries_and_sockets(roots: &[&Path], excluded: Option<&Path>) -> Vec<DirEntry> {
    let mut queue: VecDeque<_> = roots.iter().map(|root| (root.to_path_buf(), 0)).collect();
    let mut found = Vec::new();
    for _ in 0..MAX_DIRECTORY_COUNT {
        let Some((directory, depth)) = queue.pop_front() else { break };
        let mut subdirectories = Vec::new();
        for entry in list_entries(&directory).take(MAX_ENTRIES_PER_DIRECTORY) {
            let name = entry.file_name();
            if name.as_encoded_bytes().starts_with(b".") || is_socket(&entry) {
                found.push(entry);
            } else if depth < MAX_DEPTH
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !SKIPPED_NAMES.iter().any(|skipped| name == *skipped)
            {
                subdirectories.push(entry.path());
            }
        }
        subdirectories.retain(|path| Some(path.as_path()) != excluded && !roots.contains(&path.as_path()));
        // Sorted, so that two searches of one tree stop at the same directory.
        subdirectories.sort();
        queue.extend(subdirectories.into_iter().map(|path| (path, depth + 1)));
    }
    found
}
