//! Namespaces and socket filters. See `user_namespaces(7)`, `netdevice(7)` and `socket(7)`.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};

#[allow(unsafe_code)]
pub(crate) fn enter_private_network() -> io::Result<()> {
    let format_id_map = |id: u32| format!("{id} {id} 1");
    let (uid_map, gid_map) = (format_id_map(geteuid().as_raw()), format_id_map(getegid().as_raw()));
    // Some systems allow a user namespace but deny all capabilities in it. Entering one is irreversible,
    // so it is tested in a child process first.
    // SAFETY: the child only makes system calls; it neither allocates nor locks.
    let child = match check_status(unsafe { libc::fork() })? {
        0 => {
            let errno = enter_namespaces(&uid_map, &gid_map).err().and_then(|error| error.raw_os_error());
            // SAFETY: `_exit` runs none of the parent's handlers.
            unsafe { libc::_exit(errno.unwrap_or(0)) }
        }
        pid => Pid::from_raw(pid),
    };
    match waitpid(child, WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()) {
        Some(0) => enter_namespaces(&uid_map, &gid_map),
        errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EPERM))),
    }
}

#[allow(unsafe_code)]
pub(crate) fn set_packet_drop(socket: BorrowedFd<'_>, enabled: bool) -> io::Result<()> {
    // A one-instruction BPF program that returns the number of packet bytes to accept.
    let accepted_bytes = if enabled { 0 } else { u32::MAX };
    let mut filter =
        libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: accepted_bytes };
    let program = libc::sock_fprog { len: 1, filter: &mut filter };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the program and its instruction outlive the call, which copies them.
    check_status(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    })
    .map(drop)
}

/// Tries without a user namespace first: in one, root would lose access to other users' files.
fn enter_namespaces(uid_map: &str, gid_map: &str) -> io::Result<()> {
    if unshare(libc::CLONE_NEWNET).is_err() {
        unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET)?;
        write_file(c"/proc/self/setgroups", "deny")?;
        write_file(c"/proc/self/uid_map", uid_map)?;
        write_file(c"/proc/self/gid_map", gid_map)?;
    }
    enable_loopback()
}

#[allow(unsafe_code)]
fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointer, and no caller passes `CLONE_FILES`.
    check_status(unsafe { libc::unshare(flags) }).map(drop)
}

#[allow(unsafe_code)]
fn enable_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: every field of this C structure may be zero.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: `SIOCSIFFLAGS` reads one `ifreq`.
    check_status(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

fn write_file(path: &CStr, text: &str) -> io::Result<()> {
    rustix::io::write(
        rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
        text.as_bytes(),
    )?;
    Ok(())
}

fn check_status(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}
