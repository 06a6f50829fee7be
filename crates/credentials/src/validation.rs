//! Checks a key against its scheme's descriptor. No message quotes a secret.

use std::ops::RangeInclusive;

use sealpoint_vault::{CredentialSecret, Error, Key, KeyInfo, OptionValue, Result, check_transport, require};

use crate::{Auth, Descriptor, OptionField, OptionKind, SecretKind, find_scheme, list_option_fields};

const SECRET_LENGTH: RangeInclusive<usize> = 4..=16 * 1024;

/// The [`sealpoint_vault::KeyValidator`] for every registered scheme.
pub fn validate_key(Key { info, secret }: &Key) -> Result<()> {
    const NO_HOST: &str = "the key has no host. Give one with --host";
    require!(!info.auth().is_empty(), "{NO_HOST}");
    let scheme = find_scheme(info.auth())?;
    let descriptor = scheme.descriptor();
    require!(!descriptor.uses_bindings || !info.bindings.is_empty(), "{NO_HOST}");
    for binding in &info.bindings {
        let bound = binding.auth.parse::<Auth>()?.scheme.descriptor();
        require!(
            bound.uses_bindings && bound.protocol == info.protocol && bound.declares_fields(secret),
            "this key's value cannot be sent as {}",
            binding.auth
        );
    }
    require!(
        descriptor.takes_ssh_key() == info.ssh_public.is_some(),
        "a key has an SSH public key if and only if it has an SSH private key"
    );
    require!(
        descriptor.protocol == info.protocol,
        "the scheme {} is not for {}",
        descriptor.name,
        info.protocol
    );
    validate_options(info)?;
    scheme.validate_key(info)?;
    validate_secret(descriptor, secret)
}

/// Checks that `key` has its scheme's required options, and no undeclared or mistyped one.
pub fn validate_options(key: &KeyInfo) -> Result<()> {
    let descriptor = find_scheme(key.auth())?.descriptor();
    for (name, value) in &key.options {
        let field = descriptor.option_fields.iter().find(|field| field.name == name);
        validate_option(key, field.ok_or_else(|| undeclared_option_error(name))?, value)?;
    }
    let missing: Vec<_> = (descriptor.option_fields.iter())
        .filter(|field| field.required && !key.options.contains_key(field.name))
        .map(|field| format!("--{}", field.flag))
        .collect();
    require!(missing.is_empty(), "the scheme {} needs {}", descriptor.name, missing.join(" and "));
    Ok(())
}

pub fn validate_secret(descriptor: &Descriptor, secret: &CredentialSecret) -> Result<()> {
    require!(descriptor.declares_fields(secret), "this key's value cannot be sent as {}", descriptor.name);
    for field in descriptor.secret_fields {
        let (name, value) =
            (field.name.replace('_', " "), secret.get(field.name).map(|value| value.expose()));
        let Some(value) = value else {
            require!(!field.required, "the key's {name} is empty");
            continue;
        };
        require!(
            SECRET_LENGTH.contains(&value.len()) || field.kind == SecretKind::Identifier,
            "the key's {name} must be {} to {} bytes long",
            SECRET_LENGTH.start(),
            SECRET_LENGTH.end()
        );
        require!(
            field.kind == SecretKind::SshPrivateKey || !value.contains(char::is_control),
            "the key's {name} has a line break or another control character inside it. Copy it again"
        );
    }
    require!(secret.secrets().next().is_some(), "the key has no value");
    Ok(())
}

fn validate_option(key: &KeyInfo, field: &OptionField, value: &OptionValue) -> Result<()> {
    let has_declared_type = match field.kind {
        OptionKind::Text | OptionKind::Url => matches!(value, OptionValue::Text(_)),
        OptionKind::List => matches!(value, OptionValue::List(_)),
        OptionKind::Flag => matches!(value, OptionValue::Flag(_)),
    };
    require!(has_declared_type, "--{} has a value of the wrong type", field.flag);
    if field.kind == OptionKind::Url {
        let origin = key.option_origin(field.name);
        check_transport(
            &origin.ok_or_else(|| Error::Invalid(format!("--{} must be an https:// URL", field.flag)))?,
        )?;
    }
    Ok(())
}

fn undeclared_option_error(name: &str) -> Error {
    let message = list_option_fields()
        .find(|(_, field)| field.name == name)
        .map(|(descriptor, field)| format!("--{} goes with --auth {}", field.flag, descriptor.name));
    Error::Invalid(message.unwrap_or_else(|| format!("no scheme has the option {name:?}")))
}
