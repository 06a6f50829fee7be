//! The host keys and certificate authorities that are trusted for a server.

use russh::keys::{
    HashAlg, PublicKey, PublicKeyOrCertificate, parse_public_key_base64, ssh_key::Fingerprint,
};
use sealpoint_vault::SshHost;
use wildmatch::WildMatch;

/// Every entry is a `SHA256:...` fingerprint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostKeyPins {
    pub keys: Vec<String>,
    /// Authorities whose host certificates are accepted.
    pub authorities: Vec<String>,
}

impl HostKeyPins {
    pub fn from_ssh_host(host: &SshHost) -> Self {
        Self { keys: host.host_keys.clone(), authorities: host.host_cas.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.authorities.is_empty()
    }

    /// Extracts the fingerprint from a line with a fingerprint or a public key, in OpenSSH's output format.
    pub fn parse_fingerprint(text: &str) -> Result<String, &'static str> {
        let parse_word = |word: &str| match word.split_once(':') {
            Some((hash, digest)) if hash.eq_ignore_ascii_case("SHA256") => {
                format!("SHA256:{}", digest.trim_end_matches(['=', '.']))
                    .parse::<Fingerprint>()
                    .ok()
                    .map(|f| f.to_string())
            }
            _ => parse_public_key_base64(word).ok().map(|key| compute_fingerprint(&key)),
        };
        let mut fingerprints = text.split_whitespace().filter_map(parse_word);
        match (fingerprints.next(), fingerprints.next()) {
            (Some(fingerprint), None) => Ok(fingerprint),
            (Some(_), Some(_)) => Err("the value contains multiple keys. Repeat the option for each"),
            (None, _) => {
                Err("give a public key, or its SHA256:... fingerprint as `ssh-keygen -lf KEY.pub` prints it")
            }
        }
    }

    /// `host` must not have IPv6 brackets.
    pub(crate) fn accepts(&self, host: &str, presented: &PublicKeyOrCertificate) -> bool {
        let authorities: Vec<Fingerprint> =
            self.authorities.iter().filter_map(|pin| pin.parse().ok()).collect();
        self.keys.contains(&compute_fingerprint(&presented.public_key()))
            || presented.certificate().is_some_and(|certificate| {
                // As in OpenSSH, a certificate with no principals is valid for any host.
                let principals = certificate.valid_principals();
                certificate.cert_type().is_host()
                    && certificate.validate(&authorities).is_ok()
                    && certificate.critical_options().is_empty()
                    && (principals.is_empty()
                        || principals.iter().any(|name| WildMatch::new_case_insensitive(name).matches(host)))
            })
    }
}

impl std::fmt::Display for HostKeyPins {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let authorities = self.authorities.iter().map(|pin| format!("CA {pin}"));
        f.write_str(&self.keys.iter().cloned().chain(authorities).collect::<Vec<_>>().join(", "))
    }
}

pub(crate) fn compute_fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}
