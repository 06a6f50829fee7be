//! Looks up the distribution packages that own a path, with their checksums for it.

mod database;
mod dpkg;
mod pacman;
mod record;
mod rpm;

use std::fs;
use std::path::Path;

pub(super) use record::PackageRecord;

/// Several records can match, because one package may divert another's file.
pub(super) fn find_records(path: &Path) -> Vec<PackageRecord> {
    // The databases are line-based, so a newline in `path` could match across entries.
    let Some(path) = path.to_str().filter(|path| !path.contains('\n')) else { return Vec::new() };
    let path_aliases = list_path_aliases(path);
    [dpkg::find_records, pacman::find_records, rpm::find_records]
        .iter()
        .flat_map(|lookup| lookup(&path_aliases))
        .collect()
}

/// With a merged `/usr`, a package may list `/usr/bin/ls` as `/bin/ls`. `path` itself comes first.
fn list_path_aliases(path: &str) -> Vec<&str> {
    let unmerged = path.strip_prefix("/usr").filter(|suffix| suffix.starts_with('/'));
    let same_file = unmerged
        .filter(|suffix| fs::canonicalize(suffix).is_ok_and(|canonical| canonical == Path::new(path)));
    [path].into_iter().chain(same_file).collect()
}
