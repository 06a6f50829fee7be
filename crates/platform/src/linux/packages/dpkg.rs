//! Reads dpkg's per-package `.md5sums` files, whose lines are `MD5  path`.

use std::path::Path;

use memchr::memmem::Finder;

use super::database::{list_directory, read_into_buffer};
use super::record::PackageRecord;
use crate::executable::signer::PackageManager;

const MD5_DIGITS: usize = 32;

pub(super) fn find_records(path_aliases: &[&str]) -> Vec<PackageRecord> {
    let line_suffixes: Vec<_> =
        path_aliases.iter().map(|path| format!("  {}\n", path.trim_start_matches('/'))).collect();
    let finders: Vec<_> = line_suffixes.iter().map(Finder::new).collect();
    let mut buffer = Vec::new();
    list_directory("/var/lib/dpkg/info")
        .filter(|sums_path| sums_path.extension().is_some_and(|extension| extension == "md5sums"))
        .filter_map(|sums_path| {
            let sums = read_into_buffer(&sums_path, &mut buffer);
            let end = finders.iter().find_map(|finder| finder.find(sums))?;
            let checksum = str::from_utf8(&sums[end.checked_sub(MD5_DIGITS)?..end]).ok()?.to_owned();
            // The file name is `package.md5sums` or `package:architecture.md5sums`.
            let name = sums_path.file_stem()?.to_str()?.split(':').next()?.to_owned();
            Some(PackageRecord {
                manager: PackageManager::Dpkg,
                version: read_installed_version(&name)?,
                name,
                checksum,
            })
        })
        .collect()
}

fn read_installed_version(package: &str) -> Option<String> {
    let mut buffer = Vec::new();
    let status = String::from_utf8_lossy(read_into_buffer(Path::new("/var/lib/dpkg/status"), &mut buffer));
    let heading = format!("Package: {package}\n");
    let paragraph = status.split("\n\n").find(|paragraph| paragraph.starts_with(&heading))?;
    paragraph.lines().find_map(|line| line.strip_prefix("Version: ")).map(str::to_owned)
}
