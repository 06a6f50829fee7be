//! File descriptor passing over a Unix socket (`SCM_RIGHTS`).

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
};

use crate::os;

/// Whether the sender may close a socket before the receiver has it. See [`send_with_descriptor`].
pub const RETAINS_IN_FLIGHT_DESCRIPTORS: bool = cfg!(target_os = "linux");

/// The most descriptors that one message can carry.
const MAX_DESCRIPTORS: usize = 512;

/// Sends a prefix of `bytes`, with `descriptor` attached to the first byte. After a short write, send the
/// remainder without `descriptor`. On any error, including `WouldBlock`, nothing was sent.
///
/// On macOS, keep a passed socket open until it is received: the kernel may close an in-flight socket.
pub fn send_with_descriptor(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    descriptor: BorrowedFd<'_>,
) -> io::Result<usize> {
    if bytes.is_empty() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "bytes must not be empty when sending a descriptor",
        ));
    }
    let descriptors = [descriptor];
    let mut control_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut control_buffer);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let send = || rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, os::SEND_FLAGS);
    match rustix::io::retry_on_intr(send) {
        // macOS returns EMSGSIZE when the send buffer is too full for the control message.
        Err(Errno::MSGSIZE) if cfg!(target_os = "macos") => Err(Errno::WOULDBLOCK.into()),
        result => Ok(result?),
    }
}

/// Reads into `buffer` and appends the received descriptors, set close-on-exec, to `descriptors`.
///
/// A truncated control message is an error, because later descriptors would pair with the wrong bytes.
pub fn receive_with_descriptors(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
    descriptors: &mut VecDeque<OwnedFd>,
) -> io::Result<usize> {
    let mut control_buffer = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut control_buffer);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, os::RECEIVE_FLAGS)
    })?;
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other(
            "a received descriptor was discarded (MSG_CTRUNC): too many open files",
        ));
    }
    for message in control.drain() {
        let RecvAncillaryMessage::ScmRights(received_descriptors) = message else { continue };
        for descriptor in received_descriptors {
            // macOS has no MSG_CMSG_CLOEXEC.
            #[cfg(target_os = "macos")]
            rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
            descriptors.push_back(descriptor);
        }
    }
    Ok(received.bytes)
}
