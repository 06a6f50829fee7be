//! Parses the authority and the path of a request target.

use http::Uri;
use sealpoint_types::Origin;

/// Parses `HOST[:PORT]`, rejecting any syntax that parsers could interpret differently.
pub fn parse_origin(authority: &str, tls: bool) -> Option<Origin> {
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|_| !port.starts_with('+'))?),
        None => (authority, Origin::default_port(tls)),
    };
    let valid = match host.strip_circumfix('[', ']') {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=254).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        }
    };
    valid.then(|| Origin::new(host, port, tls))
}

/// Returns `uri` in origin form: only its path and query.
pub(crate) fn to_origin_form(uri: &Uri) -> Option<Uri> {
    match uri.path_and_query().filter(|path| path.as_str().starts_with('/')) {
        Some(path) => Some(path.clone().into()),
        None => uri.query().map_or("/".into(), |query| format!("/?{query}")).parse().ok(),
    }
}
