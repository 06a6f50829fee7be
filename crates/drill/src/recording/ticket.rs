//! A recording server's connection parameters, encoded as one copyable token.

use std::{fmt, str::FromStr};

use data_encoding::BASE64URL_NOPAD;
use sealpoint_crypto::Hex;
use sealpoint_types::Origin;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "sealpoint-witness-1.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub host: String,
    pub https_port: u16,
    pub ssh_port: u16,
    /// The CA certificate in PEM format.
    pub(crate) ca: String,
    /// The SSH host key fingerprint, `SHA256:...`.
    pub(crate) host_key: String,
    /// Authorizes setting the accepted keys and listing the recorded requests, which cannot be deleted.
    #[serde(rename = "pass")]
    pub(super) control_token: Hex<16>,
}

impl Ticket {
    pub(crate) fn origin(&self) -> Origin {
        Origin::new(&self.host, self.https_port, true)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64URL_NOPAD.encode(&serde_json::to_vec(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Ticket {
    type Err = &'static str;

    /// Ignores whitespace, because a terminal or an email client may wrap the ticket.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.split_whitespace().collect();
        let json =
            text.strip_prefix(PREFIX).and_then(|encoded| BASE64URL_NOPAD.decode(encoded.as_bytes()).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or("invalid or truncated ticket. Copy the complete ticket that `sp witness` printed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_ticket_parses_and_truncated_ticket_is_rejected() {
        let (host, ca, host_key) = ("recorder.example".into(), "PEM\n".into(), "SHA256:x".into());
        let ticket = Ticket { host, https_port: 1, ssh_port: 2, ca, host_key, control_token: Hex::random() };
        let text = ticket.to_string();
        assert_eq!(format!(" {}\r\n{}\n", &text[..40], &text[40..]).parse(), Ok(ticket));
        assert!(text[..text.len() - 8].parse::<Ticket>().is_err());
    }
}
