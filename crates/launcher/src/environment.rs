//! Environment variables that route a command's tools through the proxy, with placeholders instead of keys.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sealpoint_credentials::find_scheme;
use sealpoint_policy::{KeyScope, RoutingTable};
use sealpoint_vault::KeyInfo;

use crate::{
    listener::Launcher,
    overlays::{CA_BUNDLE_NAME, SYSTEM_BUNDLES},
};

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const BYPASS_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
/// CA bundle variables; each tool reads a different one.
const CA_BUNDLE_VARIABLES: [&str; 15] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "CODEX_CA_CERTIFICATE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "NIX_SSL_CERT_FILE",
    "BUNDLE_SSL_CA_CERT",
];

pub fn configure_command(
    command: &mut Command,
    launcher: &Launcher,
    routing_table: &RoutingTable,
    scope: &KeyScope,
    session_directory: &Path,
) -> Result<()> {
    let proxy_url = format!("http://127.0.0.1:{}", launcher.port);
    command.envs(PROXY_VARIABLES.map(|name| (name, &proxy_url))).env("NODE_USE_ENV_PROXY", "1");
    let no_proxy = filter_no_proxy(routing_table);
    command.envs(BYPASS_VARIABLES.map(|name| (name, &no_proxy)));

    let bundle = session_directory.join(CA_BUNDLE_NAME);
    fs::write(&bundle, build_ca_bundle(&launcher.certificate))
        .context("cannot write the session's CA bundle")?;
    command.envs(CA_BUNDLE_VARIABLES.map(|name| (name, &bundle)));
    crate::go_debug::enable_certificate_override(command);

    routing_table.keys.iter().for_each(|key| set_placeholder(command, key, scope, routing_table));
    let keys = routing_table.keys.iter().filter(|key| scope.contains(&key.name)).map(|key| &**key);
    crate::npm::configure_npm(command, keys, session_directory)
        .context("cannot write the session's npmrc")?;
    for key in routing_table.keys.iter().filter(|key| scope.contains(&key.name) && !key.bindings.is_empty()) {
        let name = key.name.to_ascii_uppercase().replace(['-', '.'], "_");
        command.env(
            format!("SP_URL_{name}"),
            format!("{proxy_url}{}", sealpoint_http::proxy::base_url_path(&key.name)),
        );
    }

    Ok(())
}

/// For a session whose connections are captured. The launcher applies the user's proxy itself.
pub fn remove_proxy_variables(command: &mut Command) {
    let others = ["ALL_PROXY", "all_proxy", "NODE_USE_ENV_PROXY"];
    for name in PROXY_VARIABLES.iter().chain(&BYPASS_VARIABLES).chain(&others) {
        command.env_remove(name);
    }
}

/// Whether the user has an `HTTPS_PROXY` that the gateway will not use for calls with a key.
pub fn has_ignored_proxy(routing_table: &RoutingTable) -> bool {
    let has_user_proxy = PROXY_VARIABLES[..2]
        .iter()
        .filter_map(|name| env::var(name).ok())
        .any(|url| !url.is_empty() && !url.contains("127.0.0.1"));
    has_user_proxy && routing_table.settings.upstream_proxy.is_none()
}

fn set_placeholder(command: &mut Command, key: &KeyInfo, scope: &KeyScope, routing_table: &RoutingTable) {
    let group = find_scheme(key.auth()).ok().and_then(|scheme| scheme.variable_group());
    let group = group.filter(|group| key.env.iter().any(|name| name.starts_with(group.prefix)));
    // The group's variables override a profile, which would select the wrong account.
    let set_by_default =
        group.is_none_or(|group| scope.contains(&key.name) && env::var_os(group.profile_variable).is_none());
    let should_set = |name: &&String| match env::var_os(name) {
        // An inherited placeholder selects one of several accounts. Any other value may be a secret, so overwrite it.
        Some(inherited) => !routing_table.keys.iter().any(|candidate| inherited == *candidate.placeholder),
        None => set_by_default,
    };
    for name in key.env.iter().filter(should_set) {
        command.env(name, &key.placeholder);
        if let Some(group) = group {
            command.envs(group.placeholder_variables.iter().map(|name| (name, &key.placeholder)));
            for name in group.removed_variables {
                command.env_remove(name);
            }
        }
    }
}

/// Returns the user's `NO_PROXY` without entries that could match a bound host. The launcher still applies those.
fn filter_no_proxy(routing_table: &RoutingTable) -> String {
    let user_configured = BYPASS_VARIABLES.iter().find_map(|name| env::var(name).ok()).unwrap_or_default();
    let may_match_binding = |entry: &str| {
        let name =
            entry.rsplit_once(':').filter(|(name, _)| !name.ends_with(':')).map_or(entry, |(name, _)| name);
        let name = name.trim_start_matches(['*', '.']).trim_matches(['[', ']']).to_ascii_lowercase();
        routing_table.keys.iter().flat_map(|key| &key.bindings).any(|binding| {
            let host = binding.origin.bare_host();
            host.ends_with(&name)
                || host.strip_prefix('*').is_some_and(|suffix| format!(".{name}").ends_with(suffix))
                || entry.contains('/') && host.parse::<std::net::IpAddr>().is_ok()
        })
    };
    user_configured
        .split([',', ' '])
        .filter(|entry| !entry.is_empty() && !may_match_binding(entry))
        .collect::<Vec<_>>()
        .join(",")
}

/// Concatenates the session CA, the system roots and the user's configured bundles.
fn build_ca_bundle(session_ca: &str) -> Vec<u8> {
    let system = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|path| path.is_file());
    let user_configured =
        CA_BUNDLE_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from).filter(|path| path.is_file());
    let mut paths: Vec<_> = system.into_iter().chain(user_configured).collect();
    paths.sort();
    paths.dedup();
    let bundles = paths.iter().filter_map(|path| fs::read(path).ok());
    std::iter::once(session_ca.as_bytes().to_vec()).chain(bundles).collect::<Vec<_>>().join(&b'\n')
}
