//! Parses the key and host forms into calls to the operator service.

use sealpoint_client::{
    Error, PreparedChange, Result,
    hosts::{self, HostOptions},
    keys::{self, KeyOptions, SecretInput},
};
use sealpoint_credentials::{OptionField, OptionKind, find_scheme, presets};
use sealpoint_ssh::{HostKeyPins, StoredKey};
use sealpoint_vault::{Change, KeyInfo, OptionValue, SshHost};
use serde::de::DeserializeOwned;

use crate::{form::Form, state::VaultMetadata};

/// The form control for the scheme field `field_name`.
pub(crate) fn to_control_name(field_name: &str) -> String {
    field_name.replace('_', "-")
}

pub(crate) fn parse_add_key(form: &Form, metadata: &VaultMetadata) -> Result<PreparedChange> {
    let preset = form.get_text("kind").strip_prefix("preset:").and_then(presets::find_by_name);
    let options =
        if preset.is_some() { parse_limits(form)? } else { parse_options(form, &KeyInfo::new(""))? };
    let draft = keys::draft_key(form.get_text("name"), preset, options, &metadata.keys)?;
    let input = parse_secret(form, &draft)?;
    Ok(keys::prepare_add(draft, input)?.0)
}

/// `None` if the form has no changes.
pub(crate) fn parse_edit_key(form: &Form) -> Result<Option<Change>> {
    let base = parse_base(form)?;
    keys::prepare_edit(&base, parse_options(form, &base)?)
}

pub(crate) fn parse_update_key(form: &Form, metadata: &VaultMetadata) -> Result<PreparedChange> {
    let update = keys::find_preset_update(form.get_text("name"), &metadata.keys[..])?;
    if !form.get_all("difference").eq(update.differences.iter().map(String::as_str)) {
        return Err(Error::failed("the key changed after this dialog was opened. Open it again"));
    }
    Ok(update.into_change())
}

pub(crate) fn parse_rotate_key(form: &Form) -> Result<PreparedChange> {
    let base = parse_base(form)?;
    keys::prepare_rotate(&base, parse_secret(form, &base)?, form.get_all("clear").map(String::from).collect())
}

pub(crate) fn parse_add_host(form: &Form) -> Result<PreparedChange> {
    Ok(hosts::prepare_add(parse_host(form)?))
}

pub(crate) fn parse_edit_host(form: &Form) -> Result<PreparedChange> {
    Ok(hosts::prepare_edit(parse_base(form)?, parse_host(form)?))
}

/// Fetches the server's host key fingerprint for the operator to verify.
pub(crate) async fn probe_host_key(form: &Form, metadata: &VaultMetadata) -> Result<String> {
    if form.get_non_empty("jump").is_some() {
        return Err(Error::failed(
            "probing a server behind a jump host requires a login. Paste its fingerprint, or use `sp host add`",
        ));
    }
    Ok(sealpoint_ssh::probe_host_key(&form.parse("address")?, &metadata.settings).await?.fingerprint)
}

/// The key or host from which the form was rendered.
fn parse_base<T: DeserializeOwned>(form: &Form) -> Result<T> {
    serde_json::from_str(form.get_text("base"))
        .map_err(|_| Error::failed("the form's `base` field is invalid. Reload the page"))
}

fn parse_host(form: &Form) -> Result<SshHost> {
    let parse_fingerprints = |name| -> Result<Vec<String>> {
        get_lines(form, name)
            .map(|line| HostKeyPins::parse_fingerprint(line).map_err(Error::failed))
            .collect()
    };
    let pins =
        HostKeyPins { keys: parse_fingerprints("pins")?, authorities: parse_fingerprints("authorities")? };
    let options = HostOptions {
        alias: form.get_text("name").into(),
        address: form.parse("address")?,
        key: form.get_text("key").into(),
        jump: form.get_non_empty("jump").map(String::from),
    };
    options.into_host(pins)
}

fn parse_options(form: &Form, base: &KeyInfo) -> Result<KeyOptions> {
    let descriptor = find_scheme(form.get_text("kind"))?.descriptor();
    let options = KeyOptions {
        auth: Some(format!("{}:{}", descriptor.name, form.get_text("detail"))),
        scheme_options: descriptor
            .option_fields
            .iter()
            .map(|field| (field.name, parse_option(form, field)))
            .collect(),
        ..parse_limits(form)?
    };
    if !descriptor.uses_bindings {
        return Ok(options);
    }
    let was_public = base.bindings.iter().any(|binding| binding.public);
    Ok(KeyOptions {
        hosts: Some(get_lines(form, "hosts").map(String::from).collect()),
        env: Some(form.get_list("env")),
        ca: Some(form.get_non_empty("ca").map(String::from)),
        plain_http: Some(form.is_checked("plain-http")),
        // Bindings may differ in `public`. Each keeps its value unless the checkbox changed.
        public: Some(form.is_checked("public")).filter(|is_public| *is_public != was_public),
        ..options
    })
}

fn parse_limits(form: &Form) -> Result<KeyOptions> {
    let (per_call, read_only) = (form.parse_optional("per-call")?, Some(form.is_checked("read-only")));
    Ok(KeyOptions { per_call, read_only, ..KeyOptions::default() })
}

fn parse_option(form: &Form, field: &OptionField) -> OptionValue {
    let name = &to_control_name(field.name);
    match field.kind {
        OptionKind::Text | OptionKind::Url => OptionValue::Text(form.get_text(name).into()),
        OptionKind::List => OptionValue::List(form.get_list(name)),
        OptionKind::Flag => OptionValue::Flag(form.is_checked(name)),
    }
}

fn parse_secret(form: &Form, key: &KeyInfo) -> Result<SecretInput> {
    let descriptor = keys::get_descriptor(key)?;
    let secret = descriptor.build_secret(|field| form.get_secret(&to_control_name(field.name)));
    if !descriptor.takes_ssh_key() {
        return Ok(secret.into());
    }
    let stored_key = match secret.secrets().next() {
        Some(text) => StoredKey::import(&key.name, text.expose(), form.get_secret("key-passphrase").as_ref())
            .map_err(Error::failed)?,
        None => StoredKey::generate(&key.name),
    };
    Ok(stored_key.into())
}

fn get_lines<'a>(form: &'a Form, name: &str) -> impl Iterator<Item = &'a str> {
    form.get_text(name).lines().map(str::trim).filter(|line| !line.is_empty())
}
