//! Looks up a host's keys in `known_hosts`. russh's lookup supports no markers, wildcards or negations.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ring::hmac;
use russh::keys::{
    parse_public_key_base64,
    ssh_key::known_hosts::{HostPatterns, Marker},
};
use wildmatch::WildMatch;

use crate::{
    address::Address,
    pins::{HostKeyPins, compute_fingerprint},
};

const MAX_FILE_BYTES: u64 = 64 << 20;

impl HostKeyPins {
    /// Looks up `address` in the user's and the system's `known_hosts`. Unreadable files are skipped.
    pub fn from_known_hosts(address: &Address) -> Self {
        let ssh_directory = std::env::home_dir().unwrap_or_default().join(".ssh");
        let system_file = PathBuf::from("/etc/ssh/ssh_known_hosts");
        let files = [ssh_directory.join("known_hosts"), ssh_directory.join("known_hosts2"), system_file];
        Self::from_known_hosts_text(
            &files.iter().filter_map(|path| read_file(path)).collect::<Vec<_>>().join("\n"),
            address,
        )
    }

    /// Looks up `address` in `text`. As in OpenSSH, malformed lines are skipped.
    pub fn from_known_hosts_text(text: &str, address: &Address) -> Self {
        let host = address.host.trim_matches(['[', ']']);
        let name = match address.port {
            Address::DEFAULT_PORT => host.into(),
            port => format!("[{host}]:{port}"),
        };
        let (mut pins, mut revoked) = (Self::default(), Vec::new());
        for (marker, patterns, key) in text.split(['\r', '\n']).filter_map(parse_line) {
            // Another port may be another server, so only CA and revocation entries apply to every port.
            let matches_any_port = || matches_host(&patterns, &name) || matches_host(&patterns, host);
            let list = match marker {
                None if matches_host(&patterns, &name) => &mut pins.keys,
                Some(Marker::CertAuthority) if matches_any_port() => &mut pins.authorities,
                Some(Marker::Revoked) if matches_any_port() => &mut revoked,
                None | Some(Marker::CertAuthority | Marker::Revoked) => continue,
            };
            let pin = parse_public_key_base64(key).ok().map(|key| compute_fingerprint(&key));
            list.extend(pin.filter(|pin| !list.contains(pin)));
        }
        pins.keys.retain(|pin| !revoked.contains(pin));
        pins.authorities.retain(|pin| !revoked.contains(pin));
        pins
    }
}

fn read_file(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// Returns the marker, the host patterns and the base64 key. `ssh_key`'s `Entry` parser rejects an uppercase
/// marker and a mislabelled key type, which would discard such a `@revoked` line.
fn parse_line(line: &str) -> Option<(Option<Marker>, HostPatterns, &str)> {
    if line.trim_start().starts_with('#') {
        return None;
    }
    let mut fields = line.split_whitespace().peekable();
    let marker = match fields.next_if(|field| field.starts_with('@')) {
        Some(marker) => Some(marker.to_ascii_lowercase().parse().ok()?),
        None => None,
    };
    Some((marker, fields.next()?.parse().ok()?, fields.nth(1)?))
}

fn matches_host(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let matches_name = |pattern: &str| WildMatch::new_case_insensitive(pattern).matches(name);
            patterns.iter().any(|pattern| matches_name(pattern))
                && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(matches_name)
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{key::StoredKey, pins::HostKeyPins};

    #[test]
    fn entry_applies_only_to_matching_hosts() {
        let key = StoredKey::generate("k").public_key;
        let pin = HostKeyPins::parse_fingerprint(&key).expect("a public key");
        for (lines, address, keys, authorities) in [
            ("a.test,10.0.0.5 KEY", "u@10.0.0.5", 1, 0),
            ("  A.Test\tKEY\r\na.test KEY", "u@a.test", 1, 0),
            ("::1 KEY", "u@[::1]", 1, 0),
            ("[a.test]:2222 KEY", "u@a.test:2222", 1, 0),
            ("[a.test]:2222 KEY", "u@a.test", 0, 0),
            ("a.test KEY", "u@a.test:2222", 0, 0),
            ("a.test KEY", "u@aa.test", 0, 0),
            ("#b.test,a.test KEY", "u@a.test", 0, 0),
            ("*.test,!a.test KEY", "u@a.test", 0, 0),
            ("*.test,!a.test KEY", "u@b.test", 1, 0),
            ("@cert-authority *.test KEY", "u@a.test:2222", 0, 1),
            ("a.test KEY\n@cert-authority * KEY\n@revoked * KEY", "u@a.test", 0, 0),
            ("a.test KEY\n@REVOKED * KEY", "u@a.test", 0, 0),
            ("|1|AAECAwQFBgcICQoLDA0ODxAREhM=|iRjf30Wd7oFnIJt5yEmn2MEGdv8= KEY", "u@a.test", 1, 0),
            ("|1|AAECAwQFBgcICQoLDA0ODxAREhM=|iRjf30Wd7oFnIJt5yEmn2MEGdv8= KEY", "u@b.test", 0, 0),
            ("@unknown a.test KEY\na.test ssh-ed25519 AAAA\na.test", "u@a.test", 0, 0),
        ] {
            let actual = HostKeyPins::from_known_hosts_text(
                &lines.replace("KEY", &key),
                &address.parse().expect("an address"),
            );
            let expected =
                HostKeyPins { keys: vec![pin.clone(); keys], authorities: vec![pin.clone(); authorities] };
            assert_eq!(actual, expected, "{lines} for {address}");
        }
    }
}
