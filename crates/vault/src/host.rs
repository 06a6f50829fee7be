//! An SSH target.

use serde::{Deserialize, Serialize};

use crate::{Result, require, validate_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SshHost {
    pub alias: String,
    pub user: String,
    /// Lower case; an IPv6 address keeps its brackets.
    pub host: String,
    pub port: u16,
    /// The name of the SSH key that logs in.
    pub key: String,
    /// `SHA256:...` of each host key that is accepted.
    pub host_keys: Vec<String>,
    /// `SHA256:...` of each authority whose host certificates are accepted.
    pub host_cas: Vec<String>,
    /// The alias of the jump host.
    pub jump: Option<String>,
}

impl SshHost {
    /// The maximum length of a jump chain, including the target.
    pub const MAX_HOPS: usize = 8;

    /// `USER@HOST:PORT`
    pub fn address(&self) -> String {
        format!("{}@{}:{}", self.user, self.host, self.port)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        validate_name(&self.alias)?;
        let is_word =
            |text: &str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control());
        require!(
            is_word(&self.user) && is_word(&self.host) && self.port != 0,
            "give the host as USER@HOST[:PORT]"
        );
        require!(
            !self.host_keys.is_empty() || !self.host_cas.is_empty(),
            "{} has no pinned host key",
            self.alias
        );
        Ok(())
    }
}
