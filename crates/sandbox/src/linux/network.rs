//! Configures the sandbox's network namespace, whose only interface is loopback.
//!
//! Every address is local. nftables assigns each SYN that no listener in the sandbox takes to one transparent
//! listener, whose socket filter drops it. A raw socket passes a copy to the launcher, which resends or resets it.

mod netlink;
mod nftables;
mod routes;
mod sock_diag;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
};

pub(crate) use sock_diag::list_listeners;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use crate::addresses::{CAPTURE_PORT, DNS_PORT, SOCKET_FACTORY_PORT};

/// Packet mark of a SYN that the launcher has resent.
const RELEASED_MARK: u32 = 1;
/// Packet mark of a SYN that awaits the launcher's decision.
const HELD_MARK: u32 = 2;
const BACKLOG: i32 = 4096;
/// Holds a burst of SYNs or DNS queries. The kernel limits it to `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;

/// Returns the descriptors for [`crate::capture::Network::from_descriptors`]. Requires `CAP_NET_ADMIN`.
pub(crate) fn configure_network() -> io::Result<Vec<OwnedFd>> {
    let add_context = |step: &'static str| {
        move |error: io::Error| io::Error::new(error.kind(), format!("cannot {step}: {error}"))
    };
    let has_ipv6 = routes::configure_loopback().map_err(add_context("configure the loopback interface"))?;
    let nftables = nftables::install_rules(RELEASED_MARK, HELD_MARK)
        .map_err(add_context("add the nftables rules, which need the modules nft_socket and nft_tproxy"))?;
    let open_sockets = || {
        let mut descriptors = vec![nftables, sock_diag::open()?, open_capture_listener(has_ipv6)?.into()];
        descriptors.extend(open_family_sockets(Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.into())?);
        if has_ipv6 {
            descriptors
                .extend(open_family_sockets(Ipv6Addr::LOCALHOST.into(), Ipv6Addr::UNSPECIFIED.into())?);
        }
        Ok(descriptors)
    };
    open_sockets().map_err(add_context("open the capture sockets"))
}

fn open_capture_listener(has_ipv6: bool) -> io::Result<Socket> {
    let any_address =
        if has_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
    let address = SocketAddr::new(any_address, CAPTURE_PORT);
    let listener = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    listener.set_ip_transparent_v4(true)?;
    listener.set_tcp_nodelay(true)?;
    attach_mark_filter(&listener, false)?;
    listener.bind(&address.into())?;
    listener.listen(BACKLOG)?;
    Ok(listener)
}

/// Returns the raw socket, the DNS socket, and the socket factory's listener and client.
fn open_family_sockets(localhost: IpAddr, any_address: IpAddr) -> io::Result<[OwnedFd; 4]> {
    let domain = Domain::for_address(SocketAddr::new(localhost, 0));
    let raw = Socket::new(domain, Type::RAW, Some(Protocol::TCP))?;
    raw.set_mark(RELEASED_MARK)?;
    attach_mark_filter(&raw, true)?;
    let dns = Socket::new(domain, Type::DGRAM, None)?;
    for socket in [&raw, &dns] {
        socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
        if localhost.is_ipv4() {
            enable_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO)?;
        } else {
            enable_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?;
            // Permits any source address. In IPv4 the local route is sufficient.
            enable_option(socket, libc::IPPROTO_IPV6, libc::IPV6_TRANSPARENT)?;
        }
    }
    if localhost.is_ipv6() {
        dns.set_only_v6(true)?;
    }
    dns.bind(&SocketAddr::new(any_address, DNS_PORT).into())?;
    let factory_listener = Socket::new(domain, Type::STREAM, None)?;
    factory_listener.bind(&SocketAddr::new(localhost, SOCKET_FACTORY_PORT).into())?;
    factory_listener.listen(BACKLOG)?;
    Ok([raw, dns, factory_listener, Socket::new(domain, Type::STREAM, None)?].map(OwnedFd::from))
}

/// Passes only packets with [`HELD_MARK`] if `passes_held`, and only the others if not.
fn attach_mark_filter(socket: &Socket, passes_held: bool) -> io::Result<()> {
    let instruction =
        |code: u32, skip_if_false, operand| SockFilter::new(code as u16, 0, skip_if_false, operand);
    let return_verdict = |passes| instruction(libc::BPF_RET, 0, if passes { u32::MAX } else { 0 });
    socket.attach_filter(&[
        instruction(libc::BPF_LD | libc::BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_MARK) as u32),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, HELD_MARK),
        return_verdict(passes_held),
        return_verdict(!passes_held),
    ])
}

fn enable_option(socket: &Socket, level: i32, name: i32) -> io::Result<()> {
    let value: libc::c_int = 1;
    #[allow(unsafe_code)]
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size_of_val(&value) as _)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
