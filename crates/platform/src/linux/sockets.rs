//! Finds the client end of a loopback connection: its inode first, then a descriptor for that inode.

use std::io;
use std::os::fd::{OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::path::DecInt;

use super::proc;
use super::sock_diag::{ClientEntry, SockDiag};
use crate::connection::Connection;

#[derive(Debug)]
pub(crate) struct SocketTable(Option<SockDiag>);

/// A socket's inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientSocket(u64);

/// One process's open descriptors.
pub(crate) struct DescriptorTable {
    path: String,
    directory: OwnedFd,
}

impl SocketTable {
    pub(crate) fn new() -> SocketTable {
        SocketTable(SockDiag::open().ok())
    }

    /// `None` if no local process has the client socket open.
    pub(crate) fn find_client_socket(&self, connection: Connection) -> io::Result<Option<ClientSocket>> {
        Ok(self.find_open_client(connection)?.map(|client| ClientSocket(client.inode)))
    }

    /// Returns the user that created the client socket, if a process has it open.
    pub(crate) fn find_client_uid(&self, connection: Connection) -> io::Result<Option<u32>> {
        Ok(self.find_open_client(connection)?.map(|client| client.uid))
    }

    fn find_open_client(&self, connection: Connection) -> io::Result<Option<ClientEntry>> {
        // A missing `sock_diag` is indistinguishable from a missing socket, so fall back on any error.
        let client = match self.0.as_ref().and_then(|diag| diag.find_client(connection).ok()) {
            Some(client) => client,
            None => scan_for_client(connection)?,
        };
        Ok((client.inode != 0).then_some(client))
    }
}

impl DescriptorTable {
    pub(crate) fn from_pid(pid: u32) -> io::Result<DescriptorTable> {
        let path = format!("/proc/{pid}/fd");
        let directory = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(DescriptorTable { path, directory })
    }

    pub(crate) fn list(&self) -> io::Result<Vec<RawFd>> {
        proc::list_numeric_entries(&self.path)
    }

    pub(crate) fn get_socket(&self, descriptor: RawFd) -> Option<ClientSocket> {
        let mut link = [0; 32];
        let length = rustix::fs::readlinkat_raw(&self.directory, DecInt::new(descriptor), &mut link).ok()?;
        let inode = link[..length].strip_circumfix(b"socket:[", b"]")?;
        str::from_utf8(inode).ok()?.parse().ok().map(ClientSocket)
    }
}

/// Scans all TCP sockets in `/proc/net`, which takes milliseconds. The inode is 0 if none matches.
fn scan_for_client(connection: Connection) -> io::Result<ClientEntry> {
    let ipv4 = procfs::net::tcp().map_err(io::Error::other)?;
    let mut sockets = ipv4.into_iter().chain(procfs::net::tcp6().unwrap_or_default());
    let client =
        sockets.find(|entry| Connection::new(entry.local_address, entry.remote_address) == connection);
    Ok(client.map_or_default(|client| ClientEntry { inode: client.inode, uid: client.uid }))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    /// Calls each lookup directly, because the fallback would mask a broken `sock_diag`.
    #[test]
    fn sock_diag_and_proc_scan_find_client_inode() {
        let diag = SockDiag::open().unwrap();
        for (listen_address, host) in
            [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")]
        {
            let listener = TcpListener::bind((listen_address, 0)).unwrap();
            let client = TcpStream::connect((host, listener.local_addr().unwrap().port())).unwrap();
            let connection = Connection::new(client.local_addr().unwrap(), client.peer_addr().unwrap());
            let inode = rustix::fs::fstat(&client).unwrap().st_ino;
            assert_eq!(diag.find_client(connection).unwrap().inode, inode, "{host}");
            assert_eq!(scan_for_client(connection).unwrap().inode, inode, "{host}");
        }
    }

    #[test]
    fn listener_is_not_matched_as_client() {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [client, server] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        assert!(SocketTable::new().find_client_socket(Connection::new(client, server)).unwrap().is_none());
    }
}
