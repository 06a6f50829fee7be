//! The process that confines itself and then executes the command.

use std::{
    env,
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, FromRawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Command},
};

use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::{Signal, set_parent_process_death_signal},
};

use super::{
    landlock, mounts, network,
    plan::{HELPER_COMMAND, Plan, message},
    privileges, seccomp,
    syscall::{add_context, check_status},
};
use crate::Error;

/// Call first in `main`, before any thread starts. Does not return if this process is the helper.
#[allow(unsafe_code)]
pub fn run_helper_if_requested() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|argument| argument != HELPER_COMMAND) {
        return;
    }
    // SAFETY: `F_GETFD` only reads the flags of a descriptor number.
    let is_open = |plan: &Plan| plan.socket > 2 && unsafe { libc::fcntl(plan.socket, libc::F_GETFD) } >= 0;
    let (Some(plan), Some(program)) = (Plan::decode(&mut arguments).filter(is_open), arguments.next()) else {
        eprintln!("sp: {HELPER_COMMAND} is internal to `sp run`");
        process::exit(2);
    };
    // SAFETY: the descriptor is open and inherited, so nothing else in this process owns it.
    let mut socket = unsafe { UnixStream::from_raw_fd(plan.socket) };
    let Err(error) = confine_and_exec(&plan, &socket, program, arguments);
    let (tag, text) = match error {
        Error::Unavailable(reason) => (message::UNAVAILABLE, reason),
        Error::Exec(error) => {
            (message::EXEC_FAILED, error.raw_os_error().unwrap_or(libc::EINVAL).to_string())
        }
        Error::Setup(reason) => (message::SETUP_FAILED, reason),
        error => (message::SETUP_FAILED, error.to_string()),
    };
    let _ = socket.write_all(&[&[tag], text.as_bytes()].concat());
    process::exit(1);
}

fn confine_and_exec(
    plan: &Plan,
    socket: &UnixStream,
    program: OsString,
    arguments: impl Iterator<Item = OsString>,
) -> Result<!, Error> {
    let to_unavailable = |error: io::Error| Error::Unavailable(error.to_string());
    fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(io::Error::from)?;
    if plan.uses_namespaces {
        let working_directory = env::current_dir()?;
        enter_namespaces(socket).map_err(to_unavailable)?;
        mounts::apply_plan(plan)?;
        // The current directory still refers to the mount that was there before.
        env::set_current_dir(&working_directory).map_err(add_context(working_directory.display()))?;
        landlock::restrict_scopes()?;
    } else {
        landlock::restrict_files(plan).map_err(to_unavailable)?;
    }
    privileges::drop_privileges(plan.uses_namespaces)?;
    seccomp::install_filter().map_err(to_unavailable)?;
    // A change of credentials can clear it.
    set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    Err(Error::Exec(Command::new(program).args(arguments).exec()))
}

/// Includes the first uses of the new capabilities: AppArmor allows `unshare`, and then denies those.
#[allow(unsafe_code)]
fn enter_namespaces(mut socket: &UnixStream) -> io::Result<()> {
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    // SAFETY: it takes no pointer, and the descriptor table stays as it is.
    check_status(unsafe { libc::unshare(flags) }).map_err(add_context("cannot create a user namespace"))?;
    socket.write_all(&[message::UNSHARED])?;
    socket.read_exact(&mut [0])?;
    mounts::stop_propagation().map_err(add_context("cannot change mounts in a user namespace"))?;
    for descriptor in
        network::configure_network().map_err(add_context("cannot set up the network namespace"))?
    {
        sealpoint_platform::send_with_descriptor(socket.as_fd(), &[message::DESCRIPTOR], descriptor.as_fd())?;
    }
    Ok(())
}
