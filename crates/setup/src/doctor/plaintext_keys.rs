//! Finds plaintext keys that an agent could read directly.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use sealpoint_credentials::{contains_placeholder, presets};
use sealpoint_ssh::StoredKey;
use strum::IntoEnumIterator;

use super::finding::Finding;
use crate::{
    files::{self, TextFile, display_path},
    import::Source,
    setup::Client,
};

const CHECK_NAME: &str = "keys";
/// Files that `sp import` supports, relative to the home directory.
const IMPORTABLE_FILES: [&str; 8] =
    [".env", ".aws/credentials", ".aws/config", ".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv"];
/// Other tools' credential files, which are scanned for known token prefixes.
const SCANNED_FILES: [&str; 8] = [
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".config/gh/hosts.yml",
    ".config/fish/config.fish",
    ".cache/huggingface/token",
    ".claude/settings.json",
];
const MAX_LISTED_NAMES: usize = 5;

pub(super) fn find_plaintext_keys() -> Result<Vec<Finding>> {
    let home = files::get_home_directory()?;
    let mut importable_files: BTreeSet<_> = IMPORTABLE_FILES.iter().map(|name| home.join(name)).collect();
    importable_files.extend(list_directory(&env::current_dir()?).into_iter().filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(".env") || name.ends_with(".env")
    }));
    for client in Client::iter() {
        importable_files.extend(client.list_existing_configs()?);
    }
    let mut findings = Vec::new();
    for path in &importable_files {
        let source = path.is_file().then(|| Source::read(path).ok()).flatten();
        let finding = source.as_ref().and_then(|source| check_known_keys(source, path));
        findings.extend(finding.or_else(|| scan_for_tokens(path)));
        findings.extend(source.and_then(|source| check_unknown_keys(&source, path)));
    }
    findings.extend(SCANNED_FILES.iter().filter_map(|name| scan_for_tokens(&home.join(name))));
    findings.extend(list_directory(&home.join(".ssh")).iter().filter_map(|path| check_ssh_key(path)));
    findings.extend(check_environment());
    if findings.is_empty() {
        findings.push(Finding::ok(
            CHECK_NAME,
            "no known kind of key is stored in plain text in the usual locations",
        ));
    }
    Ok(findings)
}

fn check_known_keys(source: &Source, path: &Path) -> Option<Finding> {
    let (locations, file): (Vec<_>, _) = (source.known_keys().collect(), display_path(path));
    let message = format!("{file} holds {} in plain text", summarize_names(&locations)?);
    Some(Finding::problem(CHECK_NAME, message, format!("sp import {file} --replace")))
}

fn check_unknown_keys(source: &Source, path: &Path) -> Option<Finding> {
    let (labels, file): (Vec<_>, _) = (source.unknown_keys().collect(), display_path(path));
    let message = format!("{file} holds {} in plain text, for no known service", summarize_names(&labels)?);
    Some(Finding::warning(
        CHECK_NAME,
        message,
        format!("sp import {file} --replace --host {}=HOST", labels[0]),
    ))
}

fn scan_for_tokens(path: &Path) -> Option<Finding> {
    let text = read_regular_file(path)?;
    let (line_number, preset) = (1..)
        .zip(text.lines())
        .find_map(|(line_number, line)| Some((line_number, presets::scan_for_token(line)?)))?;
    let (file, name) = (display_path(path), &preset.name);
    let message = format!("line {line_number} of {file} holds a key for {name} in plain text");
    Some(Finding::problem(CHECK_NAME, message, format!("sp key add {name}; $EDITOR {file}")))
}

fn check_ssh_key(path: &Path) -> Option<Finding> {
    StoredKey::import("key", &read_regular_file(path)?, None).ok()?;
    let file = display_path(path);
    let message =
        format!("{file} is an SSH key with no passphrase. Import it; then lock the file, or move it away");
    Some(Finding::problem(CHECK_NAME, message, format!("sp import ~/.ssh/config; ssh-keygen -p -f {file}")))
}

/// Every process started from this shell inherits these variables.
fn check_environment() -> Option<Finding> {
    let variables = env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_key = |(name, value): &(String, String)| {
        !value.is_empty() && !contains_placeholder(value) && presets::detect_preset(name, value).is_some()
    };
    let names: Vec<_> = variables.filter(is_key).map(|(name, _)| name).collect();
    let message = format!("this shell exports {} to every program", summarize_names(&names)?);
    Some(Finding::problem(CHECK_NAME, message, format!("unset {}", names.join(" "))))
}

/// Joins up to `MAX_LISTED_NAMES` names. Returns `None` if `names` is empty.
fn summarize_names(names: &[impl AsRef<str>]) -> Option<String> {
    let listed: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(AsRef::as_ref).collect();
    let suffix = if names.len() > MAX_LISTED_NAMES {
        format!(" and {} more", names.len() - MAX_LISTED_NAMES)
    } else {
        String::new()
    };
    (!listed.is_empty()).then(|| listed.join(", ") + &suffix)
}

/// Reads regular files only: a secret manager may substitute a named pipe, which would block.
fn read_regular_file(path: &Path) -> Option<String> {
    Some(path.is_file().then(|| TextFile::read(path).ok())??.text)
}

fn list_directory(directory: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
