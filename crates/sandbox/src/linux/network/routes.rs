//! Brings the loopback interface up and makes every address local. The layouts are from `rtnetlink(7)`.

use std::io;

use super::netlink::{self, encode_attribute, encode_message};
use crate::addresses::{SANDBOX_IPV4, SANDBOX_IPV6};

const LOOPBACK_INDEX: [u8; 4] = 1u32.to_ne_bytes();

/// Returns whether IPv6 is available.
pub(super) fn configure_loopback() -> io::Result<bool> {
    let socket = netlink::open(None)?;
    let up_flag = (libc::IFF_UP as u32).to_ne_bytes();
    let set_link_up = encode_message(libc::RTM_NEWLINK, 0, &[&[0; 4], &LOOPBACK_INDEX, &up_flag, &up_flag]);
    netlink::execute(&socket, &[set_link_up, encode_family(libc::AF_INET, &SANDBOX_IPV4.octets())].concat())?;
    Ok(netlink::execute(&socket, &encode_family(libc::AF_INET6, &SANDBOX_IPV6.octets())).is_ok())
}

/// Adds `address` and a local default route. `AI_ADDRCONFIG` lookups fail with only a loopback address.
fn encode_family(family: i32, address: &[u8]) -> Vec<u8> {
    let address_header =
        [family as u8, address.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let add_address = encode_message(
        libc::RTM_NEWADDR,
        libc::NLM_F_CREATE,
        &[&address_header, &LOOPBACK_INDEX, &encode_attribute(libc::IFA_LOCAL, address)],
    );
    // Without a preferred source, an IPv4 local route uses the destination as the source.
    let source =
        if family == libc::AF_INET { encode_attribute(libc::RTA_PREFSRC, address) } else { Vec::new() };
    let add_route = encode_message(
        libc::RTM_NEWROUTE,
        libc::NLM_F_CREATE,
        &[
            &[family as u8, 0, 0, 0],
            &[libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT, libc::RT_SCOPE_HOST, libc::RTN_LOCAL],
            &[0; 4],
            &encode_attribute(libc::RTA_OIF, &LOOPBACK_INDEX),
            &source,
        ],
    );
    [add_address, add_route].concat()
}
