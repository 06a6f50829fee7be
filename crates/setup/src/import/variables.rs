//! Detects which assignments contain keys, and for which service.

use std::collections::HashMap;

use sealpoint_credentials::{SecretField, contains_placeholder, presets, schemes::aws_sigv4};
use sealpoint_crypto::Secret;

use super::{
    addresses::Addresses,
    assignments::{Assignment, AssignmentGroup},
    findings::{Destination, DetectedSecret, Findings},
};

pub(super) const SECRET_IN_URL_REASON: &str = "a password or key inside a URL cannot be imported";
const AWS_ID: &str = "AWS_ACCESS_KEY_ID";
const AWS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const AWS_TOKENS: [&str; 2] = ["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"];
/// Long-term and temporary key IDs. SigV4-compatible services use other prefixes.
const AWS_ID_PREFIXES: [&str; 2] = ["AKIA", "ASIA"];
const SECRET_WORDS: [&str; 4] = ["KEY", "PASS", "PAT", "CREDENTIALS"];
/// Also matched as the suffix of a word, as in `accessToken`.
const SECRET_SUFFIXES: [&str; 4] = ["APIKEY", "TOKEN", "SECRET", "PASSWORD"];
/// Shorter values are settings or dummy values, and replacing one could match unrelated text.
const MIN_KEY_LENGTH: usize = 8;

/// The effective (last) assignment of each upper-cased name.
type EffectiveAssignments<'a> = HashMap<String, &'a Assignment>;

pub(super) fn find_secrets(group: &AssignmentGroup, findings: &mut Findings) {
    let effective: EffectiveAssignments = group
        .assignments
        .iter()
        .map(|assignment| (assignment.name.to_ascii_uppercase(), assignment))
        .collect();
    let addresses = Addresses::from_assignments(effective.values().copied());
    let group_preset = group.name.as_deref().and_then(presets::find_by_name);
    for assignment in group.assignments.iter().filter(|assignment| !contains_placeholder(&assignment.value)) {
        let (name, location) =
            (assignment.name.to_ascii_uppercase(), format!("{} ({})", assignment.name, assignment.position));
        let preset = presets::detect_preset(&name, &assignment.value)
            .or(group_preset.filter(|preset| preset.matches_prefix(&assignment.value)));
        let last = effective[&name];
        if has_secret_in_url(&assignment.value) {
            findings.skip(location, SECRET_IN_URL_REASON);
        } else if preset.is_none() && !looks_like_secret(&name, &assignment.value) {
            if presets::scan_for_token(&assignment.value).is_some() || has_bearer_token(&assignment.value) {
                findings.skip(location, "a key is embedded in a longer value. Give it a variable of its own");
            }
        } else if last.value != assignment.value {
            findings
                .skip(location, format!("it is set again ({}), and the later value counts", last.position));
        } else if let Some(reason) = find_skip_reason(assignment) {
            findings.skip(location, reason);
        } else if name == AWS_ID {
            find_aws_credential(group, assignment, &effective, &addresses, findings);
        } else if name == AWS_SECRET || AWS_TOKENS.contains(&name.as_str()) {
            if !effective.contains_key(AWS_ID) {
                findings.skip(location, format!("there is no {AWS_ID} to go with it"));
            }
        } else {
            let destination = match preset {
                Some(preset) if preset.name == "aws" => {
                    findings
                        .skip(location, format!("an AWS key is read from {AWS_ID} and {AWS_SECRET} only"));
                    continue;
                }
                Some(preset) => addresses.resolve_destination(preset, &name, group),
                None => Destination::Unknown("no preset matches it".into()),
            };
            // A server-specific name such as `API_KEY` is not exported to other programs.
            let is_global = group.name.is_none() || presets::find_by_variable(&name).is_some();
            let is_exportable = assignment.is_variable && is_global && !name.contains(['.', '-']);
            findings.secrets.push(DetectedSecret {
                label: assignment.name.clone(),
                location,
                variable: is_exportable.then(|| assignment.name.clone()),
                account: None,
                secret: SecretField::TOKEN.to_secret(Secret::new(&assignment.value)),
                destination,
            });
        }
    }
}

