//! The launcher's side of starting a sandbox.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use rustix::process::{getegid, geteuid};

use super::{
    plan::{HELPER_COMMAND, Plan, message},
    syscall::check_status,
};
use crate::{Confinement, Error, Policy, Sandboxed};

/// Starts `command`, of which only the program, the arguments and the variables are used. Returns once it has
/// been executed.
///
/// The helper is a new image of this executable, so it has one thread and none of the launcher's memory.
#[allow(unsafe_code)]
pub fn spawn(confinement: Confinement, policy: &Policy, command: &Command) -> Result<Sandboxed, Error> {
    if !super::MECHANISMS.contains(&confinement) {
        return Err(Error::Unavailable(format!("Linux has no {confinement} sandbox")));
    }
    let (socket, helper_socket) = UnixStream::pair()?;
    let inherited = helper_socket.as_raw_fd();
    let options =
        [HELPER_COMMAND.into()].into_iter().chain(Plan::new(inherited, confinement, policy).encode());
    let mut helper = crate::wrap_command("/proc/self/exe", options, command);
    // SAFETY: between fork and exec the closure makes one system call, on a descriptor that is open.
    unsafe { helper.pre_exec(move || check_status(libc::fcntl(inherited, libc::F_SETFD, 0)).map(drop)) };
    let mut child = helper.spawn()?;
    drop(helper_socket);
    match wait_for_exec(&socket, child.id()) {
        Ok(network_descriptors) => Ok(Sandboxed { child, network_descriptors }),
        Err(error) => {
            let _ = (child.kill(), child.wait());
            Err(error)
        }
    }
}

fn wait_for_exec(mut socket: &UnixStream, helper_pid: u32) -> Result<Vec<OwnedFd>, Error> {
    let mut descriptors = VecDeque::new();
    let mut tag = [0];
    while sealpoint_platform::receive_with_descriptors(socket.as_fd(), &mut tag, &mut descriptors)? != 0 {
        match tag[0] {
            message::DESCRIPTOR => {}
            message::UNSHARED => {
                write_id_maps(helper_pid)
                    .map_err(|error| Error::Unavailable(format!("cannot map user IDs: {error}")))?;
                socket.write_all(&tag)?;
            }
            message::UNAVAILABLE => return Err(Error::Unavailable(io::read_to_string(socket)?)),
            message::EXEC_FAILED => {
                let errno = io::read_to_string(socket)?.parse().unwrap_or(libc::EINVAL);
                return Err(Error::Exec(io::Error::from_raw_os_error(errno)));
            }
            _ => return Err(Error::Setup(io::read_to_string(socket)?)),
        }
    }
    Ok(descriptors.into())
}

/// Every ID keeps its number. Root maps all IDs, so that it can still use other users' files.
fn write_id_maps(pid: u32) -> io::Result<()> {
    for (name, own_id) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let path = format!("/proc/{pid}/{name}");
        if geteuid().is_root() && fs::write(&path, build_identity_map(name)?).is_ok() {
            continue;
        }
        if name == "gid_map" {
            fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
        }
        fs::write(&path, format!("{own_id} {own_id} 1"))?;
    }
    Ok(())
}

fn build_identity_map(name: &str) -> io::Result<String> {
    let own_map = fs::read_to_string(format!("/proc/self/{name}"))?;
    let ranges = own_map.lines().filter_map(|line| {
        let mut columns = line.split_whitespace();
        let (first_id, count) = (columns.next()?, columns.nth(1)?);
        Some(format!("{first_id} {first_id} {count}\n"))
    });
    Ok(ranges.collect())
}
