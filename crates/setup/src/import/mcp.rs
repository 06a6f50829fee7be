//! Finds keys in an MCP config: in a server's environment and arguments, or a remote server's headers.

use std::collections::{HashMap, HashSet};

use sealpoint_credentials::{SecretField, contains_placeholder, parse_binding};
use sealpoint_crypto::Secret;
use serde_json::Value;

use super::{
    assignments::{Assignment, AssignmentGroup, is_name, trim},
    findings::{Destination, DetectedSecret, Findings},
    variables,
};
use crate::servers::{self, Server, string_fields};

pub(super) fn find_mcp_secrets(config: &Value, findings: &mut Findings) {
    let mut server_names = Vec::new();
    for server in servers::list_servers(config) {
        let start_index = findings.secrets.len();
        variables::find_secrets(
            &AssignmentGroup { name: Some(server.name().into()), assignments: collect_assignments(&server) },
            findings,
        );
        if server.is_in_container() {
            for found in findings.secrets.split_off(start_index) {
                findings
                    .skip(&found.location, "the server runs in a container, which cannot reach the gateway");
                findings.plaintext_required.push(found);
            }
        }
        find_in_headers(&server, findings);
        server_names.resize(findings.secrets.len(), server.name());
    }
    qualify_labels(&mut findings.secrets, &server_names);
}

/// Prefixes ambiguous labels with the server name, so that `--host` cannot bind two different keys at once.
fn qualify_labels(found: &mut [DetectedSecret], server_names: &[&str]) {
    let mut first_values = HashMap::new();
    let differs = |candidate: &&DetectedSecret| {
        *first_values.entry(candidate.label.to_ascii_uppercase()).or_insert(candidate.secret.clone())
            != candidate.secret
    };
    let ambiguous: HashSet<_> =
        found.iter().filter(differs).map(|candidate| candidate.label.to_ascii_uppercase()).collect();
    for (candidate, server_name) in found.iter_mut().zip(server_names) {
        if ambiguous.contains(&candidate.label.to_ascii_uppercase()) {
            candidate.label = format!("{server_name}.{}", candidate.label);
        }
    }
}

fn collect_assignments(server: &Server) -> Vec<Assignment> {
    let variables = string_fields(&server.entry["env"]).filter(|(name, _)| is_name(name));
    let mut assignments: Vec<_> =
        variables.map(|(name, value)| build_assignment(server, name, value, true)).collect();
    let args = server.args();
    for (index, arg) in args.iter().enumerate() {
        let option = args[..index].last().and_then(|previous| previous.strip_prefix("--"));
        let positional_name = format!("argument-{}", index + 1);
        let (name, value) = match arg.trim_start_matches('-').split_once('=') {
            Some((name, value)) if is_name(name) && !trim(value).trim_matches('=').is_empty() => {
                (name, value)
            }
            _ if arg.starts_with('-') => continue,
            // The options of `sp run`, such as `--key NAME`, are not secrets.
            _ if server.wrapped_command_index().is_some_and(|command| index < command) => continue,
            _ => (option.filter(|name| is_name(name)).unwrap_or(&positional_name), arg.as_str()),
        };
        assignments.push(build_assignment(server, name, value, false));
    }
    assignments
}

fn find_in_headers(server: &Server, findings: &mut Findings) {
    let Some(url) = ["url", "httpUrl", "serverUrl"].iter().find_map(|name| server.entry[name].as_str())
    else {
        return;
    };
    if variables::has_secret_in_url(url) {
        findings.skip(format!("its URL (server {})", server.name()), variables::SECRET_IN_URL_REASON);
    }
    let headers = ["headers", "http_headers"].iter().flat_map(|name| string_fields(&server.entry[name]));
    for (name, value) in headers.filter(|(_, value)| !contains_placeholder(value)) {
        let (prefix, token) = trim(value).split_once(' ').unwrap_or(("", value));
        let (token, location) =
            (build_assignment(server, name, token, false), format!("{name} (server {})", server.name()));
        let is_authorization = name.eq_ignore_ascii_case("authorization");
        if !is_authorization && !variables::looks_like_secret(name, &token.value) {
            continue;
        }
        let skip_reason = variables::find_skip_reason(&token).or_else(|| {
            let is_scheme = prefix.is_empty()
                || ["bearer", "token"].iter().any(|known| prefix.eq_ignore_ascii_case(known));
            (!is_scheme).then_some("its scheme is neither Bearer nor Token")
        });
        if let Some(reason) = skip_reason {
            findings.skip(location, reason);
            continue;
        }
        let is_bearer = is_authorization && prefix.eq_ignore_ascii_case("bearer");
        let scheme = if is_bearer { "bearer".to_owned() } else { format!("header:{name}:{prefix}") };
        let address = url.split(['?', '#']).next().unwrap_or(url);
        let binding = parse_binding(address, &scheme, false);
        findings.secrets.push(DetectedSecret {
            label: server.name().into(),
            location,
            variable: None,
            account: None,
            secret: SecretField::TOKEN.to_secret(Secret::new(token.value)),
            destination: binding.map_or_else(
                |_| Destination::Unknown("its URL is not a plain https:// one".into()),
                Destination::Explicit,
            ),
        });
    }
}

fn build_assignment(server: &Server, name: &str, value: &str, is_variable: bool) -> Assignment {
    let (value, position) = (trim(value), format!("server {}", server.name()));
    // Gemini CLI expands a leading `$NAME`.
    Assignment {
        name: name.into(),
        value: value.into(),
        position,
        is_literal: !value.starts_with('$'),
        is_variable,
    }
}
