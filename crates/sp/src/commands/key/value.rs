//! Reads the secret fields that a key's scheme declares, from hidden prompts or standard input.

use anyhow::{Result, anyhow, ensure};
use sealpoint_client::keys::{self, SecretInput};
use sealpoint_credentials::{Descriptor, SecretField};
use sealpoint_crypto::Secret;
use sealpoint_vault::KeyInfo;

use super::ssh::read_private_key;
use crate::prompt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Add,
    Rotate,
}

pub(super) fn read_secret(key: &KeyInfo, generate: bool, purpose: Purpose) -> Result<SecretInput> {
    let descriptor = keys::get_descriptor(key)?;
    if descriptor.takes_ssh_key() {
        return Ok(read_private_key(&key.name, generate)?.into());
    }
    ensure!(!generate, "--generate is for SSH keys: add --auth ssh");
    let keeps_omitted = purpose == Purpose::Rotate && descriptor.rotates_fields_separately;
    let prompt_for_field = |field: &SecretField| {
        let hint = match (keeps_omitted, field.required) {
            (true, _) => "Enter keeps the stored one",
            (false, false) => "Enter for none",
            (false, true) => "hidden",
        };
        prompt::read_hidden(&format!("{} of {} ({hint})", field.label, key.name))
    };
    let values = match prompt::read_piped_secret()? {
        Some(text) if descriptor.secret_fields.len() == 1 => vec![text],
        Some(text) => parse_fields(text.expose(), descriptor)?,
        None => descriptor.secret_fields.iter().map(prompt_for_field).collect::<Result<_>>()?,
    };
    let mut values = values.into_iter();
    Ok(descriptor.build_secret(|_| values.next().filter(|value| !value.expose().is_empty())).into())
}

/// Accepts a JSON object, `name = value` lines, or bare values. Returns the values in field order.
fn parse_fields(text: &str, descriptor: &Descriptor) -> Result<Vec<Secret>> {
    let (fields, pairs) = (descriptor.secret_fields, parse_pairs(text)?);
    let mut named_values = Vec::new();
    for field in fields {
        let mut matches = pairs.iter().filter(|(name, _)| is_name_of_field(name, field));
        named_values.push(Secret::from_trimmed(matches.next().map_or("", |(_, value)| value)));
        ensure!(matches.next().is_none(), "the input contains more than one key. Give one at a time");
    }
    if text.starts_with('{') || named_values.iter().any(|value| !value.expose().is_empty()) {
        return Ok(named_values);
    }
    let is_separator = |c: char| c.is_whitespace() || Some(c) == descriptor.field_separator;
    let values: Vec<_> =
        text.split(is_separator).filter(|value| !value.is_empty()).map(Secret::new).collect();
    ensure!(
        values.len() <= fields.len(),
        "the input has {} fields; this key type has at most {}",
        values.len(),
        fields.len()
    );
    Ok(values)
}

fn parse_pairs(text: &str) -> Result<Vec<(String, String)>> {
    if text.starts_with('{') {
        let object: serde_json::Value = serde_json::from_str(text)
            .map_err(|_| anyhow!("the input starts with `{{` but is not valid JSON"))?;
        let members = object.get("Credentials").unwrap_or(&object).as_object().into_iter().flatten();
        return Ok(members
            .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into())))
            .collect());
    }
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let pairs = lines.filter_map(|line| line.split_once('=')).map(|(name, value)| {
        (name.trim_start_matches("export ").into(), value.trim().trim_matches(['"', '\'']).into())
    });
    Ok(pairs.collect())
}

/// Ignores case and punctuation.
fn is_name_of_field(name: &str, field: &SecretField) -> bool {
    let normalize = |name: &str| name.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    field.aliases.iter().chain([&field.name]).any(|known| normalize(known) == normalize(name))
}
