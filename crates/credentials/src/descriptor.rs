//! What a scheme declares. Prompts, command-line options and forms are built from these.

use sealpoint_crypto::Secret;
use sealpoint_types::Protocol;
use sealpoint_vault::CredentialSecret;

pub struct Descriptor {
    /// The text form up to the first colon.
    pub name: &'static str,
    /// The label in a list of schemes.
    pub title: &'static str,
    /// The whole text form, such as `header:NAME[:PREFIX]`.
    pub syntax: &'static str,
    pub protocol: Protocol,
    /// The text after the first colon, if the scheme takes any.
    pub parameter: Option<Parameter>,
    /// In the order of prompts and of positional input. Schemes with equal lists can share one key.
    pub secret_fields: &'static [SecretField],
    pub option_fields: &'static [OptionField],
    /// Whether a key needs bindings. If false, it must have none.
    pub uses_bindings: bool,
    /// Whether a rotation keeps the secret fields that it omits. If false, the fields are valid only together.
    pub rotates_fields_separately: bool,
    /// A character that no field contains, and that may separate the fields on one line of input.
    pub field_separator: Option<char>,
}

pub struct Parameter {
    pub label: &'static str,
    pub example: &'static str,
}

#[derive(PartialEq)]
pub struct SecretField {
    /// The stored name.
    pub name: &'static str,
    pub label: &'static str,
    pub kind: SecretKind,
    pub required: bool,
    /// Other names that identify the field in JSON or `name=value` input.
    pub aliases: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
pub enum SecretKind {
    /// One line of text.
    Text,
    /// One line that names the credential and grants nothing. It is not redacted from responses.
    Identifier,
    /// An unencrypted OpenSSH private key, which the operator imports or generates.
    SshPrivateKey,
}

pub struct OptionField {
    /// The stored name.
    pub name: &'static str,
    /// The command-line option, without its dashes.
    pub flag: &'static str,
    pub label: &'static str,
    pub kind: OptionKind,
    pub required: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OptionKind {
    Text,
    /// A URL that receives the secret, so it must use TLS or a loopback host.
    Url,
    List,
    Flag,
}

impl Descriptor {
    /// A scheme that sends one token over HTTP.
    pub(crate) const fn for_token(name: &'static str, title: &'static str, syntax: &'static str) -> Self {
        Self {
            name,
            title,
            syntax,
            protocol: Protocol::Http,
            parameter: None,
            secret_fields: &[SecretField::TOKEN],
            option_fields: &[],
            uses_bindings: true,
            rotates_fields_separately: false,
            field_separator: None,
        }
    }

    /// Builds a secret from the declared fields for which `get_value` returns a value.
    pub fn build_secret(
        &self,
        mut get_value: impl FnMut(&SecretField) -> Option<Secret>,
    ) -> CredentialSecret {
        self.secret_fields.iter().fold(CredentialSecret::default(), |secret, field| match get_value(field) {
            Some(value) if field.kind == SecretKind::Identifier => secret.with_identifier(field.name, value),
            Some(value) => secret.with_secret(field.name, value),
            None => secret,
        })
    }

    /// Whether any field is an SSH private key.
    pub fn takes_ssh_key(&self) -> bool {
        self.secret_fields.iter().any(|field| field.kind == SecretKind::SshPrivateKey)
    }

    /// Whether every field of `secret` is declared, with the same redaction.
    pub(crate) fn declares_fields(&self, secret: &CredentialSecret) -> bool {
        secret.fields().all(|(name, _)| {
            self.secret_fields.iter().any(|field| {
                field.name == name && (field.kind == SecretKind::Identifier) == secret.is_identifier(name)
            })
        })
    }
}

impl SecretField {
    /// The only field of a key that is a single token or password.
    pub const TOKEN: Self = Self::required("value", "Value");

    /// A secret whose only field is this one, redacted from responses.
    pub fn to_secret(&self, value: Secret) -> CredentialSecret {
        CredentialSecret::default().with_secret(self.name, value)
    }

    pub(crate) const fn required(name: &'static str, label: &'static str) -> Self {
        Self { name, label, kind: SecretKind::Text, required: true, aliases: &[] }
    }

    pub(crate) const fn optional(name: &'static str, label: &'static str) -> Self {
        Self { required: false, ..Self::required(name, label) }
    }
}
