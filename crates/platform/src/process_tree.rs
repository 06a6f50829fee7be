//! Determines whether a loopback connection comes from a descendant of a process.

use std::collections::HashMap;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Mutex, PoisonError};

use crate::connection::Connection;
use crate::os;
use crate::process::Process;
use sealpoint_types::ProcessId;

/// How many descriptors near the last match are probed before all are listed.
const PROBE_COUNT: RawFd = 8;

/// The descendants of a root process, excluding the root.
#[derive(Debug)]
pub struct ProcessTree {
    root: Option<ProcessId>,
    sockets: os::SocketTable,
    last_owner: Mutex<Option<SocketOwner>>,
}

#[derive(Debug)]
struct SocketOwner {
    process: Process,
    hints: DescriptorHints,
}

/// Descriptors to probe first. Each hint is verified before use.
#[derive(Debug, Default)]
struct DescriptorHints {
    last_match: Option<RawFd>,
    /// From the latest listing, so that a burst of connections needs only one.
    descriptors_by_socket: HashMap<os::ClientSocket, RawFd>,
}

impl ProcessTree {
    pub fn new(root_pid: u32) -> ProcessTree {
        let root = Process::open(root_pid).ok().map(|root| root.id());
        ProcessTree { root, sockets: os::SocketTable::new(), last_owner: Mutex::default() }
    }

    /// Whether a descendant owns the client end of the loopback TCP connection `accepted`. False if the
    /// owner is unreadable or has closed its end.
    pub fn owns_connection(&self, accepted: BorrowedFd<'_>) -> io::Result<bool> {
        let Some(root) = self.root else { return Ok(false) };
        let Some(socket) = self.sockets.find_client_socket(Connection::from_accepted_socket(accepted)?)?
        else {
            return Ok(false);
        };
        let mut last_owner = self.last_owner.lock().unwrap_or_else(PoisonError::into_inner);
        if last_owner.as_mut().is_some_and(|owner| owner.owns_socket(socket)) {
            return Ok(true);
        }
        Ok(find_owner(root, socket).map(|owner| *last_owner = Some(owner)).is_some())
    }
}

impl SocketOwner {
    fn owns_socket(&mut self, socket: os::ClientSocket) -> bool {
        self.process.read_checked(|pid| self.hints.find_socket(pid, socket)).unwrap_or(false)
    }
}

impl DescriptorHints {
    fn find_socket(&mut self, pid: u32, socket: os::ClientSocket) -> io::Result<bool> {
        let table = os::DescriptorTable::from_pid(pid)?;
        // A new socket gets the lowest free descriptor, which is usually near the last match.
        let offsets = (0..PROBE_COUNT).map(|index| if index % 2 == 0 { -index / 2 } else { index / 2 + 1 });
        let nearby = offsets.filter_map(|offset| self.last_match?.checked_add(offset));
        let mut hints = self.descriptors_by_socket.remove(&socket).into_iter().chain(nearby);
        let mut matched = hints.find(|descriptor| table.get_socket(*descriptor) == Some(socket));
        if matched.is_none() {
            let sockets = table
                .list()?
                .into_iter()
                .filter_map(|descriptor| Some((table.get_socket(descriptor)?, descriptor)));
            self.descriptors_by_socket = sockets.collect();
            matched = self.descriptors_by_socket.remove(&socket);
        }
        self.last_match = matched.or(self.last_match);
        Ok(matched.is_some())
    }
}

fn find_owner(root: ProcessId, socket: os::ClientSocket) -> Option<SocketOwner> {
    // Reverse order: the newest, deepest process is the most likely to have just connected.
    let search_among =
        |pids: Vec<u32>| pids.into_iter().rev().find_map(|pid| verify_owner(pid, root, socket));
    // The kernel's child lists are fast but optional, and can omit a child while another exits.
    search_among(list_descendants(root.pid, os::list_children))
        .or_else(|| search_among(scan_for_descendants(root.pid)))
}

/// Verifies ownership and ancestry on an open process handle, because a listed `pid` may be reused.
fn verify_owner(pid: u32, root: ProcessId, socket: os::ClientSocket) -> Option<SocketOwner> {
    let mut owner = SocketOwner { process: Process::open(pid).ok()?, hints: DescriptorHints::default() };
    let is_verified =
        owner.owns_socket(socket) && owner.process.ancestors().any(|ancestor| ancestor.id() == root);
    is_verified.then_some(owner)
}

/// Returns the PIDs in breadth-first order.
fn list_descendants(root: u32, mut list_children: impl FnMut(u32) -> Vec<u32>) -> Vec<u32> {
    let mut pids = list_children(root);
    let mut index = 0;
    while let Some(&pid) = pids.get(index) {
        pids.extend(list_children(pid));
        index += 1;
    }
    pids
}

fn scan_for_descendants(root: u32) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in os::list_pids() {
        if let Ok(parent) = os::read_parent_pid(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    list_descendants(root, |pid| children.remove(&pid).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn full_scan_finds_descendants_without_child_lists() {
        let script = r#"sh -c 'echo $$; read _'; true"#;
        let mut shell = Command::new("sh")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let inner_pid =
            BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        assert_eq!(scan_for_descendants(shell.id()), [inner_pid]);
        assert!(scan_for_descendants(std::process::id()).contains(&inner_pid));
        shell.wait().unwrap();
    }
}
