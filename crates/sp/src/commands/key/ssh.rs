//! Reading or generating an SSH private key.

use std::path::PathBuf;

use anyhow::{Result, bail};
use sealpoint_crypto::Secret;
use sealpoint_ssh::{KeyError, StoredKey};

use crate::{output, prompt};

const MAX_ATTEMPTS: usize = 3;

pub(super) fn read_private_key(name: &str, generate: bool) -> Result<StoredKey> {
    if generate { Ok(StoredKey::generate(name)) } else { import_private_key(name) }
}

fn import_private_key(name: &str) -> Result<StoredKey> {
    let text = match prompt::read_piped_secret()? {
        Some(text) if text.expose().is_empty() => {
            bail!("no key was given. Pipe a private key in, as with `< ~/.ssh/id_ed25519`, or add --generate")
        }
        Some(text) => text,
        None => prompt::read_secret_file(&prompt_for_path()?)?,
    };
    let try_import = |passphrase: Option<Secret>| StoredKey::import(name, text.expose(), passphrase.as_ref());
    let mut result = try_import(parse_trailing_passphrase(text.expose()));
    for attempt in 0..if prompt::has_terminal() { MAX_ATTEMPTS } else { 0 } {
        match &result {
            Err(KeyError::WrongPassphrase) if attempt > 0 => {
                output::print_warning("That is not the key's passphrase.")
            }
            Err(KeyError::NeedsPassphrase | KeyError::WrongPassphrase) => {}
            _ => break,
        }
        result = try_import(Some(prompt::read_hidden("The key's own passphrase")?));
    }
    match result {
        Err(error @ KeyError::NeedsPassphrase) => bail!(
            "{error}. Run this at a terminal, or pipe the passphrase in on a line after the key: \
             `cat KEY PASSPHRASE-FILE | sp key add ...`"
        ),
        result => Ok(result?),
    }
}

fn prompt_for_path() -> Result<PathBuf> {
    let input = prompt::read_input("The private key's file (such as ~/.ssh/id_ed25519):")?;
    if input.is_empty() || input.starts_with("-----") {
        bail!("give the path of the key's file, pipe the key in, or add --generate");
    }
    let path = input.trim_matches(['\'', '"']);
    Ok(path
        .strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or(path.into(), |(path, home_directory)| home_directory.join(path)))
}

/// Returns the first non-empty line after the key, which is how scripts supply a passphrase.
fn parse_trailing_passphrase(text: &str) -> Option<Secret> {
    let (_, rest) = text.rsplit_once("PRIVATE KEY-----").or_else(|| text.rsplit_once("Private-MAC:"))?;
    rest.split(['\r', '\n']).skip(1).map(Secret::from_trimmed).find(|line| !line.expose().is_empty())
}
