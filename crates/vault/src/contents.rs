//! The encrypted part of the vault.

use std::collections::HashSet;

use sealpoint_crypto::{Digest, PrivateKey, PublicKey, Secret, SigningKey};
use sealpoint_types::Protocol;

use crate::{Error, Key, Result, Settings, SshHost, require};

const MAX_ENTRIES: usize = 10_000;

#[derive(Clone)]
pub struct Contents {
    /// Incremented at each save. The log records it, so a rolled-back vault is detected.
    pub generation: u64,
    /// Signs the vault file and each log writer's signing key.
    pub root: SigningKey,
    /// Decrypts new log segments.
    pub log_key: PrivateKey,
    /// Decrypt the log segments written before a slot was removed.
    pub earlier_log_keys: Vec<PrivateKey>,
    /// The log's signed head, as a checkpoint line.
    pub anchor: Option<String>,
    /// The reason for the quarantine, if any.
    pub quarantine: Option<String>,
    pub settings: Settings,
    pub pin: Option<Secret>,
    pub keys: Vec<Key>,
    pub hosts: Vec<SshHost>,
    /// Fingerprints of the programs that the operator has approved, oldest first.
    pub approved_programs: Vec<Digest>,
}

impl Contents {
    pub(crate) fn new() -> Self {
        Self {
            generation: 0,
            root: SigningKey::generate(),
            log_key: PrivateKey::generate(),
            earlier_log_keys: Vec::new(),
            anchor: None,
            quarantine: None,
            settings: Settings::default(),
            pin: None,
            keys: Vec::new(),
            hosts: Vec::new(),
            approved_programs: Vec::new(),
        }
    }

    pub fn log_recipient(&self) -> PublicKey {
        self.log_key.public_key()
    }

    pub fn log_keys(&self) -> Vec<PrivateKey> {
        self.earlier_log_keys.iter().chain([&self.log_key]).cloned().collect()
    }

    pub fn key(&self, name: &str) -> Result<&Key> {
        self.find_key_index(name).map(|index| &self.keys[index])
    }

    pub fn key_mut(&mut self, name: &str) -> Result<&mut Key> {
        self.find_key_index(name).map(|index| &mut self.keys[index])
    }

    pub fn host(&self, alias: &str) -> Result<&SshHost> {
        self.find_host_index(alias).map(|index| &self.hosts[index])
    }

    pub(crate) fn find_key_index(&self, name: &str) -> Result<usize> {
        let index = self.keys.iter().position(|key| key.info.name == name);
        index.ok_or_else(|| Error::Invalid(format!("there is no key {name:?}. See `sp key list`")))
    }

    pub(crate) fn find_host_index(&self, alias: &str) -> Result<usize> {
        let index = self.hosts.iter().position(|host| host.alias == alias);
        index.ok_or_else(|| Error::Invalid(format!("there is no host {alias:?}. See `sp host list`")))
    }

    /// Checks the constraints that involve more than one entry.
    pub(crate) fn validate(&self) -> Result<()> {
        require!(
            self.keys.len() + self.hosts.len() <= MAX_ENTRIES,
            "a vault holds at most {MAX_ENTRIES} keys and hosts"
        );
        let mut variables = HashSet::new();
        for variable in self.keys.iter().flat_map(|key| &key.info.env) {
            require!(
                variables.insert(variable),
                "{variable} already holds a key's placeholder. Pick another --env"
            );
        }
        self.hosts.iter().try_for_each(|host| self.validate_references(host))
    }

    fn validate_references(&self, host: &SshHost) -> Result<()> {
        let SshHost { alias, key, .. } = host;
        require!(
            self.key(key).is_ok_and(|key| key.info.protocol == Protocol::Ssh),
            "the host {alias} needs an SSH key named {key:?}. See `sp key list` and `sp host list`"
        );
        let mut hop = host;
        for _ in 0..SshHost::MAX_HOPS {
            let Some(jump) = &hop.jump else { return Ok(()) };
            let message = format!("the host {} needs the jump host {jump:?}. See `sp host list`", hop.alias);
            hop = self.host(jump).map_err(|_| Error::Invalid(message))?;
        }
        Err(Error::Invalid(format!(
            "the jumps to {alias} form a loop, or are more than {}",
            SshHost::MAX_HOPS
        )))
    }
}
