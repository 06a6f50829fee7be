//! Adding, editing, rotating and removing keys.

mod options;
mod preset_update;

pub use options::KeyOptions;
pub use preset_update::{PresetUpdate, find_preset_update, list_preset_updates};
use sealpoint_credentials::{
    Descriptor, assign_default_variable, create_key, find_scheme, presets::Preset, validate_options,
    validate_secret,
};
use sealpoint_ipc::{Error, Result};
use sealpoint_ssh::StoredKey;
use sealpoint_vault::{Change, CredentialSecret, Edit, KeyInfo, Rotation, validate_name};

use crate::{change::PreparedChange, operator::OperatorClient, text::list_key_limits};

/// The secret fields that the operator entered.
pub struct SecretInput {
    secret: CredentialSecret,
    ssh_public: Option<String>,
}

impl From<CredentialSecret> for SecretInput {
    fn from(secret: CredentialSecret) -> Self {
        Self { secret, ssh_public: None }
    }
}

impl From<StoredKey> for SecretInput {
    fn from(StoredKey { secret, public_key }: StoredKey) -> Self {
        Self { secret, ssh_public: Some(public_key) }
    }
}

/// The declaration of the fields that `key` takes.
pub fn get_descriptor(key: &KeyInfo) -> Result<&'static Descriptor> {
    Ok(find_scheme(key.auth())?.descriptor())
}

/// Builds and checks a new key's metadata, so that a view can report mistakes before it asks for the secret.
pub fn draft_key(
    name: &str,
    preset: Option<&Preset>,
    options: KeyOptions,
    other_keys: &[KeyInfo],
) -> Result<KeyInfo> {
    validate_name(name)?;
    if other_keys.iter().any(|key| key.name == name) {
        return Err(Error::failed(format!(
            "there is already a key {name:?}. Rotate or edit it, or pick another name"
        )));
    }
    let mut key = options
        .apply(preset.map_or_else(|| KeyInfo::new(name), |preset| preset.to_key_info(name, other_keys)))?;
    assign_default_variable(&mut key, other_keys);
    validate_options(&key)?;
    Ok(key)
}

/// Returns the change, and the metadata of the key that it adds.
pub fn prepare_add(draft: KeyInfo, input: SecretInput) -> Result<(PreparedChange, KeyInfo)> {
    validate_secret(get_descriptor(&draft)?, &input.secret)?;
    let key = create_key(KeyInfo { ssh_public: input.ssh_public, ..draft }, input.secret);
    let (info, message) =
        (key.info.clone(), describe_result("Added", &key.info) + describe_redaction(&key.secret));
    Ok((PreparedChange { change: Change::AddKey(key), message }, info))
}

/// Changes the fields in which `options` differ from `base`, the key as the operator saw it. Returns `None` if
/// there are none.
pub fn prepare_edit(base: &KeyInfo, options: KeyOptions) -> Result<Option<Change>> {
    let edited = options.apply(base.clone())?;
    Ok((edited != *base).then(|| Change::EditKey(Box::new(Edit { base: base.clone(), edited }))))
}

/// Applies the result of [`prepare_edit`]. Returns the stored key, including concurrent changes, and a message.
pub async fn apply_edit(
    operator: &OperatorClient,
    name: &str,
    change: Option<Change>,
) -> Result<(KeyInfo, String)> {
    let verb = match change {
        Some(change) => operator.apply_change(change).await.map(|()| "Changed")?,
        None => "Nothing changed for",
    };
    let key = operator.reload()?.vault().contents.key(name)?.info.clone();
    let message = describe_result(verb, &key);
    Ok((key, message))
}

/// Replaces the fields in `input`, and removes those in `cleared_fields`. Other fields are kept if the scheme
/// rotates fields separately.
pub fn prepare_rotate(
    base: &KeyInfo,
    input: SecretInput,
    cleared_fields: Vec<String>,
) -> Result<PreparedChange> {
    let descriptor = get_descriptor(base)?;
    let field_names: Vec<_> = descriptor.secret_fields.iter().map(|field| field.name.to_owned()).collect();
    if let Some(name) = cleared_fields.iter().find(|name| !field_names.contains(name)) {
        let fields = field_names.join(", ");
        return Err(Error::failed(format!("{} has no field {name:?}. Its fields are {fields}", base.name)));
    }
    let removed_fields = if descriptor.rotates_fields_separately {
        if input.secret.fields().next().is_none() && cleared_fields.is_empty() {
            return Err(Error::failed("no new value was given, so nothing was rotated"));
        }
        cleared_fields
    } else {
        validate_secret(descriptor, &input.secret)?;
        field_names
    };
    let message = format!("Rotated {}.{}", base.name, describe_redaction(&input.secret));
    let rotation = Rotation {
        base: base.clone(),
        new_fields: input.secret,
        removed_fields,
        ssh_public: input.ssh_public,
    };
    Ok(PreparedChange { change: Change::RotateKey(rotation), message })
}

fn describe_redaction(secret: &sealpoint_vault::CredentialSecret) -> &'static str {
    if secret.secrets().any(|value| sealpoint_redact::is_guessable(value.expose())) {
        " Its value is guessable, so it is redacted only in the form in which it is sent, such as a whole header."
    } else {
        ""
    }
}

pub fn prepare_remove(name: &str) -> PreparedChange {
    let message = format!("Removed {name}. It stays valid at its provider until you revoke it there.");
    PreparedChange { change: Change::RemoveKey(name.into()), message }
}

fn describe_result(verb: &str, key: &KeyInfo) -> String {
    let bindings: Vec<_> =
        key.bindings.iter().map(|binding| format!("{binding} as {}", binding.auth)).collect();
    let destinations = (!bindings.is_empty()).then(|| format!("it goes only to {}", bindings.join(", ")));
    let clauses: Vec<_> =
        destinations.into_iter().chain(list_key_limits(key).into_iter().map(String::from)).collect();
    let separator = if clauses.is_empty() { "" } else { ": " };
    format!("{verb} {}{separator}{}.", key.name, clauses.join("; "))
}
