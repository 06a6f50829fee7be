//! Decides whether a configuration file holds a secret, or only settings and placeholders.

use std::{fs, path::Path};

const MAX_FILE_SIZE: u64 = 1 << 20;
const SECRET_WORDS: [&str; 8] = ["token", "secret", "passw", "auth", "key", "credential", "bearer", "pwd"];
/// Settings whose names have one of those words, and whose values are not secret.
const HARMLESS_NAMES: [&str; 7] = [
    "always-auth",
    "auth-type",
    "auths",
    "credential_process",
    "credential_source",
    "certificate-authority",
    "certificate-authority-data",
];

/// `None` for anything but a regular file of at most `MAX_FILE_SIZE` bytes, so that a FIFO cannot block.
pub(super) fn read_small_file(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_SIZE)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

pub(super) fn is_dotenv_name(name: &str) -> bool {
    let is_template =
        [".example", ".sample", ".template", ".dist"].iter().any(|suffix| name.ends_with(suffix));
    (name == ".env" || name.starts_with(".env.")) && !is_template
}

/// A `.env` file has no fixed names, so any value other than a placeholder may be a secret.
pub(super) fn has_only_placeholders(text: &str, markers: &[String]) -> bool {
    let is_prose = |line: &str| line.is_empty() || line.starts_with('#') && !line.contains('=');
    text.lines().map(str::trim).all(|line| is_prose(line) || has_placeholder(line, markers))
}

/// Reads INI, YAML, TOML, JSON and netrc alike, as a sequence of names that are followed by values.
pub(super) fn has_secret(text: &str, markers: &[String]) -> bool {
    let is_separator = |character: char| character.is_whitespace() || "=:,\"'{}[]".contains(character);
    let is_secret_name = |word: &str| {
        let name = word.to_ascii_lowercase();
        SECRET_WORDS.iter().any(|secret| name.contains(secret)) && !HARMLESS_NAMES.contains(&name.as_str())
    };

    let has_url_credential = |word: &str| {
        let user_info = word.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        user_info.is_some_and(|(user_info, _)| !has_placeholder(user_info, markers))
    };
    let has_secret_value = |line: &str| {
        let mut words = line.split(is_separator).filter(|word| !word.is_empty());
        while words.any(is_secret_name) {
            // A missing value may be on the next line. `$` begins a reference to a variable.
            match words.next() {
                Some("$") => drop(words.next()),
                Some(value) if has_placeholder(value, markers) => {}
                _ => return true,
            }
        }
        false
    };
    let is_prose = |line: &&str| line.trim_start().starts_with(['#', ';']) && !line.contains(['=', ':']);
    text.split_whitespace().any(has_url_credential)
        || text.lines().filter(|line| !is_prose(line)).any(has_secret_value)
}

fn has_placeholder(text: &str, markers: &[String]) -> bool {
    markers.iter().any(|marker| text.contains(marker))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_a_secret_unless_every_credential_is_a_placeholder() {
        for (text, expected) in [
            ("registry=https://registry.test/\nalways-auth=true", false),
            ("//registry.test/:_authToken=npm_SEALPOINTABC", false),
            ("//registry.test/:_authToken=${NPM_TOKEN}", false),
            ("//registry.test/:_authToken=npm_real", true),
            ("[default]\naws_access_key_id = AKIASEALPOINT1\naws_secret_access_key = AKIASEALPOINT1", false),
            ("[default]\naws_access_key_id = AKIASEALPOINT1\n# aws_secret_access_key = real", true),
            ("machine a password SEALPOINT1 machine b password real", true),
            ("machine a\npassword\nreal", true),
            ("https://user:real@git.test", true),
            ("https://user:SEALPOINT1@git.test", false),
            (r#"{"auths":{"registry.test":{"auth":"cmVhbA=="}}}"#, true),
        ] {
            assert_eq!(has_secret(text, &["SEALPOINT".into()]), expected, "{text}");
        }
    }
}
