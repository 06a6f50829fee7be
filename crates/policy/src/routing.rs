//! Maps endpoints to keys. The table contains no key's value, so it is kept while the vault is locked: refusals can
//! then name their key, and requests that need no key can still be recognized.

use std::{
    any::Any,
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use sealpoint_types::{Effect, Endpoint, Origin, Protocol, Refusal, RefusalCode};
use sealpoint_vault::{Binding, Contents, KeyInfo, PerCall, Settings, SshHost};
use serde::{Deserialize, Serialize};

use crate::request::Request;

/// The index entry of all wildcard bindings.
const WILDCARD: &str = "*";

#[derive(Default, Serialize, Deserialize)]
#[serde(from = "UnindexedTable")]
pub struct RoutingTable {
    #[serde(serialize_with = "crate::user_names::serialize_agent_views")]
    pub keys: Vec<Arc<KeyInfo>>,
    pub hosts: Vec<SshHost>,
    #[serde(serialize_with = "serialize_public_settings")]
    pub settings: Settings,
    #[serde(skip)]
    routes_by_host: HashMap<String, Vec<Route>>,
}

#[derive(Deserialize)]
struct UnindexedTable {
    keys: Vec<Arc<KeyInfo>>,
    hosts: Vec<SshHost>,
    settings: Settings,
}

/// One binding of one key.
#[derive(Clone, Debug)]
pub struct Route {
    pub key: Arc<KeyInfo>,
    binding_index: usize,
    state: Arc<OnceLock<Box<dyn Any + Send + Sync>>>,
}

/// The names of the keys that a session is limited to; `None` allows every key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyScope(pub Option<Vec<String>>);

/// An [`Endpoint`] with the keys that reaching it would use.
pub(crate) enum ResolvedEndpoint {
    Address(Origin, Route),
    /// The jump hosts in connection order, and then the target.
    Host(Vec<(SshHost, Arc<KeyInfo>)>),
}

impl RoutingTable {
    pub(crate) fn from_contents(contents: &Contents) -> Self {
        let keys = contents.keys.iter().map(|key| Arc::new(key.info.clone())).collect();
        UnindexedTable { keys, hosts: contents.hosts.clone(), settings: contents.settings.clone() }.into()
    }

    /// Returns every binding of `protocol` to `host` and `port`, regardless of its path and transport.
    pub fn find_routes<'a>(
        &'a self,
        protocol: Protocol,
        host: &str,
        port: u16,
    ) -> impl Iterator<Item = &'a Route> {
        [host, WILDCARD]
            .into_iter()
            .filter_map(|host| self.routes_by_host.get(host))
            .flatten()
            .filter(move |route| route.key.protocol == protocol && route.binding().covers_address(host, port))
    }

    /// Like [`Self::find_routes`], but only the HTTP bindings that cover `path`, unless it is empty.
    pub(crate) fn find_path_routes<'a>(
        &'a self,
        host: &str,
        port: u16,
        path: &str,
    ) -> impl Iterator<Item = &'a Route> {
        self.find_routes(Protocol::Http, host, port)
            .filter(move |route| path.is_empty() || route.binding().covers_path(path))
    }

    /// Returns the single binding that a request would use.
    pub fn select_route(
        &self,
        protocol: Protocol,
        origin: &Origin,
        path: &str,
        selected_key: Option<&str>,
        scope: &KeyScope,
    ) -> Result<&Route, Refusal> {
        let (mut is_bound, mut matches_name, mut is_in_scope) = (false, false, false);
        let (mut best, mut conflicting_keys): (Option<&Route>, Vec<&str>) = (None, Vec::new());
        let candidates = self.find_routes(protocol, &origin.host, origin.port);
        for route in candidates.filter(|route| route.binding().origin.tls == origin.tls) {
            is_bound = true;
            if selected_key.is_some_and(|name| name != route.key.name) {
                continue;
            }
            matches_name = true;
            if !scope.contains(&route.key.name) {
                continue;
            }
            is_in_scope = true;
            match best {
                _ if !route.binding().covers_path(path) => {}
                Some(best) if best.key.name != route.key.name => conflicting_keys.push(&route.key.name),
                Some(best) if best.specificity() >= route.specificity() => {}
                _ => best = Some(route),
            }
        }
        let url = format_args!("{}://{origin}", origin.scheme());
        let (code, cause) = match best {
            Some(best) if conflicting_keys.is_empty() => return Ok(best),
            Some(best) => {
                conflicting_keys.dedup();
                let names = format!("{}, {}", best.key.name, conflicting_keys.join(", "));
                let cause =
                    format!("Several keys match {url} ({names}): select one by `key` or by its placeholder");
                (RefusalCode::BadRequest, cause)
            }
            None if !is_bound => (RefusalCode::NoKey, format!("No key is bound to {url}")),
            None if !matches_name && selected_key.and_then(|name| self.find_key(name)).is_none() => {
                (RefusalCode::NoKey, "There is no key of that name".into())
            }
            None if !matches_name => (RefusalCode::OutOfScope, format!("That key is not bound to {url}")),
            None if !is_in_scope => return Err(key_scope_refusal()),
            None => (RefusalCode::OutOfScope, format!("The key for {url} does not cover this path")),
        };
        Err(Refusal::new(code, cause))
    }

    /// Finds an SSH host by its alias, or by `[USER@]HOST[:PORT]`.
    pub fn find_host(&self, name: &str) -> Result<&SshHost, Refusal> {
        if let Some(host) = self.find_alias(name) {
            return Ok(host);
        }
        let (user, address) = name.rsplit_once('@').map_or((None, name), |(user, rest)| (Some(user), rest));
        let mut matches = self.hosts.iter().filter(|host| {
            user.is_none_or(|user| user == host.user)
                && (address.eq_ignore_ascii_case(&host.host)
                    || address.eq_ignore_ascii_case(&format!("{}:{}", host.host, host.port)))
        });
        match (matches.next(), matches.next()) {
            (Some(host), None) => Ok(host),
            (Some(first), Some(second)) => Err(Refusal::new(
                RefusalCode::BadRequest,
                format!("Several hosts match, such as {} and {}: use an alias", first.alias, second.alias),
            )),
            (None, _) => Err(Refusal::new(RefusalCode::NoKey, "The vault has no such SSH host")),
        }
    }

    pub fn find_key(&self, name: &str) -> Option<&Arc<KeyInfo>> {
        self.keys.iter().find(|key| key.name == name)
    }

    pub(crate) fn resolve_endpoint(
        &self,
        request: &Request,
        scope: &KeyScope,
    ) -> Result<ResolvedEndpoint, Refusal> {
        let protocol = request.action.protocol;
        match &request.action.endpoint {
            Endpoint::Address { origin, path } => {
                let route = self.select_route(protocol, origin, path, request.key.as_deref(), scope)?;
                Ok(ResolvedEndpoint::Address(origin.clone(), route.clone()))
            }
            Endpoint::Host(name) => {
                let find_jump = |hop: &&SshHost| self.find_alias(hop.jump.as_ref()?);
                let mut hops = Vec::new();
                for hop in
                    std::iter::successors(Some(self.find_host(name)?), find_jump).take(SshHost::MAX_HOPS)
                {
                    let key = self.find_key(&hop.key).filter(|key| scope.contains(&key.name));
                    let key = key.ok_or_else(key_scope_refusal)?;
                    if key.protocol != protocol {
                        return Err(Refusal::new(
                            RefusalCode::NoKey,
                            format!("That host has no key for {protocol}"),
                        ));
                    }
                    hops.insert(0, (hop.clone(), key.clone()));
                }
                Ok(ResolvedEndpoint::Host(hops))
            }
        }
    }

    fn find_alias(&self, alias: &str) -> Option<&SshHost> {
        self.hosts.iter().find(|host| host.alias == alias)
    }
}

