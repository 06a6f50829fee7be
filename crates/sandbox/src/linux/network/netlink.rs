//! Encodes netlink requests and reads their responses. The layouts are from `netlink(7)`.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use rustix::{
    io::Errno,
    net::{
        AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink,
    },
};

const HEADER_BYTES: usize = 16;
const RESPONSE_BUFFER_BYTES: usize = 32 << 10;

/// `None` selects `NETLINK_ROUTE`.
pub(super) fn open(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?;
    // A connected netlink socket receives messages only from the kernel.
    rustix::net::connect(&socket, &SocketAddrNetlink::new(0, 0))?;
    Ok(socket)
}

/// `parts` are the family's fixed header and then its attributes.
pub(super) fn encode_message(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    let (length, flags) = ((HEADER_BYTES + payload.len()) as u32, (flags | libc::NLM_F_REQUEST) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &payload].concat()
}

pub(super) fn encode_attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut attribute = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    attribute.resize(attribute.len().next_multiple_of(4), 0);
    attribute
}

pub(super) fn encode_nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    encode_attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

/// Sends `messages`, and returns the payload of each response or the first error.
pub(super) fn execute(socket: impl AsFd, messages: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    rustix::net::send(&socket, messages, SendFlags::empty())?;
    let (mut payloads, mut buffer) = (Vec::new(), vec![0; RESPONSE_BUFFER_BYTES]);
    loop {
        // The kernel queues each response during the preceding call, so an empty queue means the end.
        let mut remaining = match rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty()) {
            Ok((length, _)) => &buffer[..length],
            Err(Errno::AGAIN) => return Ok(payloads),
            Err(error) => return Err(error.into()),
        };
        while let Some(&[a, b, c, d, kind @ ..]) = remaining.first_chunk::<6>() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let payload = remaining.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            match i32::from(u16::from_ne_bytes(kind)) {
                libc::NLMSG_ERROR | libc::NLMSG_DONE => {
                    let code = payload.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
                    if code < 0 {
                        return Err(io::Error::from_raw_os_error(-code));
                    }
                }
                _ => payloads.push(payload.to_vec()),
            }
            remaining = remaining.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
