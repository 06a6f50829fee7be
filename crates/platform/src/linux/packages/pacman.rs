//! Reads pacman's per-package directories: `files` lists the paths, and `mtree` their checksums.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use flate2::read::GzDecoder;
use memchr::memmem::Finder;

use super::database::{list_directory, read_into_buffer};
use super::record::PackageRecord;
use crate::executable::signer::PackageManager;

pub(super) fn find_records(path_aliases: &[&str]) -> Vec<PackageRecord> {
    // pacman does not install through directory symlinks, so only the canonical path can be listed.
    let Some(path) = path_aliases.first() else { return Vec::new() };
    let line = format!("\n{}\n", path.trim_start_matches('/'));
    let finder = Finder::new(&line);
    let mut buffer = Vec::new();
    list_directory("/var/lib/pacman/local")
        .filter(|package| finder.find(read_into_buffer(&package.join("files"), &mut buffer)).is_some())
        .filter_map(|package| read_record(&package, path))
        .collect()
}

fn read_record(package: &Path, path: &str) -> Option<PackageRecord> {
    let description = fs::read_to_string(package.join("desc")).ok()?;
    let get_field =
        |heading| description.lines().skip_while(|line| *line != heading).nth(1).map(str::to_owned);
    let line_prefix = format!(".{} ", escape_mtree_path(path));
    let mtree = BufReader::new(GzDecoder::new(File::open(package.join("mtree")).ok()?));
    let entry = mtree.lines().map_while(Result::ok).find(|line| line.starts_with(&line_prefix))?;
    let checksum = entry.split(' ').find_map(|keyword| keyword.strip_prefix("sha256digest="))?.to_owned();
    Some(PackageRecord {
        manager: PackageManager::Pacman,
        name: get_field("%NAME%")?,
        version: get_field("%VERSION%")?,
        checksum,
    })
}

fn escape_mtree_path(path: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_graphic() && !b"#=\\".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    path.bytes().map(escape).collect()
}
