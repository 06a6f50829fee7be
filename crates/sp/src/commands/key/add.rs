//! Adds a key from command-line options or interactive prompts.

use anyhow::{Result, ensure};
use sealpoint_client::{
    OperatorClient,
    keys::{self, KeyOptions},
};
use sealpoint_credentials::{
    DEFAULT_AUTH, SCHEMES, find_scheme,
    presets::{self, Preset},
};
use sealpoint_vault::{KeyInfo, validate_name};

use super::value::{Purpose, read_secret};
use crate::{output, prompt};

/// Prompts for a new key. `host` is set when an agent requested a credential for that host.
pub(crate) async fn add_key_interactively(operator: &OperatorClient, host: Option<&str>) -> Result<()> {
    ensure!(
        prompt::has_terminal(),
        "to approve this request, add a key for that host: `sp key add NAME --host HOST`"
    );
    if let Some(host) = host {
        output::print_warning(&format!("An agent asked for this key. It will be sent to {host}."));
    }
    let suggested = host.and_then(presets::find_by_host);
    let hint = suggested.map_or("(such as github)".into(), |preset| format!("[{}]", preset.name));
    let name = prompt::read_input(&format!("A name for the key {hint}:"))?;
    let name = suggested.filter(|_| name.is_empty()).map_or(name, |preset| preset.name.clone());
    validate_name(&name)?;
    // The requested host selects the preset. A preset selected by name might not cover that host.
    let mut preset = if host.is_some() { suggested } else { presets::find_by_name(&name) };
    if let Some(candidate) = preset {
        let hosts: Vec<_> = candidate.bindings().iter().map(ToString::to_string).collect();
        let question =
            format!("Use the preset {}, which sends it only to {}?", candidate.name, hosts.join(", "));
        preset = prompt::ask_yes_no(&question, true)?.then_some(candidate);
    }
    let options = if preset.is_some() { KeyOptions::default() } else { prompt_for_options(host)? };
    output::print_line(&add_key(operator, &name, preset, options, false).await?.1);
    Ok(())
}

/// Returns `requested`, or else the preset called `name` if the key needs hosts and `options` give none.
pub(super) fn select_preset(
    name: &str,
    requested: Option<&'static Preset>,
    options: &KeyOptions,
) -> Result<Option<&'static Preset>> {
    validate_name(name)?;
    let descriptor = find_scheme(options.auth.as_deref().unwrap_or(DEFAULT_AUTH))?.descriptor();
    if requested.is_some() || options.hosts.is_some() || !descriptor.uses_bindings {
        return Ok(requested);
    }
    let preset = presets::find_by_name(name);
    ensure!(
        preset.is_some(),
        "the key requires a host: `sp key add {name} --host HOST`, or --preset with one of `sp key presets`"
    );
    Ok(preset)
}

/// Returns the new key, and the message to print.
pub(super) async fn add_key(
    operator: &OperatorClient,
    name: &str,
    preset: Option<&Preset>,
    options: KeyOptions,
    generate: bool,
) -> Result<(KeyInfo, String)> {
    let other_keys: Vec<_> = operator.vault().contents.keys.iter().map(|key| key.info.clone()).collect();
    let draft = keys::draft_key(name, preset, options, &other_keys)?;
    if let Some(warning) = preset.and_then(|preset| preset.model_warning(name)) {
        output::print_warning(&warning);
    }
    let input = read_secret(&draft, generate, Purpose::Add)?;
    let (prepared, key) = keys::prepare_add(draft, input)?;
    operator.apply_change(prepared.change).await?;
    let next_step = key.ssh_public.as_ref().map(|public_key| format!(
        " Install its public key on the server, then run `sp host add ALIAS USER@HOST --key {name}`.\n\n{public_key}"
    ));
    Ok((key, prepared.message + &next_step.unwrap_or_default()))
}

fn prompt_for_options(host: Option<&str>) -> Result<KeyOptions> {
    let host = host.map_or_else(
        || prompt::read_input("The host that it is for (such as api.github.com):"),
        |host| Ok(host.into()),
    )?;
    // A scheme with options needs `sp key add`.
    let descriptors = SCHEMES.iter().map(|scheme| scheme.descriptor());
    let syntaxes: Vec<_> = descriptors
        .filter(|descriptor| descriptor.uses_bindings && descriptor.option_fields.is_empty())
        .map(|descriptor| descriptor.syntax)
        .collect();
    let auth = prompt::read_input(&format!("Auth scheme: {} [{DEFAULT_AUTH}]:", syntaxes.join(", ")))?;
    let variable = prompt::read_input("The variable that tools read it from (such as GITHUB_TOKEN) [none]:")?;
    Ok(KeyOptions {
        hosts: Some(vec![host]),
        auth: Some(auth).filter(|auth| !auth.is_empty()),
        env: Some(variable.split_whitespace().map(String::from).collect()),
        ..KeyOptions::default()
    })
}
