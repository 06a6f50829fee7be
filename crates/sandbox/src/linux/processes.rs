//! What the kernel says about a session's processes, and how they are ended.

use std::{
    fs::{self, File},
    io, iter,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid},
};
use sealpoint_platform::Process;

use crate::Confinement;

/// Each round kills every member that it finds, so only a process that keeps forking needs many.
const MAX_KILL_ROUNDS: usize = 100;

/// The user namespace of a session. Holding it keeps its inode number from being reused.
#[derive(Debug)]
pub struct SessionNamespace(File);

impl SessionNamespace {
    /// `None` unless the user namespace of `pid` is nested in that of this process.
    pub fn open(pid: u32) -> Option<Self> {
        let namespace = File::open(format!("/proc/{pid}/ns/user")).ok()?;
        get_parent_namespace(&namespace).map(|_| Self(namespace))
    }

    /// Kills every process in this namespace, and in those nested in it.
    pub fn kill_members(&self) {
        for _ in 0..MAX_KILL_ROUNDS {
            // Checked again after it is opened, since the PID could have been reused in between.
            let members =
                list_pids().filter(|pid| self.contains(*pid)).filter_map(|pid| Process::open(pid).ok());
            if members.filter(|member| self.contains(member.pid()) && member.kill().is_ok()).count() == 0 {
                return;
            }
        }
    }

    fn contains(&self, pid: u32) -> bool {
        let Some(inode) = get_inode(&self.0) else { return false };
        let innermost = File::open(format!("/proc/{pid}/ns/user")).ok();
        iter::successors(innermost, get_parent_namespace)
            .any(|namespace| get_inode(&namespace) == Some(inode))
    }
}

/// `claimed` if the kernel confirms it for the process `command_pid`, and otherwise `Confinement::None`.
///
/// The kernel does not show a Landlock domain, so the seccomp filter that is installed with it is the evidence.
pub fn verify_confinement(claimed: Confinement, command_pid: u32, launcher_pid: u32) -> Confinement {
    let count_filters = |pid| read_status_field(pid, "Seccomp_filters");
    let is_filtered = read_status_field(command_pid, "NoNewPrivs") == Some(1)
        && count_filters(launcher_pid).is_some_and(|inherited| count_filters(command_pid) > Some(inherited));
    let is_separate = |kind| {
        get_namespace_inode(&command_pid.to_string(), kind)
            .is_some_and(|inode| Some(inode) != get_namespace_inode("self", kind))
    };
    let is_confirmed = match claimed {
        Confinement::Namespaces => is_filtered && ["user", "mnt", "net"].into_iter().all(is_separate),
        Confinement::Landlock => is_filtered,
        Confinement::Seatbelt | Confinement::None => false,
    };
    if is_confirmed { claimed } else { Confinement::None }
}

/// Kills and reaps every descendant of this process, which must be a subreaper.
pub fn kill_descendants() -> io::Result<()> {
    loop {
        match wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return Ok(()),
            Ok(Some(_)) => continue,
            result => drop(result?),
        }
        // A child's PID is not reused until it is reaped. Its own children are adopted for the next round.
        let children = list_pids().filter(|pid| read_status_field(*pid, "PPid") == Some(std::process::id()));
        let children: Vec<_> = children.filter_map(|pid| Pid::from_raw(pid.cast_signed())).collect();
        if children.is_empty() {
            return Err(io::Error::other("/proc does not list the remaining child processes"));
        }
        children.iter().try_for_each(|child| kill_process(*child, Signal::KILL))?;
        for child in children {
            rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?;
        }
    }
}

fn list_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn read_status_field(pid: u32, name: &str) -> Option<u32> {
    // The process's name need not be UTF-8.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

fn get_namespace_inode(process: &str, kind: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/{kind}")).ok()?.ino())
}

fn get_inode(namespace: &File) -> Option<u64> {
    Some(namespace.metadata().ok()?.ino())
}

/// `None` for the namespace of this process and for any outside it.
#[allow(unsafe_code)]
fn get_parent_namespace(namespace: &File) -> Option<File> {
    // SAFETY: `NS_GET_PARENT` takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        let parent = libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PARENT);
        (parent >= 0).then(|| File::from_raw_fd(parent))
    }
}
