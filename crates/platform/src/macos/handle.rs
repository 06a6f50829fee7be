//! A process handle backed by the kernel's unique process ID.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::kqueue::{Event, EventFilter, EventFlags, ProcessEvents, kevent, kqueue};
use rustix::io::Errno;
use rustix::process::Signal;

use super::proc;
use super::status::check_status;
use sealpoint_types::ProcessId;

use crate::pid::to_kernel_pid;

#[derive(Debug)]
pub(crate) struct Handle(ProcessId);

/// A PID and its version: the audit token fields that identify a process image.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Image {
    pid: u32,
    version: u32,
}

/// `audit_token_t`, and the indices that `audit_token_to_pid` and `audit_token_to_pidversion` read.
type AuditToken = [u32; 8];
const TOKEN_PID_INDEX: usize = 5;
const TOKEN_VERSION_INDEX: usize = 7;

#[allow(unsafe_code)]
pub(crate) fn get_peer_uid(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let (mut uid, mut gid) = (0, 0);
    // SAFETY: both pointers are valid for writing.
    check_status(unsafe { libc::getpeereid(socket.as_raw_fd(), &mut uid, &mut gid) })?;
    Ok(uid)
}

impl Handle {
    pub(crate) fn open(pid: u32) -> io::Result<Handle> {
        to_kernel_pid(pid)?;
        Ok(Handle(ProcessId { pid, start_marker: proc::read_unique_ids(pid)?.process }))
    }

    pub(crate) fn from_socket_peer(socket: BorrowedFd<'_>) -> io::Result<Handle> {
        let token = get_peer_token(socket)?;
        let handle = Handle::open(token[TOKEN_PID_INDEX])?;
        let is_peer = Image { pid: token[TOKEN_PID_INDEX], version: token[TOKEN_VERSION_INDEX] }.is_current();
        if is_peer { Ok(handle) } else { Err(Errno::SRCH.into()) }
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.0
    }

    pub(crate) fn is_alive(&self) -> bool {
        proc::read_unique_ids(self.0.pid).is_ok_and(|ids| ids.process == self.0.start_marker)
    }

    /// Returns a new descriptor that becomes readable when the process exits.
    #[allow(unsafe_code)]
    pub(crate) fn open_exit_fd(&self) -> io::Result<OwnedFd> {
        let queue = kqueue()?;
        let exit_filter = EventFilter::Proc { pid: to_kernel_pid(self.0.pid)?, flags: ProcessEvents::EXIT };
        let change = Event::new(exit_filter, EventFlags::ADD, std::ptr::null_mut());
        let no_events: &mut [Event] = &mut [];
        // SAFETY: the filter names no descriptor that would have to outlive the queue.
        unsafe { kevent(&queue, &[change], no_events, None) }?;
        // The filter is keyed by PID, which may have been reused.
        if self.is_alive() { Ok(queue) } else { Err(Errno::SRCH.into()) }
    }

    pub(crate) fn kill(&self) -> io::Result<()> {
        if !self.is_alive() {
            return Err(Errno::SRCH.into());
        }
        Ok(rustix::process::kill_process(to_kernel_pid(self.0.pid)?, Signal::KILL)?)
    }
}

impl Image {
    pub(crate) fn from_handle(process: &Handle) -> io::Result<Image> {
        Image::from_pid(process.0.pid)
    }

    pub(crate) fn is_current(&self) -> bool {
        Image::from_pid(self.pid).is_ok_and(|current| current == *self)
    }

    pub(super) fn from_pid(pid: u32) -> io::Result<Image> {
        Ok(Image { pid, version: proc::read_unique_ids(pid)?.version })
    }

    /// Code Signing Services looks up a process by these two fields only.
    pub(super) fn audit_token(&self) -> Vec<u8> {
        let mut token = AuditToken::default();
        (token[TOKEN_PID_INDEX], token[TOKEN_VERSION_INDEX]) = (self.pid, self.version);
        token.map(u32::to_ne_bytes).concat()
    }
}

#[allow(unsafe_code)]
fn get_peer_token(socket: BorrowedFd<'_>) -> io::Result<AuditToken> {
    let mut token = AuditToken::default();
    let mut length = size_of::<AuditToken>() as libc::socklen_t;
    let (socket, buffer) = (socket.as_raw_fd(), token.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes to `token`.
    check_status(unsafe {
        libc::getsockopt(socket, libc::SOL_LOCAL, libc::LOCAL_PEERTOKEN, buffer, &mut length)
    })?;
    Ok(token)
}
