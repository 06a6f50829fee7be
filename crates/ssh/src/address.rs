//! Parses `USER@HOST[:PORT]`.

use std::{net::Ipv6Addr, str::FromStr};

use sealpoint_types::Origin;
use sealpoint_vault::SshHost;

use crate::pins::HostKeyPins;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub user: String,
    /// Lowercase. An IPv6 address includes its brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub const DEFAULT_PORT: u16 = 22;

    pub fn new(user: &str, host: &str, port: u16) -> Self {
        let host = match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) => Origin::new(host, port, true).host,
        };
        Self { user: user.into(), host, port }
    }

    pub fn from_ssh_host(host: &SshHost) -> Self {
        Self::new(&host.user, &host.host, host.port)
    }

    /// The origin to connect to. It is marked as TLS, so that SSH uses the same upstream proxy.
    pub fn origin(&self) -> Origin {
        Origin::new(&self.host, self.port, true)
    }

    /// Builds the vault's host entry for this address.
    pub fn into_ssh_host(self, alias: &str, key: &str, pins: HostKeyPins, jump: Option<String>) -> SshHost {
        let (Self { user, host, port }, HostKeyPins { keys: host_keys, authorities: host_cas }) =
            (self, pins);
        SshHost { alias: alias.into(), user, host, port, key: key.into(), host_keys, host_cas, jump }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_start_matches("ssh://").trim_end_matches('/');
        let (user, host_port) = text
            .rsplit_once('@')
            .filter(|(user, _)| !user.is_empty())
            .ok_or("the user name is missing: use USER@HOST, as in deploy@example.com")?;
        if user.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control()) {
            return Err("the user name cannot contain a colon or a space");
        }
        if host_port.trim_matches(['[', ']']).parse::<Ipv6Addr>().is_ok() {
            return Ok(Self::new(user, host_port, Self::DEFAULT_PORT));
        }
        let (host, port) = match host_port.rsplit_once(':') {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
            None => (host_port, Some(Self::DEFAULT_PORT)),
        };
        let port = port.ok_or("expected a port from 1 to 65535 after the colon, and no path")?;
        let host = url::Host::parse(host).ok().map(|host| host.to_string());
        let host = host.filter(|host| !host.starts_with('.') && !host.contains(".."));
        let host =
            host.filter(|host| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._[:]".contains(c)));
        Ok(Self::new(user, &host.ok_or("the host is not a name or an IP address")?, port))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}:{}", self.user, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn parses_and_normalizes_addresses() {
        for (input, expected) in [
            ("git@GitHub.com.", "git@github.com:22"),
            (" ssh://deploy@10.0.0.5:2222/ ", "deploy@10.0.0.5:2222"),
            ("a@corp@bastion", "a@corp@bastion:22"),
            ("a@0:0::1", "a@[::1]:22"),
            ("a@[::1]:2222", "a@[::1]:2222"),
        ] {
            assert_eq!(input.parse::<Address>().map(|address| address.to_string()), Ok(expected.into()));
        }
    }

    #[test]
    fn rejects_invalid_addresses() {
        for input in [
            "host",
            "@host",
            "a@",
            "a@h:0",
            "a@h:65536",
            "git@h:o/r.git",
            "a:pw@h",
            "a@h x",
            "a@*.h",
            "a@h..",
            "a@.",
        ] {
            assert!(input.parse::<Address>().is_err(), "{input}");
        }
    }
}
