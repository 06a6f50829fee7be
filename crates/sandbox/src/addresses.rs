//! The fixed addresses and ports in the sandbox's network namespace.

use std::net::{Ipv4Addr, Ipv6Addr};

/// The sandbox's own IPv4 address, from the benchmarking range of RFC 2544.
pub const SANDBOX_IPV4: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 1);
pub const SANDBOX_IPV6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x6561, 0x6c70, 0, 0, 0, 0, 1);
pub const DNS_PORT: u16 = 53;
/// Privileged, so that no server in the sandbox needs it.
pub(crate) const CAPTURE_PORT: u16 = 1;
pub(crate) const SOCKET_FACTORY_PORT: u16 = 4;
