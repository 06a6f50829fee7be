//! Reads `/proc` by PID. Call these through `Process::read_checked` to guard against PID reuse.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use procfs::FromRead;
use procfs::process::Stat;

const MAX_COMMAND_LINE_BYTES: u64 = 128 << 10;

pub(crate) fn list_pids() -> Vec<u32> {
    list_numeric_entries("/proc").unwrap_or_default()
}

/// Empty on a kernel built without `CONFIG_PROC_CHILDREN`.
pub(crate) fn list_children(pid: u32) -> Vec<u32> {
    let threads: Vec<u32> = list_numeric_entries(&format!("/proc/{pid}/task")).unwrap_or_default();
    let mut children = Vec::new();
    for thread in threads {
        let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).unwrap_or_default();
        children.extend(list.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    children
}

/// Parsed as bytes, because `procfs` drops empty arguments and rejects invalid UTF-8.
pub(crate) fn read_command_line(pid: u32) -> io::Result<Vec<OsString>> {
    let mut bytes = Vec::with_capacity(512);
    File::open(format!("/proc/{pid}/cmdline"))?.take(MAX_COMMAND_LINE_BYTES).read_to_end(&mut bytes)?;
    let arguments = bytes
        .split_inclusive(|&byte| byte == 0)
        .map(|argument| argument.strip_suffix(b"\0").unwrap_or(argument));
    Ok(arguments.map(|argument| OsStr::from_bytes(argument).to_owned()).collect())
}

pub(crate) fn read_working_directory(pid: u32) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd"))
}

pub(crate) fn read_name(pid: u32) -> io::Result<String> {
    Ok(read_stat(pid)?.comm)
}

pub(crate) fn read_parent_pid(pid: u32) -> io::Result<u32> {
    Ok(read_stat(pid)?.ppid.cast_unsigned())
}

/// The effective user. A non-dumpable process's files belong to root, but its directory does not.
pub(crate) fn read_effective_uid(pid: u32) -> io::Result<u32> {
    Ok(rustix::fs::stat(format!("/proc/{pid}"))?.st_uid)
}

/// Uses the directory's owner, because the files in it belong to root for a non-dumpable process.
pub(crate) fn is_traced() -> io::Result<bool> {
    let threads =
        procfs::process::Process::myself().and_then(|process| process.tasks()).map_err(io::Error::other)?;
    for thread in threads {
        match thread.and_then(|thread| thread.status()) {
            Ok(status) if status.tracerpid != 0 => return Ok(true),
            Ok(_) | Err(procfs::ProcError::NotFound(_)) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
    }
    Ok(false)
}

pub(super) fn read_start_tick(pid: u32) -> io::Result<u64> {
    Ok(read_stat(pid)?.starttime)
}

pub(super) fn list_numeric_entries<T: FromStr>(directory: &str) -> io::Result<Vec<T>> {
    Ok(fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

fn read_stat(pid: u32) -> io::Result<Stat> {
    Stat::from_read(File::open(format!("/proc/{pid}/stat"))?).map_err(io::Error::other)
}
