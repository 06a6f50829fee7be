//! Decides which destinations a confined session may reach. It performs no I/O.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use sealpoint_http::proxy::parse_origin;
use sealpoint_policy::{KeyScope, RoutingTable};
use sealpoint_types::{Refusal, RefusalCode};

/// Metadata services outside the link-local ranges: Alibaba Cloud, Azure, Oracle Cloud, AWS (two) and Google Cloud.
const METADATA_ADDRESSES: [IpAddr; 6] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];
const DOCKER_PORTS: [u16; 2] = [2375, 2376];
const FIRST_X11_PORT: u16 = 6000;

/// A value of `--allow-host`: `HOST[:PORT]`, where `*.` covers subdomains.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern {
    /// In the form of `Origin::host`, after an optional `*.`.
    host: String,
    port: Option<u16>,
}

pub(crate) struct EgressPolicy {
    /// An empty list allows every host.
    allowlist: Vec<HostPattern>,
    scope: KeyScope,
    /// The loopback ports of the Docker daemon and the X server, each of which runs commands outside the sandbox.
    host_control_ports: Vec<u16>,
}

/// A refused destination: `HOST` for a name lookup, and `HOST:PORT` for a connection.
#[derive(Debug, PartialEq)]
pub(crate) struct Denial {
    pub(crate) target: String,
    pub(crate) reason: DenialReason,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DenialReason {
    NotListed,
    Metadata,
    HostControl,
    OtherSession,
    Console,
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse() {
            return Ok(Self { host: format_host(address), port: None });
        }
        let (prefix, authority) = text.strip_prefix("*.").map_or(("", text), |authority| ("*.", authority));
        let origin = parse_origin(authority, true)
            .filter(|origin| origin.port != 0 && !origin.host.split('.').any(str::is_empty))
            .ok_or(
                "expected HOST or HOST:PORT with no scheme or path, as in example.com or '*.example.com:443'",
            )?;
        let has_port = authority.contains(':') && !authority.ends_with(']');
        let host = origin.bare_host().parse().map_or_else(|_| origin.host.clone(), format_host);
        Ok(Self { host: format!("{prefix}{host}"), port: has_port.then_some(origin.port) })
    }
}

impl EgressPolicy {
    /// `display` is the value of `DISPLAY`.
    pub(crate) fn new(allowlist: Vec<HostPattern>, scope: KeyScope, display: Option<&str>) -> Self {
        let x11_port = display.and_then(|display| {
            let number = display.rsplit_once(':')?.1.split('.').next()?;
            FIRST_X11_PORT.checked_add(number.parse().ok()?)
        });
        Self { allowlist, scope, host_control_ports: DOCKER_PORTS.into_iter().chain(x11_port).collect() }
    }

    pub(crate) fn has_allowlist(&self) -> bool {
        !self.allowlist.is_empty()
    }

    /// Whether `host` is on the allowlist or bound to a key of the session. A `port` of `None` matches any.
    pub(crate) fn allows_host(&self, routing_table: &RoutingTable, host: &str, port: Option<u16>) -> bool {
        if self.allowlist.is_empty() {
            return true;
        }
        let is_listed = self.allowlist.iter().any(|pattern| {
            pattern.covers_port(port)
                && pattern
                    .host
                    .strip_prefix('*')
                    .map_or(pattern.host == host, |suffix| host.ends_with(suffix))
        });
        let keys = routing_table.keys.iter().filter(|key| self.scope.contains(&key.name));
        is_listed
            || keys
                .flat_map(|key| &key.bindings)
                .any(|binding| binding.covers_address(host, port.unwrap_or(binding.origin.port)))
    }

    /// Whether the allowlist has `host` or `address` itself. A wildcard does not count.
    pub(crate) fn lists_explicitly(&self, host: &str, address: SocketAddr) -> bool {
        let address_host = format_host(address.ip());
        self.allowlist.iter().any(|pattern| {
            let is_localhost = pattern.host == "localhost" && address.ip().is_loopback();
            pattern.covers_port(Some(address.port()))
                && (pattern.host == host || pattern.host == address_host || is_localhost)
        })
    }

    /// Checks an address of `host`, in the form that [`normalize_address`] returns.
    pub(crate) fn check_address(&self, host: &str, address: SocketAddr) -> Result<(), DenialReason> {
        if self.lists_explicitly(host, address) {
            Ok(())
        } else if is_metadata_address(address.ip()) {
            Err(DenialReason::Metadata)
        } else if address.ip().is_loopback() && self.host_control_ports.contains(&address.port()) {
            Err(DenialReason::HostControl)
        } else {
            Ok(())
        }
    }

