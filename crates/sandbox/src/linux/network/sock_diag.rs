//! Lists the listening TCP sockets of a network namespace. The layouts are from `sock_diag(7)`.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{BorrowedFd, OwnedFd},
};

use super::netlink::{self, encode_message};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTEN_STATE_MASK: u32 = 1 << 10;
const SOCKET_ID_BYTES: usize = 48;

pub(super) fn open() -> io::Result<OwnedFd> {
    netlink::open(Some(rustix::net::netlink::SOCK_DIAG))
}

/// Returns the listeners of the namespace in which `socket` was opened.
pub(crate) fn list_listeners(socket: BorrowedFd<'_>) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let header = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
        let request = [&header[..], &LISTEN_STATE_MASK.to_ne_bytes(), &[0; SOCKET_ID_BYTES]];
        let responses =
            netlink::execute(socket, &encode_message(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &request))?;
        addresses.extend(responses.iter().filter_map(|response| parse_local_address(response)));
    }
    Ok(addresses)
}

/// `response` is an `inet_diag_msg`.
fn parse_local_address(response: &[u8]) -> Option<SocketAddr> {
    let (&[family, _, _, _, port_high, port_low, _, _], address) = response.split_first_chunk()?;
    let address = match i32::from(family) {
        libc::AF_INET => IpAddr::from(*address.first_chunk::<4>()?),
        _ => IpAddr::from(*address.first_chunk::<16>()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([port_high, port_low])))
}
