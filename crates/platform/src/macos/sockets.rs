//! Finds the client end of a loopback connection by the addresses of each process's sockets.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;

use libproc::bsd_info::BSDInfo;
use libproc::file_info::{ListFDs, ProcFDType, pidfdinfo};
use libproc::net_info::{InSIAddr, SocketFDInfo, SocketInfoKind, TcpSIState};
use libproc::proc_pid::{listpidinfo, pidinfo};

use super::proc;
use crate::connection::Connection;

/// The bit of `insi_vflag` for IPv4, mapped or not.
const INI_IPV4: u8 = 1;

/// Stateless: the addresses are read directly from each descriptor.
#[derive(Debug)]
pub(crate) struct SocketTable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClientSocket(Connection);

/// One process's open descriptors.
pub(crate) struct DescriptorTable {
    pid: i32,
}

impl SocketTable {
    pub(crate) fn new() -> SocketTable {
        SocketTable
    }

    pub(crate) fn find_client_socket(&self, connection: Connection) -> io::Result<Option<ClientSocket>> {
        Ok(Some(ClientSocket(connection)))
    }

    /// Returns the user of a process that has the client socket open. Only root can read other users' descriptors.
    pub(crate) fn find_client_uid(&self, connection: Connection) -> io::Result<Option<u32>> {
        let has_client_socket = |pid: &u32| {
            let table = DescriptorTable { pid: pid.cast_signed() };
            let mut descriptors = table.list().unwrap_or_default().into_iter();
            descriptors.any(|descriptor| table.get_socket(descriptor) == Some(ClientSocket(connection)))
        };
        // The kernel lists the newest process first, which is the most likely to have just connected.
        proc::list_pids().into_iter().find(has_client_socket).map(proc::read_effective_uid).transpose()
    }
}

impl DescriptorTable {
    pub(crate) fn from_pid(pid: u32) -> io::Result<DescriptorTable> {
        Ok(DescriptorTable { pid: pid.cast_signed() })
    }

    pub(crate) fn list(&self) -> io::Result<Vec<RawFd>> {
        let capacity = pidinfo::<BSDInfo>(self.pid, 0).map_err(io::Error::other)?.pbi_nfiles as usize;
        let open_files = listpidinfo::<ListFDs>(self.pid, capacity).map_err(io::Error::other)?;
        let sockets = open_files.iter().filter(|file| matches!(file.proc_fdtype.into(), ProcFDType::Socket));
        Ok(sockets.map(|file| file.proc_fd).collect())
    }

    pub(crate) fn get_socket(&self, descriptor: RawFd) -> Option<ClientSocket> {
        parse_client_connection(&pidfdinfo(self.pid, descriptor).ok()?).map(ClientSocket)
    }
}

#[allow(unsafe_code)]
fn parse_client_connection(socket: &SocketFDInfo) -> Option<Connection> {
    let SocketInfoKind::Tcp = socket.psi.soi_kind.into() else { return None };
    // SAFETY: the kind says which member of the union the kernel filled in.
    let tcp = unsafe { socket.psi.soi_proto.pri_tcp };
    // A closed socket retains its addresses, which another connection may have reused.
    if matches!(tcp.tcpsi_state.into(), TcpSIState::Closed | TcpSIState::TimeWait) {
        return None;
    }
    let endpoints = tcp.tcpsi_ini;
    let to_socket_address = |host: InSIAddr, port: i32| {
        // SAFETY: both members of the union are 16 plain bytes, with an IPv4 address in the last four.
        let bytes @ [.., a, b, c, d] = unsafe { host.ina_6.s6_addr };
        let host = if endpoints.insi_vflag & INI_IPV4 != 0 {
            IpAddr::from([a, b, c, d])
        } else {
            IpAddr::from(bytes)
        };
        SocketAddr::new(host, u16::from_be(port as u16))
    };
    Some(Connection::new(
        to_socket_address(endpoints.insi_laddr, endpoints.insi_lport),
        to_socket_address(endpoints.insi_faddr, endpoints.insi_fport),
    ))
}