impl From<UnindexedTable> for RoutingTable {
    fn from(UnindexedTable { keys, hosts, settings }: UnindexedTable) -> Self {
        let mut routes_by_host = HashMap::<String, Vec<Route>>::new();
        for key in &keys {
            for (binding_index, binding) in key.bindings.iter().enumerate() {
                let host =
                    if binding.origin.host.starts_with(WILDCARD) { WILDCARD } else { &binding.origin.host };
                routes_by_host.entry(host.into()).or_default().push(Route {
                    key: key.clone(),
                    binding_index,
                    state: Arc::default(),
                });
            }
        }
        Self { keys, hosts, settings, routes_by_host }
    }
}

impl Route {
    pub fn binding(&self) -> &Binding {
        &self.key.bindings[self.binding_index]
    }

    /// Caches a value that the key's protocol derives from the binding, such as its parsed auth scheme. It must
    /// hold no secret. Returns `None` if a value of another type is cached.
    pub fn get_or_init_state<T: Any + Send + Sync>(&self, create: impl FnOnce(&Binding) -> T) -> Option<&T> {
        self.state.get_or_init(|| Box::new(create(self.binding()))).downcast_ref()
    }

    /// Among one key's bindings, the most specific one determines the scheme.
    fn specificity(&self) -> (bool, usize) {
        (!self.binding().origin.host.starts_with(WILDCARD), self.binding().path.len())
    }
}

