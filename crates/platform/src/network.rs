//! The state of a socket's send queue and, on Linux, network isolation and packet loss simulation for the drill.

use std::io;
use std::os::fd::BorrowedFd;

use crate::os;

/// Moves this process and its future children into a network namespace with only a loopback interface.
/// Call it while the process is single-threaded. If the system denies it, the process is unchanged.
pub fn enter_private_network() -> io::Result<()> {
    os::enter_private_network()
}

/// While `enabled` is set, the kernel discards packets for `socket` without acknowledging them, so the
/// sender retransmits. Some kernels allow this only in a private network namespace.
pub fn set_packet_drop(socket: BorrowedFd<'_>, enabled: bool) -> io::Result<()> {
    os::set_packet_drop(socket, enabled)
}

/// The number of bytes written to a TCP socket that the kernel may still send or retransmit.
pub fn count_unacknowledged_bytes(socket: BorrowedFd<'_>) -> io::Result<u32> {
    os::count_unacknowledged_bytes(socket).map(i32::cast_unsigned)
}
