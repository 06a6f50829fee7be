//! A process handle backed by a pidfd.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, Signal};
use zerocopy::FromBytes;

use super::{clock, proc};
use sealpoint_types::ProcessId;

use crate::pid::to_kernel_pid;

const PIDFS_MAGIC: rustix::fs::FsWord = 0x5049_4446;

#[derive(Clone, Debug)]
pub(crate) struct Handle {
    id: ProcessId,
    pidfd: Arc<OwnedFd>,
}

pub(crate) fn get_peer_uid(socket: BorrowedFd<'_>) -> io::Result<u32> {
    get_peer_credentials(socket).map(|peer| peer.uid)
}

impl Handle {
    pub(crate) fn open(pid: u32) -> io::Result<Handle> {
        Handle::new(pid, rustix::process::pidfd_open(to_kernel_pid(pid)?, PidfdFlags::empty())?)
    }

    #[allow(unsafe_code)]
    pub(crate) fn from_socket_peer(socket: BorrowedFd<'_>) -> io::Result<Handle> {
        let pid = get_peer_credentials(socket)?.pid;
        if pid == 0 {
            return Err(io::Error::other("the peer is outside this PID namespace"));
        }
        match get_socket_option(socket, libc::SO_PEERPIDFD) {
            // SAFETY: the kernel just created this descriptor, so it has no other owner.
            Ok(pidfd) => Handle::new(pid, unsafe { OwnedFd::from_raw_fd(pidfd) }),
            // Linux before 6.5 provides only the PID.
            Err(error) if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Handle::open(pid),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.id
    }

    pub(crate) fn is_alive(&self) -> bool {
        let mut poll_fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut poll_fds, Some(&Timespec::default()))) == Ok(0)
    }

    /// Returns a new descriptor that becomes readable when the process exits.
    pub(crate) fn open_exit_fd(&self) -> io::Result<OwnedFd> {
        self.pidfd.try_clone()
    }

    pub(crate) fn kill(&self) -> io::Result<()> {
        Ok(rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL)?)
    }

    fn new(pid: u32, pidfd: OwnedFd) -> io::Result<Handle> {
        // Since Linux 6.9, a pidfd's inode number is unique to its process.
        let start_marker = match rustix::fs::fstatfs(&pidfd)?.f_type {
            PIDFS_MAGIC => rustix::fs::fstat(&pidfd)?.st_ino,
            _ => get_unique_start_tick(pid)?,
        };
        let handle = Handle { id: ProcessId { pid, start_marker }, pidfd: Arc::new(pidfd) };
        if handle.is_alive() { Ok(handle) } else { Err(Errno::SRCH.into()) }
    }
}

/// Returns the process's start tick, after waiting for that tick to end. If the process is still alive
/// then, any process that reuses `pid` has a later start tick.
fn get_unique_start_tick(pid: u32) -> io::Result<u64> {
    let start_tick = proc::read_start_tick(pid)?;
    let tick = Duration::from_nanos(1_000_000_000 / procfs::ticks_per_second());
    let tick_end = tick.mul_f64((start_tick + 1) as f64);
    std::thread::sleep(tick_end.saturating_sub(clock::read_boot_clock()).min(tick));
    Ok(start_tick)
}

/// `struct ucred`. rustix's type cannot represent the PID 0 of a peer in another namespace.
#[derive(FromBytes)]
#[repr(C)]
struct Credentials {
    pid: u32,
    uid: u32,
    gid: u32,
}

fn get_peer_credentials(socket: BorrowedFd<'_>) -> io::Result<Credentials> {
    get_socket_option(socket, libc::SO_PEERCRED)
}

#[allow(unsafe_code)]
fn get_socket_option<T: FromBytes>(socket: BorrowedFd<'_>, option: libc::c_int) -> io::Result<T> {
    let mut value = T::new_zeroed();
    let mut length = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `value`, and any bytes make a valid `T`.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, (&raw mut value).cast(), &mut length)
    };
    if status == 0 { Ok(value) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn start_ticks_of_consecutive_processes_increase() {
        let start_ticks = [(); 5].map(|()| {
            let mut child = Command::new("true").spawn().unwrap();
            let start_tick = get_unique_start_tick(child.id()).unwrap();
            child.wait().unwrap();
            start_tick
        });
        assert!(start_ticks.is_sorted_by(|earlier, later| earlier < later), "{start_ticks:?}");
    }
}
