//! Settings of the calling process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::setrlimit;

use crate::limits::INHERITED_LIMITS;
use crate::os;

/// Protects this process's memory from core dumps, debuggers and other processes of the same user.
/// Fails if a debugger is already attached.
pub fn harden_process() -> io::Result<()> {
    // Checked before, because macOS kills a traced process that denies attach, and after, to close the race.
    check_not_traced()?;
    os::protect_memory()?;
    check_not_traced()
}

/// Starts a new session with no controlling terminal. Fails in a process group leader.
pub fn detach_from_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    Ok(())
}

/// Whether this process is a session leader.
#[allow(unsafe_code)]
pub fn is_session_leader() -> bool {
    // SAFETY: neither call takes a pointer. rustix cannot represent the 0 of a leader in another PID namespace.
    unsafe { libc::getsid(0) == libc::getpid() }
}

/// Whether this process is in the foreground process group of its controlling terminal.
#[allow(unsafe_code)]
pub fn is_terminal_foreground() -> bool {
    // SAFETY: neither call takes a pointer, and `terminal` stays open during them.
    File::open("/dev/tty")
        .is_ok_and(|terminal| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() })
}

/// Configures `command` to start with the resource limits that this process inherited and, on Linux, to be
/// killed when the spawning thread exits.
#[allow(unsafe_code)]
pub fn configure_child_process(command: &mut Command) {
    let limits = *INHERITED_LIMITS;
    let restore_limits = move || {
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        Ok(limits.into_iter().try_for_each(|(resource, limit)| setrlimit(resource, limit))?)
    };
    // SAFETY: between fork and exec the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(restore_limits) };
}

/// Makes this process a subreaper, so that orphaned descendants stay in its [`ProcessTree`]. The caller must
/// reap them. On macOS this is a no-op, and orphans leave the tree.
///
/// [`ProcessTree`]: crate::ProcessTree
pub fn become_subreaper() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Whether `signal` is set to `SIG_IGN`, as under `nohup`. Call it before installing a handler.
#[allow(unsafe_code)]
pub fn is_signal_ignored(signal: i32) -> bool {
    // SAFETY: every field of `sigaction` may be zero, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

fn check_not_traced() -> io::Result<()> {
    if os::is_traced()? {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "a debugger is attached"));
    }
    Ok(())
}
