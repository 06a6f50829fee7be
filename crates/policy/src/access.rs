//! The keys and hosts that a session may use, as `list_access` shows them.

use sealpoint_vault::{Binding, KeyInfo, PerCall, SshHost};
use serde::{Deserialize, Serialize};

use crate::{
    routing::{KeyScope, RoutingTable},
    user_names::to_agent_view,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    pub keys: Vec<KeyAccess>,
    pub hosts: Vec<HostAccess>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyAccess {
    pub name: String,
    pub hosts: Vec<String>,
    pub auth: String,
    /// Whether any call needs a per-call approval.
    pub per_call: bool,
    pub per_call_mode: PerCall,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostAccess {
    pub alias: String,
    pub address: String,
    pub key: String,
}

impl Access {
    pub fn new(routing_table: &RoutingTable, scope: &KeyScope) -> Self {
        let keys = routing_table.keys.iter().filter(|key| scope.contains(&key.name));
        let hosts = routing_table.hosts.iter().filter(|host| scope.contains(&host.key));
        Self {
            keys: keys.map(|key| KeyAccess::new(&to_agent_view(key), &routing_table.hosts)).collect(),
            hosts: hosts
                .map(|host| HostAccess {
                    alias: host.alias.clone(),
                    address: host.address(),
                    key: host.key.clone(),
                })
                .collect(),
        }
    }
}

impl KeyAccess {
    pub fn new(key: &KeyInfo, hosts: &[SshHost]) -> Self {
        let aliases = hosts.iter().filter(|host| host.key == key.name).map(|host| host.alias.clone());
        Self {
            name: key.name.clone(),
            hosts: key.bindings.iter().map(Binding::to_string).chain(aliases).collect(),
            auth: key.auth().into(),
            per_call: key.per_call != PerCall::Never,
            per_call_mode: key.per_call,
            read_only: key.read_only,
        }
    }
}