impl KeyScope {
    pub fn contains(&self, key: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.iter().any(|name| name == key))
    }
}

impl ResolvedEndpoint {
    /// The key that is presented to the final target.
    pub(crate) fn key(&self) -> &Arc<KeyInfo> {
        self.keys().last().expect("a route has a key")
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<KeyInfo>> {
        let (route_key, hops) = match self {
            Self::Address(_, route) => (Some(&route.key), &[][..]),
            Self::Host(hops) => (None, &hops[..]),
        };
        route_key.into_iter().chain(hops.iter().map(|(_, key)| key))
    }

    pub(crate) fn needs_call_approval(&self, effect: Effect) -> bool {
        self.keys().any(|key| match key.per_call {
            PerCall::Never => effect == Effect::CreateAccess,
            PerCall::Writes => effect != Effect::Read,
            PerCall::Always => true,
        })
    }
}

/// Any process can request the table over IPC, so its serialized form omits the proxy's credentials.
fn serialize_public_settings<S: serde::Serializer>(
    settings: &Settings,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let upstream_proxy = settings.upstream_proxy.as_deref().map(|url| match url.rsplit_once('@') {
        Some((_, address)) => format!("http://{address}"),
        None => url.into(),
    });
    Settings { upstream_proxy, ..settings.clone() }.serialize(serializer)
}

pub(crate) fn key_scope_refusal() -> Refusal {
    Refusal::new(
        RefusalCode::OutOfScope,
        "This session was started with --key, which excludes the key for this target",
    )
}

#[cfg(test)]
mod tests {
    use sealpoint_types::{Action, Channel};

    use super::*;

    #[test]
    fn a_key_is_routed_only_for_its_protocol() {
        let bindings = vec![Binding::new("api.test", "bearer", false).unwrap()];
        let keys = [
            KeyInfo { bindings, ..KeyInfo::new("api") },
            KeyInfo { protocol: Protocol::Ssh, ..KeyInfo::new("deploy") },
        ];
        let host = SshHost {
            alias: "web".into(),
            user: "me".into(),
            host: "web.test".into(),
            port: 22,
            key: "deploy".into(),
            host_keys: Vec::new(),
            host_cas: Vec::new(),
            jump: None,
        };
        let table = RoutingTable::from(UnindexedTable {
            keys: keys.map(Arc::new).into(),
            hosts: vec![host],
            settings: Settings::default(),
        });
        let get_refusal_code = |protocol, endpoint: &Endpoint| {
            let action = Action {
                protocol,
                endpoint: endpoint.clone(),
                operation: String::new(),
                effect: Effect::Read,
            };
            let request =
                Request { channel: Channel::Mcp, action, key: None, deadline: None, allows_anonymous: false };
            table.resolve_endpoint(&request, &KeyScope::default()).err().map(|refusal| refusal.code)
        };
        let address = Endpoint::Address { origin: Origin::new("api.test", 443, true), path: "/".into() };
        for (endpoint, key_protocol, other_protocol) in [
            (address, Protocol::Http, Protocol::Ssh),
            (Endpoint::Host("web".into()), Protocol::Ssh, Protocol::Http),
        ] {
            assert_eq!(get_refusal_code(key_protocol, &endpoint), None);
            assert_eq!(get_refusal_code(other_protocol, &endpoint), Some(RefusalCode::NoKey));
        }
    }
}