pub(super) fn looks_like_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let has_word = |words: &[&str]| name.split(['_', '-', '.']).any(|word| words.contains(&word));
    let is_setting =
        value.len() < MIN_KEY_LENGTH || value.contains("://") || has_word(&["PUBLISHABLE", "FILE", "PATH"]);
    let has_suffix =
        name.split(['_', '-', '.']).any(|word| SECRET_SUFFIXES.iter().any(|suffix| word.ends_with(suffix)));
    presets::has_known_prefix(value) || (has_word(&SECRET_WORDS) || has_suffix) && !is_setting
}

pub(super) fn has_secret_in_url(text: &str) -> bool {
    let is_key = |name: &str, value: &str| {
        looks_like_secret(name, value) && !value.starts_with('$') && !contains_placeholder(value)
    };
    url::Url::parse(text).is_ok_and(|url| {
        url.password().is_some() || url.query_pairs().any(|(name, value)| is_key(&name, &value))
    })
}

fn has_bearer_token(text: &str) -> bool {
    text.split_once("Bearer ")
        .is_some_and(|(_, token)| token.len() >= MIN_KEY_LENGTH && !token.starts_with('$'))
}

/// Returns why the value may not be the literal key, if there is a reason.
pub(super) fn find_skip_reason(Assignment { value, is_literal, .. }: &Assignment) -> Option<&'static str> {
    let lower = value.to_ascii_lowercase();
    let has_word = |words: &[&str]| lower.split(['_', '-', ' ']).any(|word| words.contains(&word));
    let is_dummy_value = value.len() < MIN_KEY_LENGTH
        || value.starts_with('<')
        || has_word(&["your", "changeme", "placeholder", "replace"])
        || value.contains("...");
    if value.is_empty() {
        Some("it is empty")
    } else if value.starts_with('$') && !is_literal || value.contains("${") || value.contains("://") {
        Some("it refers to a value that is kept elsewhere")
    } else if is_dummy_value {
        Some("it looks like a dummy value")
    } else if value.contains(|c: char| !c.is_ascii_graphic() || "\"'".contains(c)) || value.ends_with(',') {
        Some("it has a space, a line break or a stray character in it")
    } else if value.contains(['#', '$', '\\']) && !is_literal {
        Some("programs differ on what its #, $ or \\ means: put the value in single quotes")
    } else {
        None
    }
}

fn find_aws_credential(
    group: &AssignmentGroup,
    id: &Assignment,
    effective: &EffectiveAssignments,
    addresses: &Addresses,
    findings: &mut Findings,
) {
    let profile = group.name.as_ref().filter(|_| !id.is_variable);
    let label = profile.unwrap_or(&id.name).clone();
    let location = format!("{}{label} ({})", if profile.is_some() { "profile " } else { "" }, id.position);
    let Some(secret) = effective.get(AWS_SECRET).filter(|secret| find_skip_reason(secret).is_none()) else {
        return findings.skip(location, format!("there is no usable {AWS_SECRET} to go with it"));
    };
    let token =
        AWS_TOKENS.iter().filter_map(|name| effective.get(*name)).find(|token| !token.value.is_empty());
    if token.is_some_and(|token| find_skip_reason(token).is_some()) {
        return findings.skip(location, "its session token is not usable");
    }
    let account = profile.filter(|profile| *profile != "default").cloned();
    findings.secrets.push(DetectedSecret {
        label,
        location,
        // Not set for a profile: the variable would override `AWS_PROFILE`.
        variable: profile.is_none().then(|| AWS_ID.into()),
        account,
        secret: aws_sigv4::create_secret(
            &id.value,
            Secret::new(&secret.value),
            token.map(|token| Secret::new(&token.value)),
        ),
        destination: match AWS_ID_PREFIXES.iter().any(|prefix| id.value.starts_with(prefix)) {
            true => addresses.resolve_destination(
                presets::find_by_name("aws").expect("AWS has a preset"),
                AWS_ID,
                group,
            ),
            false => Destination::Unknown("its ID is not one of AWS's own".into()),
        },
    });
}
