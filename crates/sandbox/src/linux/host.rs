//! Paths of the running system that the policy has to restrict.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

/// The Unix sockets that are bound to an absolute path in this network namespace.
pub(crate) fn list_bound_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    // The path is the last column, and no other column has a slash.
    let paths = table.split(|byte| *byte == b'\n').filter_map(|row| {
        let start = row.windows(2).position(|pair| pair == b" /")?;
        Some(Path::new(OsStr::from_bytes(&row[start + 1..])))
    });
    let is_socket = |path: &&Path| fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    BTreeSet::from_iter(paths).into_iter().filter(is_socket).map(Path::to_owned).collect()
}

/// The parts of `/proc` that user 0 can write without any capability. One is `kernel.core_pattern`, which names
/// a program that the kernel runs outside all namespaces. Empty for other users, because a mount inside `/proc`
/// keeps a nested sandbox from mounting its own.
pub(crate) fn list_kernel_settings() -> Vec<PathBuf> {
    if !rustix::process::geteuid().is_root() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let settings =
        entries.filter(|entry| !entry.file_name().as_bytes()[0].is_ascii_digit()).filter(|entry| {
            entry.metadata().is_ok_and(|metadata| {
                metadata.is_dir() || metadata.is_file() && metadata.permissions().mode() & 0o200 != 0
            })
        });
    // The most important one does not depend on the listing.
    settings.map(|entry| entry.path()).chain(["/proc/sys".into()]).collect()
}
