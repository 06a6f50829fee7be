//! Exec detection.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::handle::Handle;
use super::proc;

#[derive(Debug)]
pub(crate) enum Image {
    /// An open `maps` file is bound to one address space, and reads as empty after that is destroyed.
    AddressSpace(File),
    /// A non-dumpable process's `maps` is unreadable. An exec makes it readable and usually changes `command`.
    NonDumpable { process: Handle, command: Vec<OsString> },
}

impl Image {
    pub(crate) fn from_handle(process: &Handle) -> io::Result<Image> {
        let pid = process.id().pid;
        Ok(match open_maps(pid)? {
            Some(maps) => Image::AddressSpace(maps),
            None => Image::NonDumpable { process: process.clone(), command: proc::read_command_line(pid)? },
        })
    }

    pub(crate) fn is_current(&self) -> bool {
        match self {
            Image::AddressSpace(maps) => matches!(maps.read_at(&mut [0], 0), Ok(1)),
            Image::NonDumpable { process, command } => {
                let pid = process.id().pid;
                matches!(open_maps(pid), Ok(None))
                    && proc::read_command_line(pid).is_ok_and(|current| current == *command)
                    && process.is_alive()
            }
        }
    }
}

/// `None` if access is denied.
fn open_maps(pid: u32) -> io::Result<Option<File>> {
    match File::open(format!("/proc/{pid}/maps")) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        result => result.map(Some),
    }
}
