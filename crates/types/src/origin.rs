use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

/// A server's address. `host` is lower case, and an IPv6 address keeps its brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Origin {
    pub fn new(host: &str, port: u16, tls: bool) -> Self {
        Self { host: host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase(), port, tls }
    }

    pub fn from_url(url: &url::Url) -> Option<Self> {
        Some(Self::new(url.host_str()?, url.port_or_known_default()?, url.scheme() == "https"))
    }

    /// The host without IPv6 brackets, as resolvers and certificates write it.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    pub fn default_port(tls: bool) -> u16 {
        if tls { 443 } else { 80 }
    }

    /// The value of a `Host` header, which omits the scheme's default port.
    pub fn authority(&self) -> String {
        if self.port == Self::default_port(self.tls) { self.host.clone() } else { self.to_string() }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.ends_with(".localhost")
            || self.bare_host().parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