    /// The keys whose hosts a base URL may reach.
    pub(crate) fn get_base_url_scope(&self) -> KeyScope {
        if self.has_allowlist() { self.scope.clone() } else { KeyScope::default() }
    }
}

impl HostPattern {
    fn covers_port(&self, port: Option<u16>) -> bool {
        self.port.zip(port).is_none_or(|(listed, requested)| listed == requested)
    }
}

impl Denial {
    pub(crate) fn new(host: &str, port: u16, reason: DenialReason) -> Self {
        Self { target: format!("{host}:{port}"), reason }
    }

    pub(crate) fn describe(&self) -> String {
        let target = &self.target;
        let cause = match self.reason {
            DenialReason::NotListed => "is not on the session's allowlist",
            DenialReason::Metadata => "is a link-local or cloud metadata address",
            DenialReason::HostControl => "is the port of the Docker daemon or the X server",
            DenialReason::OtherSession => "is a server of another session",
            DenialReason::Console => return format!("{target} is the console, which no session may reach"),
        };
        format!("{target} {cause}. `sp run --allow-host {target}` allows it")
    }

    pub(crate) fn to_refusal(&self) -> Refusal {
        Refusal::new(RefusalCode::EgressDenied, self.describe())
    }
}

/// Returns `address` in the form of `Origin::host`.
pub(crate) fn format_host(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    }
}

/// Returns the address that the kernel connects to when it is given `address`.
pub(crate) fn normalize_address(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

fn is_metadata_address(address: IpAddr) -> bool {
    METADATA_ADDRESSES.contains(&address)
        || match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) if address.segments().starts_with(&NAT64_PREFIX) => {
                is_metadata_address(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_policy(allowlist: &[&str]) -> EgressPolicy {
        let allowlist = allowlist.iter().map(|pattern| pattern.parse().unwrap()).collect();
        EgressPolicy::new(allowlist, KeyScope::default(), Some("localhost:10.0"))
    }

    fn check_address(policy: &EgressPolicy, address: &str, port: u16) -> Result<(), DenialReason> {
        policy.check_address("a.example", SocketAddr::new(normalize_address(address.parse().unwrap()), port))
    }

    #[test]
    fn allowlist_matches_names_ports_and_subdomains() {
        let policy =
            build_policy(&["A.example.", "b.example:8443", "*.c.example", "0:0::1", "[2001:db8:0::1]:22"]);
        for (host, port, expected) in [
            ("a.example", Some(1), true),
            ("x.a.example", Some(443), false),
            ("b.example", Some(8443), true),
            ("b.example", Some(443), false),
            ("b.example", None, true),
            ("x.y.c.example", None, true),
            ("c.example", None, false),
            ("xc.example", None, false),
            ("[::1]", Some(80), true),
            ("[2001:db8::1]", Some(22), true),
        ] {
            assert_eq!(policy.allows_host(&RoutingTable::default(), host, port), expected, "{host} {port:?}");
        }
        assert!(build_policy(&[]).allows_host(&RoutingTable::default(), "a.example", None));
    }

    #[test]
    fn rejects_invalid_patterns() {
        for pattern in
            ["", "*", "*.", ".", "a..b", "a.*.b", "https://a", "a/b", "a:0", "a:65536", "a:", "a b"]
        {
            assert!(pattern.parse::<HostPattern>().is_err(), "{pattern}");
        }
    }

    #[test]
    fn refuses_metadata_addresses_unless_listed_explicitly() {
        for address in [
            "169.254.169.254",
            "169.254.170.2",
            "::ffff:169.254.169.254",
            "64:ff9b::a9fe:a9fe",
            "fe80::1",
            "fd00:ec2::254",
            "100.100.100.200",
            "168.63.129.16",
        ] {
            for allowlist in [&[][..], &["*.example"], &["a.example:443"]] {
                assert_eq!(check_address(&build_policy(allowlist), address, 80), Err(DenialReason::Metadata));
            }
            for pattern in [address, "a.example:80"] {
                assert_eq!(check_address(&build_policy(&[pattern]), address, 80), Ok(()), "{pattern}");
            }
        }
        for address in ["10.0.0.1", "169.255.0.1", "2001:db8::1", "127.0.0.1"] {
            assert_eq!(check_address(&build_policy(&[]), address, 80), Ok(()));
        }
    }

    #[test]
    fn refuses_docker_and_x11_ports_on_loopback_unless_listed() {
        for (address, port) in [("127.0.0.1", 2375), ("0.0.0.0", 2376), ("::", 6010)] {
            assert_eq!(check_address(&build_policy(&[]), address, port), Err(DenialReason::HostControl));
            assert_eq!(check_address(&build_policy(&["localhost"]), address, port), Ok(()));
        }
        assert_eq!(check_address(&build_policy(&[]), "127.0.0.1", 6006), Ok(()));
    }
}
