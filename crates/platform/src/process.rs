//! A process handle that is safe against PID reuse.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::os;
use sealpoint_types::ProcessId;

/// Refers to the same process even after its PID is reused.
#[derive(Debug)]
pub struct Process(os::Handle);

/// A snapshot of the process image, used to detect an exec.
#[derive(Debug)]
pub struct Image(Option<os::Image>);

/// The current user's live processes whose arguments after `argv[0]` equal `arguments`.
pub fn find_processes_by_arguments(arguments: &[&OsStr]) -> Vec<Process> {
    let is_match = |pid| -> io::Result<bool> {
        let same_arguments =
            os::read_command_line(pid)?.split_first().is_some_and(|(_, rest)| rest == arguments);
        Ok(same_arguments && os::read_effective_uid(pid)? == rustix::process::geteuid().as_raw())
    };
    os::list_pids()
        .into_iter()
        .filter(|&pid| is_match(pid).unwrap_or(false))
        .filter_map(|pid| Process::open(pid).ok())
        // Checked again, because the PID may have been reused before it was opened.
        .filter(|process| process.read_checked(is_match).unwrap_or(false))
        .collect()
}

impl Process {
    /// Opens the process that currently has `pid`.
    pub fn open(pid: u32) -> io::Result<Process> {
        os::Handle::open(pid).map(Process)
    }

    /// Opens the peer of a Unix socket. Fails with `PermissionDenied` if it runs as another user.
    pub fn from_socket_peer(socket: BorrowedFd<'_>) -> io::Result<Process> {
        if os::get_peer_uid(socket)? != rustix::process::geteuid().as_raw() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the peer is another user"));
        }
        os::Handle::from_socket_peer(socket).map(Process)
    }

    pub fn id(&self) -> ProcessId {
        self.0.id()
    }

    pub fn pid(&self) -> u32 {
        self.id().pid
    }

    /// The current parent, which for an orphan is its reaper.
    pub fn parent(&self) -> io::Result<Process> {
        loop {
            let pid = self.read_checked(os::read_parent_pid)?;
            let parent = Process::open(pid);
            // A child is reparented before its parent's PID is freed, so an unchanged parent PID
            // means that the correct process was opened.
            if self.read_checked(os::read_parent_pid)? == pid {
                return parent;
            }
        }
    }

    /// False for a zombie.
    pub fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// Returns once the process has exited. Any number of tasks may wait.
    pub async fn wait_for_exit(&self) {
        if let Ok(exit_fd) = self.0.open_exit_fd().and_then(register_readable)
            && exit_fd.readable().await.is_ok()
        {
            return;
        }
        // Fall back to polling if no descriptor is available.
        while self.is_alive() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sends `SIGKILL`.
    pub fn kill(&self) -> io::Result<()> {
        self.0.kill()
    }

    /// Snapshots the current image. Call it before [`Process::identify`], so that an exec between the
    /// two calls invalidates the snapshot.
    pub fn image(&self) -> Image {
        Image(self.read_checked(|_| os::Image::from_handle(&self.0)).ok())
    }

    /// Runs `read_by_pid`, then fails with `ESRCH` if the process has exited, as its PID may be reused.
    pub(crate) fn read_checked<T>(&self, read_by_pid: impl FnOnce(u32) -> io::Result<T>) -> io::Result<T> {
        let result = read_by_pid(self.pid());
        if self.is_alive() { result } else { Err(Errno::SRCH.into()) }
    }

    /// Iterates from the parent upwards, and stops at the first unreadable ancestor.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Process> {
        let mut next = self.parent().ok();
        std::iter::from_fn(move || {
            let ancestor = next.take()?;
            next = ancestor.parent().ok();
            Some(ancestor)
        })
    }
}

impl Image {
    /// False after the process exits or calls exec, even on the same file.
    pub fn is_current(&self) -> bool {
        self.0.as_ref().is_some_and(os::Image::is_current)
    }
}

#[allow(unsafe_code)]
fn register_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, so it is neither closed nor replaced while registered.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}
