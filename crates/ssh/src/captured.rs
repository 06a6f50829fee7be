//! The target of an SSH connection that the sandbox has captured, and the host key that its client sees.

use russh::keys::{PrivateKey, ssh_key::private::Ed25519Keypair};
use sealpoint_crypto::Hex;
use sealpoint_vault::SshHost;

pub struct CapturedTarget {
    /// A vault host on the server that the client connected to.
    pub host: SshHost,
    /// Whether the client named `host` by its alias.
    pub is_alias: bool,
    /// Random for each session, because a client may save the key under the real server's name.
    pub host_key_seed: Hex<32>,
}

impl CapturedTarget {
    /// Returns the alias or the `USER@HOST:PORT` that a login as `user` requests.
    pub(crate) fn resolve_login(&self, user: &str) -> String {
        let SshHost { alias, host, port, .. } = &self.host;
        if self.is_alias && user == self.host.user { alias.clone() } else { format!("{user}@{host}:{port}") }
    }
}

/// Returns the public host key for `seed`, in `known_hosts` format.
pub fn get_session_host_key(seed: Hex<32>) -> String {
    derive_host_key(seed).public_key().to_string()
}

pub(crate) fn derive_host_key(seed: Hex<32>) -> PrivateKey {
    Ed25519Keypair::from_seed(&seed.0).into()
}
