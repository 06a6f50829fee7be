//! Command-line options for a key's bindings and restrictions.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use sealpoint_client::keys::KeyOptions;
use sealpoint_credentials::{Auth, DEFAULT_AUTH, describe_syntax};
use sealpoint_vault::PerCall;

use super::scheme_args::SchemeArgs;
use crate::prompt;

#[derive(clap::Args)]
pub(crate) struct KeyArgs {
    /// A host that may receive the key; may be repeated. *.example.com matches subdomains, and HOST#SCHEME sets
    /// the auth scheme for one host
    #[arg(long, value_name = "HOST[:PORT][/PATH]", num_args = 1..)]
    host: Vec<String>,
    #[arg(long, value_name = "SCHEME", value_parser = parse_auth, help = format!("One of {}. The default is {DEFAULT_AUTH}", describe_syntax()))]
    auth: Option<String>,
    /// An environment variable that `sp run` sets to the key's placeholder; may be repeated
    #[arg(long, value_name = "VAR")]
    env: Vec<String>,
    /// Trust these PEM certificates for the key's hosts instead of the system roots (`system` restores those)
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Send the key without TLS; for loopback hosts only
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    plain_http: Option<bool>,
    /// Forward requests that carry no credential without the key, instead of refusing them
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    public: Option<bool>,
    /// Require approval for each call, or for each write
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "always", value_name = "always|writes|never", value_parser = parse_per_call)]
    per_call: Option<PerCall>,
    /// Refuse writes
    #[arg(long, require_equals = true, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    read_only: Option<bool>,
    #[command(flatten)]
    scheme: SchemeArgs,
}

impl KeyArgs {
    pub(super) fn into_options(self) -> Result<KeyOptions> {
        let read_ca_option =
            |path: PathBuf| (path.as_os_str() != "system").then(|| read_ca(&path)).transpose();
        Ok(KeyOptions {
            hosts: Some(self.host).filter(|hosts| !hosts.is_empty()),
            auth: self.auth,
            // `--env ""` removes every variable.
            env: (!self.env.is_empty())
                .then(|| self.env.into_iter().filter(|name| !name.is_empty()).collect()),
            ca: self.ca.map(read_ca_option).transpose()?,
            plain_http: self.plain_http,
            public: self.public,
            per_call: self.per_call,
            read_only: self.read_only,
            scheme_options: self.scheme.0,
        })
    }
}

pub(crate) fn read_ca(path: &Path) -> Result<String> {
    sealpoint_http::normalize_ca_pem(&prompt::read_file(path)?)
        .map_err(|reason| anyhow!("{} is not a PEM certificate file: {reason}", path.display()))
}

fn parse_auth(text: &str) -> sealpoint_vault::Result<String> {
    Ok(text.parse::<Auth>()?.to_string())
}

fn parse_per_call(text: &str) -> Result<PerCall, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "always" | "all" | "true" => Ok(PerCall::Always),
        "writes" => Ok(PerCall::Writes),
        "never" | "off" | "false" => Ok(PerCall::Never),
        _ => Err("expected always, writes or never"),
    }
}
