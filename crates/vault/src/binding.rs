//! The origins and paths to which a key may be sent.

use std::fmt;

use percent_encoding::percent_decode_str;
use sealpoint_types::{Origin, is_aws_customer_host, strip_aws_domain};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, require};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The host may be `*.example.com`, which matches every subdomain.
    #[serde(flatten)]
    pub origin: Origin,
    /// A prefix of whole segments, without a trailing slash. Empty matches every path.
    pub path: String,
    /// The auth scheme in its text form, such as `header:x-api-key`.
    pub auth: String,
    /// Whether a request with no credential is forwarded without the key when authorization fails.
    pub public: bool,
}

impl Binding {
    /// Parses `HOST[:PORT][/PATH]` or a URL. `auth` is stored as given.
    pub fn new(address: &str, auth: &str, plain_http: bool) -> Result<Self> {
        let url_scheme = if plain_http { "http" } else { "https" };
        let (given_scheme, address) =
            address.trim().split_once("://").unwrap_or((url_scheme, address.trim()));
        require!(
            given_scheme.eq_ignore_ascii_case(url_scheme),
            "this key goes over {url_scheme}, not {given_scheme:?}. Plain HTTP takes --plain-http and a loopback host"
        );
        let syntax_error =
            |reason: &dyn fmt::Display| Error::Invalid(format!("not HOST[:PORT][/PATH]: {reason}"));
        let url =
            url::Url::parse(&format!("{url_scheme}://{address}")).map_err(|error| syntax_error(&error))?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(syntax_error(&"it has a user name or a query"));
        }
        let origin = Origin::from_url(&url).ok_or_else(|| syntax_error(&"it has no host"))?;
        let path = url.path().trim_end_matches('/').into();
        let binding = Self { origin, path, auth: auth.into(), public: false };
        binding.validate()?;
        Ok(binding)
    }

    pub fn covers_origin(&self, origin: &Origin) -> bool {
        self.origin.tls == origin.tls && self.covers_address(&origin.host, origin.port)
    }

    pub fn covers_address(&self, host: &str, port: u16) -> bool {
        self.origin.port == port
            && match self.origin.host.strip_prefix('*') {
                // A wildcard over a whole AWS domain stands for AWS's own services.
                Some(suffix) => {
                    let is_excluded = strip_aws_domain(suffix) == Some("") && is_aws_customer_host(host);
                    host.ends_with(suffix) && !is_excluded
                }
                None => self.origin.host == host,
            }
    }

    /// Servers differ in whether they percent-decode a path before routing, so both forms must match.
    pub fn covers_path(&self, raw_path: &str) -> bool {
        let has_prefix = |path: &[u8], prefix: &[u8]| {
            path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
        };
        let decode = |path: &str| percent_decode_str(path).collect::<Vec<u8>>();
        self.path.is_empty()
            || has_prefix(raw_path.as_bytes(), self.path.as_bytes())
                && has_prefix(&decode(raw_path), &decode(&self.path))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let host = &self.origin.host;
        let domain = host.strip_prefix("*.").filter(|rest| rest.contains('.')).unwrap_or(host);
        require!(
            !domain.contains('*'),
            "{host:?} is too wide. A wildcard must be the first label before a domain: *.example.com"
        );
        require!(
            domain.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]:".contains(c))
                && self.origin.port != 0,
            "{host:?} is not a host with a usable port. Give each host its own --host"
        );
        require!(
            !self.path.contains('*'),
            "a path covers everything below it: leave the '*' out of {}",
            self.path
        );
        check_transport(&self.origin)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin.authority(), self.path)
    }
}

/// Fails if a secret sent to `origin` would cross a network unencrypted.
pub fn check_transport(origin: &Origin) -> Result<()> {
    require!(
        origin.tls || origin.is_loopback(),
        "plain HTTP is for loopback hosts only, and {origin} is not one"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_binding(address: &str) -> Result<Binding> {
        Binding::new(address, "bearer", false)
    }

    #[test]
    fn equivalent_addresses_give_the_same_binding() {
        let expected = parse_binding("api.example.com/v1").unwrap();
        for address in [" API.Example.com/v1/ ", "https://api.example.com:443/v1", "api.example.com./v1"] {
            assert_eq!(parse_binding(address).unwrap(), expected, "{address}");
        }
    }

    #[test]
    fn unsafe_addresses_are_rejected() {
        for address in
            ["*", "*.com", "a.*.example.com", "http://example.com", "u:p@example.com", "a.com,b.com", ""]
        {
            assert!(parse_binding(address).is_err(), "{address}");
        }
        assert!(Binding::new("example.com", "bearer", true).is_err());
        assert!(Binding::new("127.0.0.1:8080", "bearer", true).is_ok());
    }

    #[test]
    fn wildcard_matches_only_subdomains() {
        let binding = parse_binding("*.example.com").unwrap();
        assert!(binding.covers_address("a.b.example.com", 443));
        assert!(!binding.covers_address("example.com", 443));
        assert!(!binding.covers_address("badexample.com", 443));
        assert!(!binding.covers_address("a.example.com", 8443));
    }

    #[test]
    fn paths_match_whole_segments() {
        let binding = parse_binding("example.com/repos/me").unwrap();
        assert!(binding.covers_path("/repos/me") && binding.covers_path("/repos/me/a%2fb"));
        assert!(!binding.covers_path("/repos/media") && !binding.covers_path("/repos%2fme"));
    }
}
