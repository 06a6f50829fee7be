//! An SSH private key. Hosts refer to it by name, and the SSH protocol crate signs with it.

use sealpoint_types::Protocol;
use sealpoint_vault::{KeyInfo, Result, require};

use crate::{Descriptor, Injector, Scheme, SecretField, SecretKind};

pub const NAME: &str = "ssh";
pub const PRIVATE_KEY: SecretField =
    SecretField { kind: SecretKind::SshPrivateKey, ..SecretField::required("private_key", "Private key") };

static DESCRIPTOR: Descriptor = Descriptor {
    name: NAME,
    title: "SSH key",
    syntax: NAME,
    protocol: Protocol::Ssh,
    parameter: None,
    secret_fields: &[PRIVATE_KEY],
    option_fields: &[],
    uses_bindings: false,
    rotates_fields_separately: false,
    field_separator: None,
};

pub(crate) struct Ssh;

/// The metadata of a new SSH key. `public_key` is a line of `authorized_keys`.
pub fn create_key_info(name: &str, public_key: String) -> KeyInfo {
    KeyInfo { unbound_auth: Some(NAME.into()), ssh_public: Some(public_key), ..KeyInfo::new(name) }
}

impl Scheme for Ssh {
    fn descriptor(&self) -> &'static Descriptor {
        &DESCRIPTOR
    }

    fn parse_parameter(&self, _: Option<&str>) -> Result<Option<Box<dyn Injector>>> {
        Ok(None)
    }

    fn validate_key(&self, key: &KeyInfo) -> Result<()> {
        require!(!key.read_only, "an SSH key cannot be read-only. Use --per-call");
        Ok(())
    }
}
