//! A connection attempt whose `connect` call is blocked until the launcher releases or resets it.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::datagram::{DatagramSocket, Endpoints};

const TCP_HEADER_BYTES: usize = 20;
/// Fits the data of a TCP Fast Open SYN. The client retransmits whatever is truncated.
const MAX_PACKET_BYTES: usize = 2048;
const CHECKSUM_RANGE: std::ops::Range<usize> = 16..18;
const RST_ACK: u8 = 0x14;

pub struct HeldSyn {
    pub endpoints: Endpoints,
    /// At least [`TCP_HEADER_BYTES`] long.
    segment: Vec<u8>,
    raw_socket: Arc<DatagramSocket>,
}

impl HeldSyn {
    pub(super) async fn receive(raw_socket: &Arc<DatagramSocket>) -> io::Result<Self> {
        let mut buffer = [0; MAX_PACKET_BYTES];
        let (length, mut endpoints) = raw_socket.receive(&mut buffer).await?;
        // Only an IPv4 raw socket receives the IP header.
        let start = if endpoints.source.is_ipv4() { usize::from(buffer[0] & 0x0f) * 4 } else { 0 };
        let segment = buffer.get(start..length).filter(|segment| segment.len() >= TCP_HEADER_BYTES);
        let segment = segment.ok_or(io::ErrorKind::InvalidData)?.to_vec();
        endpoints.source.set_port(u16::from_be_bytes([segment[0], segment[1]]));
        endpoints.destination.set_port(u16::from_be_bytes([segment[2], segment[3]]));
        Ok(Self { endpoints, segment, raw_socket: raw_socket.clone() })
    }

    /// Resends the SYN, so that the handshake completes and [`super::Network::accept`] returns the connection.
    pub fn release(self) -> io::Result<()> {
        send_segment(&self.raw_socket, self.segment, self.endpoints)
    }

    /// Makes the client's `connect` fail with `ECONNREFUSED`.
    pub fn reset(self) -> io::Result<()> {
        let syn = &self.segment;
        let acknowledgment = u32::from_be_bytes([syn[4], syn[5], syn[6], syn[7]]).wrapping_add(1);
        let offset_and_flags = [(TCP_HEADER_BYTES as u8 / 4) << 4, RST_ACK];
        let reset =
            [&syn[2..4], &syn[..2], &[0; 4], &acknowledgment.to_be_bytes(), &offset_and_flags, &[0; 6]];
        send_segment(&self.raw_socket, reset.concat(), self.endpoints.reverse())
    }
}

fn send_segment(
    raw_socket: &DatagramSocket,
    mut segment: Vec<u8>,
    mut endpoints: Endpoints,
) -> io::Result<()> {
    // Loopback omits the checksum of the original, and verifies that of a raw packet.
    segment[CHECKSUM_RANGE].fill(0);
    let checksum = compute_checksum(&segment, endpoints);
    segment[CHECKSUM_RANGE].copy_from_slice(&checksum.to_be_bytes());
    // An IPv6 raw socket interprets the port as a protocol number.
    endpoints.destination.set_port(0);
    raw_socket.send(&segment, endpoints)
}

/// The TCP checksum (RFC 9293, section 3.1).
fn compute_checksum(segment: &[u8], Endpoints { source, destination }: Endpoints) -> u16 {
    let sum_words = |bytes: &[u8]| -> u32 {
        bytes.chunks(2).map(|word| u32::from(u16::from_be_bytes([word[0], *word.get(1).unwrap_or(&0)]))).sum()
    };
    let sum_address = |address: SocketAddr| match address.ip() {
        IpAddr::V4(address) => sum_words(&address.octets()),
        IpAddr::V6(address) => sum_words(&address.octets()),
    };
    let pseudo_header =
        sum_address(source) + sum_address(destination) + libc::IPPROTO_TCP as u32 + segment.len() as u32;
    let fold_carry = |sum: u32| (sum & 0xffff) + (sum >> 16);
    !(fold_carry(fold_carry(pseudo_header + sum_words(segment))) as u16)
}
