//! Linux: pidfds, `/proc`, `sock_diag`, package databases and D-Bus.

mod clock;
mod desktop;
mod handle;
mod image;
mod network;
mod packages;
mod proc;
mod program;
mod sock_diag;
mod sockets;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::DumpableBehavior;

pub(crate) use clock::{read_awake_clock, read_boot_clock};
pub(crate) use desktop::{DESKTOP_VARIABLES, watch_desktop};
pub(crate) use handle::{Handle, get_peer_uid};
pub(crate) use image::Image;
pub(crate) use network::{enter_private_network, set_packet_drop};
pub(crate) use proc::{
    is_traced, list_children, list_pids, read_command_line, read_effective_uid, read_name, read_parent_pid,
    read_working_directory,
};
pub(crate) use program::Program;
pub(crate) use sockets::{ClientSocket, DescriptorTable, SocketTable};

pub(crate) const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
pub(crate) const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// Makes the process non-dumpable, which also disables core dumps. An exec resets the flag for children.
pub(crate) fn protect_memory() -> io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

pub(crate) fn run_main_loop(main_function: impl FnOnce() -> i32) -> i32 {
    main_function()
}

#[allow(unsafe_code)]
pub(crate) fn count_unacknowledged_bytes(socket: BorrowedFd<'_>) -> io::Result<i32> {
    let mut byte_count: libc::c_int = 0;
    // SAFETY: `TIOCOUTQ` writes one `int` through the pointer.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut byte_count) };
    if status == 0 { Ok(byte_count) } else { Err(io::Error::last_os_error()) }
}
