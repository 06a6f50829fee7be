//! The DNS server of the sandbox.
//!
//! A name gets a synthetic address if the launcher must know the name at connection time: it is bound, allowlisted,
//! or reached through a proxy. Other names get their real records.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use dns_lookup::{AddrFamily, AddrInfoHints, LookupErrorKind, SockType};
use sealpoint_http::proxy::parse_origin;
use sealpoint_sandbox::capture::{DNS_PORT, DatagramSocket};
use sealpoint_types::Origin;
use simple_dns::{
    CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE, rdata::RData,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
    sync::Semaphore,
    time::timeout,
};

use super::names::NameTable;
use crate::{
    egress::{Denial, DenialReason},
    overlays::RESOLVER_CONFIG_PATH,
    router::{Router, parse_addresses},
};

const MAX_DATAGRAM_BYTES: usize = 4096;
const MAX_CONCURRENT_QUERIES: usize = 256;
/// Keeps a response within the 512 bytes of a UDP message.
const MAX_ADDRESS_RECORDS: usize = 8;
const TTL_SECONDS: u32 = 30;
const FORWARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Query<'a> {
    id: u16,
    question: Question<'a>,
    /// `None` if the name has characters that no host name has.
    host: Option<String>,
}

#[derive(Clone, Copy)]
enum Transport {
    Udp,
    Tcp,
}

pub(super) async fn serve_udp(socket: Arc<DatagramSocket>, router: Arc<Router>, names: Arc<NameTable>) {
    let permits = Arc::new(Semaphore::new(MAX_CONCURRENT_QUERIES));
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((length, endpoints)) = socket.receive(&mut buffer).await else { continue };
        let (message, socket, router, names) =
            (buffer[..length].to_vec(), socket.clone(), router.clone(), names.clone());
        tokio::spawn(async move {
            let _permit = permit;
            let response = parse_query(&message)?.respond(&router, &names, Transport::Udp).await?;
            socket.send(&response, endpoints.reverse()).ok()
        });
    }
}

pub(super) async fn serve_tcp(mut client: TcpStream, router: &Router, names: &NameTable) -> Option<()> {
    loop {
        let message = read_message(&mut client).await.ok()?;
        let response = parse_query(&message)?.respond(router, names, Transport::Tcp).await?;
        write_message(&mut client, &response).await.ok()?;
    }
}

/// Returns `None` unless `message` is a standard query with one question.
pub(crate) fn parse_query(message: &[u8]) -> Option<Query<'_>> {
    let packet = Packet::parse(message).ok()?;
    let is_query = packet.opcode() == OPCODE::StandardQuery && !packet.has_flags(PacketFlag::RESPONSE);
    let (id, [question]) = (packet.id(), <[_; 1]>::try_from(packet.questions).ok().filter(|_| is_query)?);
    // A dot within a label would make `host` differ from the name that is forwarded.
    let is_host_name =
        question.qname.as_bytes().flatten().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
    let host =
        parse_origin(&question.qname.to_string(), false).filter(|_| is_host_name).map(|origin| origin.host);
    Some(Query { id, question, host })
}

