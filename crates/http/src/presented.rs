//! Detects the credential that a client sent in a request's authentication headers or query.

use http::{header::AUTHORIZATION, request::Parts};
use sealpoint_credentials::{contains_placeholder, decode_header, parse_optional_placeholder, presets};
use sealpoint_policy::RoutingTable;
use sealpoint_types::{Origin, Protocol};

use crate::schemes::find_injector;

#[derive(Debug, PartialEq)]
pub(crate) enum PresentedCredential {
    Nothing,
    /// The placeholder of the named key. The name is empty if no key matches.
    Placeholder(String),
    /// A real credential that the client supplied.
    ClientOwned,
}

impl PresentedCredential {
    pub(crate) fn from_request(head: &Parts, origin: &Origin, routing_table: &RoutingTable) -> Self {
        let mut presented = Self::Nothing;
        let mut inspect_value = |value: &str| {
            if contains_placeholder(value) {
                let key = routing_table.keys.iter().find(|key| value.contains(&key.placeholder));
                presented = Self::Placeholder(key.map(|key| key.name.clone()).unwrap_or_default());
            } else if presented == Self::Nothing && !is_blank(value) {
                presented = Self::ClientOwned;
            }
        };
        head.headers.get_all(AUTHORIZATION).iter().for_each(|value| inspect_value(&decode_header(value)));
        for injector in
            routing_table.find_routes(Protocol::Http, &origin.host, origin.port).filter_map(find_injector)
        {
            injector.find_presented(head, &mut inspect_value);
        }
        let routes = routing_table.find_routes(Protocol::Http, &origin.host, origin.port);
        match presented {
            Self::Nothing => {
                crate::derived::find_cookie_key(head, routes).map_or(Self::Nothing, Self::Placeholder)
            }
            Self::Placeholder(_) | Self::ClientOwned => presented,
        }
    }
}

/// Removes an optional placeholder from the request, and returns the name of its key.
pub(crate) fn take_optional_placeholder(head: &mut Parts, routing_table: &RoutingTable) -> Option<String> {
    let token = head.headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
    let placeholder = parse_optional_placeholder(token)?;
    let key = routing_table.keys.iter().find(|key| key.placeholder == placeholder)?;
    head.headers.remove(AUTHORIZATION);
    Some(key.name.clone())
}

/// Whether the request is for a part of a preset's host that needs no key and has none, such as an install script.
pub(crate) fn is_outside_api(head: &Parts, origin: &Origin, routing_table: &RoutingTable) -> bool {
    let mut routes = routing_table.find_routes(Protocol::Http, &origin.host, origin.port);
    !routes.any(|route| route.binding().covers_path(head.uri.path()))
        && presets::is_outside_api(&origin.host, head.uri.path())
}

/// Whether `value` is what a client sends when its API key variable is unset.
fn is_blank(value: &str) -> bool {
    ["", ":", "bearer", "token", "basic"].iter().any(|blank| value.trim().eq_ignore_ascii_case(blank))
}
