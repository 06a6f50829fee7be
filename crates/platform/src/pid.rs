//! Process identifiers.

use std::io;

use rustix::io::Errno;

/// Rejects 0 and negative values, which some system calls interpret as process groups.
pub(crate) fn to_kernel_pid(pid: u32) -> io::Result<rustix::process::Pid> {
    i32::try_from(pid).ok().and_then(rustix::process::Pid::from_raw).ok_or(Errno::SRCH.into())
}