impl Query<'_> {
    async fn respond(&self, router: &Router, names: &NameTable, transport: Transport) -> Option<Vec<u8>> {
        let Some(host) = &self.host else { return self.encode_response(Err(RCODE::NameError)) };
        let (routing_table, fixed_addresses) = (router.routing_table(), parse_addresses(host));
        if !fixed_addresses.is_empty() {
            return self.encode_response(Ok(fixed_addresses));
        }
        let is_ssh_host =
            routing_table.hosts.iter().any(|ssh| ssh.host == *host || ssh.alias.eq_ignore_ascii_case(host));
        if !is_ssh_host && !router.egress.allows_host(&routing_table, host, None) {
            // Programs make reverse lookups of their own accord, and no option would allow one.
            if !host.ends_with(".arpa") {
                router.report_denial(&Denial { target: host.clone(), reason: DenialReason::NotListed }).await;
            }
            return self.encode_response(Err(RCODE::NameError));
        }
        let is_synthetic = is_ssh_host
            || router.egress.has_allowlist()
            || routing_table
                .keys
                .iter()
                .flat_map(|key| &key.bindings)
                .any(|binding| binding.covers_address(host, binding.origin.port))
            || [true, false]
                .into_iter()
                .any(|tls| router.is_proxied(&Origin::new(host, Origin::default_port(tls), tls)));
        let addresses = match self.question.qtype {
            QTYPE::TYPE(TYPE::A) if is_synthetic => {
                names.assign_address(host).map(|address| vec![address]).ok_or(RCODE::ServerFailure)
            }
            // These records would supply real addresses.
            QTYPE::TYPE(TYPE::AAAA | TYPE::HTTPS | TYPE::SVCB) | QTYPE::ANY if is_synthetic => Ok(Vec::new()),
            QTYPE::TYPE(TYPE::A) => look_up_addresses(host.clone(), AddrFamily::Inet).await,
            // Some resolvers take NXDOMAIN for one family to mean that the name has no address at all.
            QTYPE::TYPE(TYPE::AAAA) => {
                Ok(look_up_addresses(host.clone(), AddrFamily::Inet6).await.unwrap_or_default())
            }
            _ => match self.forward(transport).await {
                Some(response) => return Some(response),
                None => Err(RCODE::ServerFailure),
            },
        };
        self.encode_response(addresses)
    }

    /// Includes those of `addresses` that the question asks for.
    fn encode_response(&self, addresses: Result<Vec<IpAddr>, RCODE>) -> Option<Vec<u8>> {
        let mut response = self.build_packet().into_reply();
        response.set_flags(PacketFlag::RECURSION_AVAILABLE);
        *response.rcode_mut() = addresses.as_ref().err().copied().unwrap_or(RCODE::NoError);
        let records = addresses.into_iter().flatten().map(|address| {
            let data = match address {
                IpAddr::V4(address) => RData::A(address.into()),
                IpAddr::V6(address) => RData::AAAA(address.into()),
            };
            ResourceRecord::new(self.question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
        });
        response.answers = records
            .filter(|record| record.match_qtype(self.question.qtype))
            .take(MAX_ADDRESS_RECORDS)
            .collect();
        response.build_bytes_vec_compressed().ok()
    }

    fn build_packet(&self) -> Packet<'_> {
        let mut packet = Packet::new_query(self.id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        packet.questions.push(self.question.clone());
        packet
    }

    /// Sends only the question to the host's name servers, and returns the first response.
    async fn forward(&self, transport: Transport) -> Option<Vec<u8>> {
        let message = self.build_packet().build_bytes_vec().ok()?;
        let config = fs::read_to_string(RESOLVER_CONFIG_PATH).ok()?;
        let servers: Vec<IpAddr> =
            config.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok()).collect();
        for server in servers {
            if let Ok(Ok(response)) =
                timeout(FORWARD_TIMEOUT, exchange(&message, (server, DNS_PORT).into(), transport)).await
            {
                return Some(response);
            }
        }
        None
    }
}

/// Uses the host's resolver, so that its search domains and name services apply.
async fn look_up_addresses(host: String, family: AddrFamily) -> Result<Vec<IpAddr>, RCODE> {
    let hints = AddrInfoHints {
        address: family.into(),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    let look_up = move || match dns_lookup::getaddrinfo(Some(&host), None, Some(hints)) {
        Ok(entries) => Ok(entries.flatten().map(|entry| entry.sockaddr.ip()).collect()),
        Err(error) if matches!(error.kind(), LookupErrorKind::NoData) => Ok(Vec::new()),
        Err(error) if matches!(error.kind(), LookupErrorKind::NoName) => Err(RCODE::NameError),
        Err(_) => Err(RCODE::ServerFailure),
    };
    tokio::task::spawn_blocking(look_up).await.unwrap_or(Err(RCODE::ServerFailure))
}

async fn exchange(message: &[u8], server: SocketAddr, transport: Transport) -> io::Result<Vec<u8>> {
    match transport {
        Transport::Tcp => {
            let mut stream = TcpStream::connect(server).await?;
            write_message(&mut stream, message).await?;
            read_message(&mut stream).await
        }
        Transport::Udp => {
            let any_address = if server.is_ipv4() {
                IpAddr::from(Ipv4Addr::UNSPECIFIED)
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let socket = UdpSocket::bind((any_address, 0)).await?;
            socket.connect(server).await?;
            socket.send(message).await?;
            let mut response = Vec::with_capacity(MAX_DATAGRAM_BYTES);
            socket.recv_buf(&mut response).await?;
            Ok(response)
        }
    }
}

async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}
