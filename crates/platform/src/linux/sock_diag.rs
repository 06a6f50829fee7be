//! Netlink lookup of a TCP socket by its addresses. The struct layouts are from `sock_diag(7)`.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, PoisonError};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::connection::Connection;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const ANY_COOKIE: [u32; 2] = [u32::MAX; 2];
const LOOPBACK_INTERFACE: u32 = 1;

/// The client end of a connection.
#[derive(Debug, Default)]
pub(super) struct ClientEntry {
    /// 0 if the client has closed its end, in which case `uid` is not meaningful.
    pub(super) inode: u64,
    pub(super) uid: u32,
}

/// The mutex keeps each request paired with its response.
#[derive(Debug)]
pub(super) struct SockDiag(Mutex<OwnedFd>);

impl SockDiag {
    pub(super) fn open() -> io::Result<SockDiag> {
        // The kernel queues the response before `send` returns, so `recv` never has to block.
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(netlink::SOCK_DIAG),
        )?;
        // A connected netlink socket receives messages only from the kernel.
        rustix::net::connect(&socket, &netlink::SocketAddrNetlink::new(0, 0))?;
        Ok(SockDiag(Mutex::new(socket)))
    }

    /// An IPv4 query also matches an IPv4-mapped IPv6 socket.
    pub(super) fn find_client(&self, connection: Connection) -> io::Result<ClientEntry> {
        let request = Request::from_connection(connection);
        let mut buffer = [0; 512];
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        rustix::net::send(&*socket, request.as_bytes(), SendFlags::empty())?;
        let (length, _) = rustix::net::recv(&*socket, &mut buffer, RecvFlags::empty())?;
        match Response::read_from_prefix(&buffer[..length]) {
            // If no connection matches, the kernel may return a listener on the client's port.
            Ok((response, _))
                if response.header.kind == SOCK_DIAG_BY_FAMILY
                    && response.socket.remote_port == request.socket.remote_port =>
            {
                Ok(ClientEntry { inode: response.inode.into(), uid: response.uid })
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// `nlmsghdr`
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    sender: u32,
}

/// `inet_diag_sockid`
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SocketId {
    local_port: U16,
    remote_port: U16,
    local_address: [u8; 16],
    remote_address: [u8; 16],
    interface: u32,
    cookie: [u32; 2],
}

/// `inet_diag_req_v2`
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    header: Header,
    family: u8,
    protocol: u8,
    extensions_and_padding: [u8; 2],
    states: u32,
    socket: SocketId,
}

/// `inet_diag_msg`
#[derive(FromBytes)]
#[repr(C)]
struct Response {
    header: Header,
    family_state_and_timers: [u8; 4],
    socket: SocketId,
    expiry_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

impl Request {
    fn from_connection(Connection { client, server }: Connection) -> Request {
        Request {
            header: Header {
                length: size_of::<Request>() as u32,
                kind: SOCK_DIAG_BY_FAMILY,
                flags: libc::NLM_F_REQUEST as u16,
                ..Header::default()
            },
            family: if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8,
            protocol: libc::IPPROTO_TCP as u8,
            extensions_and_padding: [0; 2],
            states: u32::MAX,
            socket: SocketId {
                local_port: client.port().into(),
                remote_port: server.port().into(),
                local_address: pad_address(client.ip()),
                remote_address: pad_address(server.ip()),
                interface: LOOPBACK_INTERFACE,
                cookie: ANY_COOKIE,
            },
        }
    }
}

fn pad_address(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}
