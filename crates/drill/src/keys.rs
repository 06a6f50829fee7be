//! Temporary keys and SSH hosts bound to the recording server.

use anyhow::Result;
use russh::keys::{HashAlg, ssh_key::LineEnding};
use sealpoint_credentials::{SecretField, create_key, parse_binding, schemes::ssh};
use sealpoint_crypto::{Hex, Secret};
use sealpoint_vault::{Change, Key, KeyInfo, PerCall, SshHost};

use crate::{
    call::{CallKind, Protocol},
    recording::{AcceptedKey, Ticket, generate_ssh_key},
};

#[derive(Default)]
pub(crate) struct TestKeys {
    pub(crate) additions: Vec<Change>,
    pub(crate) accepted_keys: Vec<AcceptedKey>,
    secrets: Vec<Secret>,
}

impl TestKeys {
    pub(crate) fn generate(ticket: &Ticket) -> Result<Self> {
        let mut keys = Self::default();
        for call_kind in CallKind::ONE_PER_KEY {
            keys.add_http(call_kind, ticket)?;
            keys.add_ssh(call_kind, ticket)?;
        }
        Ok(keys)
    }

    /// The changes that remove all drill entries. Hosts come first, because they reference keys.
    pub(crate) fn list_removals() -> impl Iterator<Item = Change> {
        let names =
            |protocol| CallKind::ONE_PER_KEY.map(|call_kind| call_kind.key_name(protocol)).into_iter();
        let keys = names(Protocol::Http).chain(names(Protocol::Ssh));
        names(Protocol::Ssh).map(Change::RemoveHost).chain(keys.map(Change::RemoveKey))
    }

    /// The environment variable in which `sp run` passes an HTTP key's placeholder.
    pub(crate) fn variable_name(call_kind: CallKind) -> String {
        call_kind.key_name(Protocol::Http).to_uppercase().replace('-', "_")
    }

    pub(crate) fn is_leaked_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret.expose()))
    }

    fn add_http(&mut self, call_kind: CallKind, ticket: &Ticket) -> Result<()> {
        let token = Secret::new(format!("drill-{}", Hex::<20>::random()));
        let binding =
            parse_binding(&format!("{}/{}", ticket.origin(), call_kind.account()), "bearer", false)?;
        let mut key = create_key(
            KeyInfo { bindings: vec![binding], ..KeyInfo::new(&call_kind.key_name(Protocol::Http)) },
            SecretField::TOKEN.to_secret(token.clone()),
        );
        (key.info.ca, key.info.env) = (Some(ticket.ca.clone()), vec![Self::variable_name(call_kind)]);
        self.add_key(call_kind, key, token.expose());
        self.secrets.push(token);
        Ok(())
    }

    fn add_ssh(&mut self, call_kind: CallKind, ticket: &Ticket) -> Result<()> {
        let (name, key_pair) = (call_kind.key_name(Protocol::Ssh), generate_ssh_key());
        let private_pem = key_pair.to_openssh(LineEnding::LF)?;
        let info = ssh::create_key_info(&name, key_pair.public_key().to_openssh()?);
        let key = create_key(info, ssh::PRIVATE_KEY.to_secret(Secret::new(private_pem.as_str())));
        self.add_key(call_kind, key, &key_pair.fingerprint(HashAlg::Sha256).to_string());
        // Line 4 is where the private key bytes start in the OpenSSH encoding.
        self.secrets.extend(private_pem.lines().nth(4).map(Secret::new));
        self.additions.push(Change::AddHost(SshHost {
            alias: name.clone(),
            user: call_kind.account().into(),
            host: ticket.host.clone(),
            port: ticket.ssh_port,
            key: name,
            host_keys: vec![ticket.host_key.clone()],
            host_cas: Vec::new(),
            jump: None,
        }));
        Ok(())
    }

    fn add_key(&mut self, call_kind: CallKind, mut key: Key, credential: &str) {
        key.info.per_call = if call_kind == CallKind::PerCall { PerCall::Always } else { PerCall::Never };
        self.accepted_keys.push(AcceptedKey::new(key.info.name.clone(), credential));
        self.additions.push(Change::AddKey(key));
    }
}
