//! The protocol-neutral description of what an agent wants to do.

use std::fmt;

use crate::{origin::Origin, string_enum};

/// All that the authorization checks know about a request.
#[derive(Clone, Debug)]
pub struct Action {
    pub protocol: Protocol,
    pub endpoint: Endpoint,
    /// The protocol's name for the operation, as it is logged: an HTTP method or an SSH command, for example.
    pub operation: String,
    pub effect: Effect,
}

/// The target of an action, which selects its key.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// Matched against the keys' bindings. `path` is as it will be sent, without the query.
    Address { origin: Origin, path: String },
    /// Matched against the vault's hosts: an alias, or `[USER@]HOST[:PORT]`.
    Host(String),
}

/// Whether an action can change anything at its target. An unclassified action is a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    /// A write whose result gives access that a lock does not end, such as a new deploy key. It always needs a
    /// per-call approval.
    CreateAccess,
}

string_enum! {
    /// The protocol spoken to the target. A key is used only with its own protocol.
    pub enum Protocol { Http, Ssh }

    /// The interface through which an agent reached the gateway.
    pub enum Channel { Mcp, Proxy, Ssh }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address { origin, path } => write!(f, "{origin}{path}"),
            Self::Host(name) => f.write_str(name),
        }
    }
}
