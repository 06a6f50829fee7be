//! Installs the rules that capture TCP connections. In `nft` syntax, on the prerouting hook:
//!
//! ```text
//! meta l4proto != tcp accept
//! tcp flags & (syn | ack) != syn accept
//! meta mark != RELEASED daddr { loopback, the sandbox's address } socket transparent 0 accept
//! meta mark != RELEASED meta mark set HELD
//! tproxy to :CAPTURE_PORT accept
//! ```
//!
//! The attribute numbers are from `linux/netfilter/nf_tables.h`.

use std::{io, net::Ipv6Addr, os::fd::OwnedFd};

use super::netlink::{self, encode_attribute, encode_message, encode_nested};
use crate::addresses::{CAPTURE_PORT, SANDBOX_IPV4, SANDBOX_IPV6};

const TABLE_NAME: &[u8] = b"sealpoint\0";
const CHAIN_NAME: &[u8] = b"capture\0";
const TCP_FLAGS_OFFSET: i32 = 13;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
const IPV4_DESTINATION_OFFSET: i32 = 16;
const IPV6_DESTINATION_OFFSET: i32 = 24;
const NFT_SOCKET_TRANSPARENT: i32 = 0;

/// An encoded expression. All expressions load to and read from register 1.
type Expression = Vec<u8>;

/// Returns the netlink socket, because closing it blocks for an RCU grace period after a transaction.
pub(super) fn install_rules(released_mark: u32, held_mark: u32) -> io::Result<OwnedFd> {
    let is_unreleased =
        [load_meta(libc::NFT_META_MARK), compare(libc::NFT_CMP_NEQ, &released_mark.to_ne_bytes())];
    let accept_if_listening = |family: i32, offset, prefix: &[u8]| {
        let expressions = [
            load_meta(libc::NFT_META_NFPROTO),
            compare(libc::NFT_CMP_EQ, &[family as u8]),
            load_payload(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, prefix.len()),
            compare(libc::NFT_CMP_EQ, prefix),
            // Ends the rule if no socket matches. Unlike `socket wildcard`, it also matches one in TIME_WAIT.
            encode_expression("socket", &[encode_integer(1, NFT_SOCKET_TRANSPARENT), encode_register(2)]),
            compare(libc::NFT_CMP_EQ, &[0]),
            accept(),
        ];
        [&is_unreleased[..], &expressions].concat()
    };
    let set_mark = encode_expression("meta", &[encode_integer(2, libc::NFT_META_MARK), encode_register(3)]);
    let rules = [
        vec![
            load_meta(libc::NFT_META_L4PROTO),
            compare(libc::NFT_CMP_NEQ, &[libc::IPPROTO_TCP as u8]),
            accept(),
        ],
        vec![
            load_payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, TCP_FLAGS_OFFSET, 1),
            apply_mask(SYN | ACK),
            compare(libc::NFT_CMP_NEQ, &[SYN]),
            accept(),
        ],
        accept_if_listening(libc::NFPROTO_IPV4, IPV4_DESTINATION_OFFSET, &[127]),
        accept_if_listening(libc::NFPROTO_IPV4, IPV4_DESTINATION_OFFSET, &SANDBOX_IPV4.octets()),
        accept_if_listening(libc::NFPROTO_IPV6, IPV6_DESTINATION_OFFSET, &Ipv6Addr::LOCALHOST.octets()),
        accept_if_listening(libc::NFPROTO_IPV6, IPV6_DESTINATION_OFFSET, &SANDBOX_IPV6.octets()),
        [&is_unreleased[..], &[load_value(&held_mark.to_ne_bytes()), set_mark]].concat(),
        vec![
            load_value(&CAPTURE_PORT.to_be_bytes()),
            encode_expression("tproxy", &[encode_integer(1, libc::NFPROTO_UNSPEC), encode_register(3)]),
            accept(),
        ],
    ];
    let socket = netlink::open(Some(rustix::net::netlink::NETFILTER))?;
    netlink::execute(&socket, &encode_transaction(&rules))?;
    Ok(socket)
}

fn encode_transaction(rules: &[Vec<Expression>]) -> Vec<u8> {
    let encode_delimiter =
        |kind: i32| encode_message(kind as u16, 0, &[&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]]);
    let encode_creation = |kind: i32, attributes: &[Vec<u8>]| {
        encode_message(
            ((libc::NFNL_SUBSYS_NFTABLES << 8) | kind) as u16,
            libc::NLM_F_CREATE | libc::NLM_F_APPEND,
            &[&[libc::NFPROTO_INET as u8, 0, 0, 0], &encode_attribute(1, TABLE_NAME), &attributes.concat()],
        )
    };
    let hook = [encode_integer(1, libc::NF_INET_PRE_ROUTING), encode_integer(2, libc::NF_IP_PRI_MANGLE)];
    let chain = [encode_attribute(3, CHAIN_NAME), encode_nested(4, &hook), encode_attribute(7, b"filter\0")];
    let mut messages = vec![
        encode_delimiter(libc::NFNL_MSG_BATCH_BEGIN),
        encode_creation(libc::NFT_MSG_NEWTABLE, &[]),
        encode_creation(libc::NFT_MSG_NEWCHAIN, &chain),
    ];
    messages.extend(rules.iter().map(|rule| {
        encode_creation(libc::NFT_MSG_NEWRULE, &[encode_attribute(2, CHAIN_NAME), encode_nested(4, rule)])
    }));
    messages.push(encode_delimiter(libc::NFNL_MSG_BATCH_END));
    messages.concat()
}

fn load_meta(key: i32) -> Expression {
    encode_expression("meta", &[encode_register(1), encode_integer(2, key)])
}

fn load_payload(base: i32, offset: i32, length: usize) -> Expression {
    let location = [encode_integer(2, base), encode_integer(3, offset), encode_integer(4, length as i32)];
    encode_expression("payload", &[encode_register(1), location.concat()])
}

fn load_value(value: &[u8]) -> Expression {
    encode_expression("immediate", &[encode_register(1), encode_data(2, value)])
}

fn apply_mask(mask: u8) -> Expression {
    let (length, xor) = (encode_integer(3, 1), encode_data(5, &[0]));
    encode_expression(
        "bitwise",
        &[encode_register(1), encode_register(2), length, encode_data(4, &[mask]), xor],
    )
}

fn compare(operator: i32, value: &[u8]) -> Expression {
    encode_expression("cmp", &[encode_register(1), encode_integer(2, operator), encode_data(3, value)])
}

fn accept() -> Expression {
    let verdict = encode_nested(2, &[encode_integer(1, libc::NF_ACCEPT)]);
    encode_expression("immediate", &[encode_integer(1, libc::NFT_REG_VERDICT), encode_nested(2, &[verdict])])
}

fn encode_expression(name: &str, attributes: &[Vec<u8>]) -> Expression {
    encode_nested(1, &[encode_attribute(1, format!("{name}\0").as_bytes()), encode_nested(2, attributes)])
}

fn encode_register(kind: u16) -> Vec<u8> {
    encode_integer(kind, libc::NFT_REG_1)
}

fn encode_integer(kind: u16, value: i32) -> Vec<u8> {
    encode_attribute(kind, &value.to_be_bytes())
}

fn encode_data(kind: u16, value: &[u8]) -> Vec<u8> {
    encode_nested(kind, &[encode_attribute(1, value)])
}
