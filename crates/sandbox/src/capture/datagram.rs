//! A UDP or raw socket that receives for any destination address and sends from any source address.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
};

use socket2::{SockAddr, Socket};
use tokio::io::{Interest, unix::AsyncFd};

/// The addresses of a packet or a connection. IPv4-mapped addresses are normalized to IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Endpoints {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

pub struct DatagramSocket(AsyncFd<Socket>);

/// A control message that holds an `in_pktinfo` or an `in6_pktinfo`.
#[repr(C)]
struct PacketInfo {
    header: libc::cmsghdr,
    data: [u8; 24],
}

impl Endpoints {
    pub(super) fn new(source: SocketAddr, destination: SocketAddr) -> Self {
        let normalize = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { source: normalize(source), destination: normalize(destination) }
    }

    pub fn reverse(self) -> Self {
        Self { source: self.destination, destination: self.source }
    }
}

#[allow(unsafe_code)]
impl DatagramSocket {
    pub(super) fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let socket = Socket::from(descriptor);
        socket.set_nonblocking(true)?;
        // SAFETY: `socket` owns its descriptor, and is never replaced or closed while it is registered.
        Ok(Self(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?))
    }

    /// Returns the datagram's length and addresses. The destination port is 0.
    pub async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Endpoints)> {
        self.0.async_io(Interest::READABLE, |socket| Self::try_receive(socket, buffer)).await
    }

    /// Ignores the source port. Loopback delivers at once, so this does not block.
    pub fn send(&self, bytes: &[u8], Endpoints { source, destination }: Endpoints) -> io::Result<()> {
        let mut info = PacketInfo::new();
        let (level, kind, data_length) = match source.ip() {
            IpAddr::V4(address) => {
                info.data[4..8].copy_from_slice(&address.octets());
                (libc::IPPROTO_IP, libc::IP_PKTINFO, size_of::<libc::in_pktinfo>())
            }
            IpAddr::V6(address) => {
                info.data[..16].copy_from_slice(&address.octets());
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, size_of::<libc::in6_pktinfo>())
            }
        };
        let length = size_of::<libc::cmsghdr>() + data_length;
        (info.header.cmsg_level, info.header.cmsg_type, info.header.cmsg_len) = (level, kind, length as _);
        let destination = SockAddr::from(destination);
        let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let mut header = build_header(&mut data, &mut info, length);
        (header.msg_name, header.msg_namelen) = (destination.as_ptr().cast_mut().cast(), destination.len());
        // SAFETY: `header` points to `bytes`, `info` and `destination`, which outlive the call and are only read.
        let result = unsafe { libc::sendmsg(self.0.as_raw_fd(), &header, 0) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    fn try_receive(socket: &Socket, buffer: &mut [u8]) -> io::Result<(usize, Endpoints)> {
        let mut info = PacketInfo::new();
        let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let mut header = build_header(&mut data, &mut info, size_of::<PacketInfo>());
        // SAFETY: `header` points to `buffer`, `info` and the address storage, each with its own length. On
        // success the kernel has initialized the address and its length.
        let (length, source) = unsafe {
            SockAddr::try_init(|storage, storage_length| {
                (header.msg_name, header.msg_namelen) = (storage.cast(), *storage_length);
                let length = libc::recvmsg(socket.as_raw_fd(), &mut header, 0);
                *storage_length = header.msg_namelen;
                usize::try_from(length).map_err(|_| io::Error::last_os_error())
            })
        }?;
        let source = source.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let destination = match source {
            SocketAddr::V4(_) => IpAddr::from(std::array::from_fn::<u8, 4, _>(|index| info.data[8 + index])),
            SocketAddr::V6(_) => IpAddr::from(std::array::from_fn::<u8, 16, _>(|index| info.data[index])),
        };
        Ok((length, Endpoints::new(source, SocketAddr::new(destination, 0))))
    }
}

impl PacketInfo {
    #[allow(unsafe_code)]
    fn new() -> Self {
        // SAFETY: every field is an integer.
        unsafe { std::mem::zeroed() }
    }
}

#[allow(unsafe_code)]
fn build_header(data: &mut libc::iovec, info: &mut PacketInfo, info_length: usize) -> libc::msghdr {
    // SAFETY: every field is an integer or a nullable pointer.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (std::ptr::from_mut(data), 1);
    (header.msg_control, header.msg_controllen) = (std::ptr::from_mut(info).cast(), info_length as _);
    header
}
