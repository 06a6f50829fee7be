//! macOS: libproc, audit tokens, code signing, the login session and IOKit.

mod desktop;
mod handle;
mod power;
mod proc;
mod program;
mod signature;
mod sockets;
mod status;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::Resource;

pub(crate) use desktop::{DESKTOP_VARIABLES, run_main_loop, watch_desktop};
pub(crate) use handle::{Handle, Image, get_peer_uid};
pub(crate) use proc::{
    is_traced, list_children, list_pids, read_command_line, read_effective_uid, read_name, read_parent_pid,
    read_working_directory,
};
pub(crate) use program::Program;
pub(crate) use sockets::{ClientSocket, DescriptorTable, SocketTable};
use status::check_status;

pub(crate) const SEND_FLAGS: SendFlags = SendFlags::empty();
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

#[allow(unsafe_code)]
pub(crate) fn protect_memory() -> io::Result<()> {
    crate::limits::set_soft_limit(Resource::Core, Some(0))?;
    // SAFETY: this request ignores its other arguments.
    check_status(unsafe { libc::ptrace(libc::PT_DENY_ATTACH, 0, std::ptr::null_mut(), 0) })
}

pub(crate) fn enter_private_network() -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS has no network namespaces"))
}

pub(crate) fn set_packet_drop(_: BorrowedFd<'_>, _: bool) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "macOS has no per-socket packet filter"))
}

#[allow(unsafe_code)]
pub(crate) fn count_unacknowledged_bytes(socket: BorrowedFd<'_>) -> io::Result<i32> {
    let mut byte_count: libc::c_int = 0;
    let mut length = size_of::<libc::c_int>() as libc::socklen_t;
    let value = (&raw mut byte_count).cast();
    // SAFETY: `value` is valid for writes of `length` bytes.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_NWRITE, value, &raw mut length)
    };
    if status == 0 { Ok(byte_count) } else { Err(io::Error::last_os_error()) }
}

/// `mach_continuous_time`
pub(crate) fn read_boot_clock() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_RAW)
}

/// `mach_absolute_time`
pub(crate) fn read_awake_clock() -> Duration {
    read_clock(libc::CLOCK_UPTIME_RAW)
}

#[allow(unsafe_code)]
fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is valid for writing. The call fails only for an unknown clock.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
