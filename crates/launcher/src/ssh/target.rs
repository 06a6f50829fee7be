//! Matches an `ssh` destination against the vault's hosts.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::Path,
    process::{Command, Stdio},
};

use sealpoint_ssh::Address;
use sealpoint_vault::SshHost;

use super::arguments::Destination;

/// Returns the target to request from the gateway: an alias, or an address that it will refuse and log. Returns `None`
/// if the server is not in the vault. Another account on a known server never falls back to the user's own keys.
pub(super) fn find_gateway_target(
    ssh: &Path,
    args: &[OsString],
    destination: &Destination,
    hosts: &[SshHost],
) -> io::Result<Option<String>> {
    if let Some(host) = hosts.iter().find(|host| host.alias == destination.host) {
        let requested = Address::new(
            destination.user.unwrap_or(&host.user),
            &host.host,
            destination.port.unwrap_or(host.port),
        );
        return Ok(Some(if requested == Address::from_ssh_host(host) {
            host.alias.clone()
        } else {
            requested.to_string()
        }));
    }
    if hosts.is_empty() {
        return Ok(None);
    }
    let Some(resolved_address) = resolve_destination(ssh, args)? else {
        return Ok(None);
    };
    let find_servers = |name: &str, port: Option<u16>| -> Vec<&SshHost> {
        hosts.iter().filter(|host| host.host == name && port.is_none_or(|port| port == host.port)).collect()
    };
    let mut matching_hosts = find_servers(&resolved_address.host, Some(resolved_address.port));
    // Fall back to the command-line host name if the port is the default or `ssh_config` maps the name to another host.
    let name = Address::new("", destination.host, 0).host;
    if matching_hosts.is_empty()
        && (name != resolved_address.host || resolved_address.port == Address::DEFAULT_PORT)
    {
        matching_hosts = find_servers(&name, destination.port);
    }
    let Some(server) = matching_hosts.first() else { return Ok(None) };
    let mut accounts: Vec<_> =
        matching_hosts.iter().filter(|host| host.user == resolved_address.user).collect();
    if accounts.is_empty() && destination.user.is_none() {
        let default_address = resolve_destination(ssh, &["-F", "/dev/null", "localhost"])?;
        // The user name is only `ssh`'s default, so select the vault's account.
        accounts.extend(matching_hosts.iter().filter(|_| {
            default_address
                .as_ref()
                .is_some_and(|default_address| default_address.user == resolved_address.user)
        }));
    }
    Ok(Some(match accounts[..] {
        [] => Address::new(&resolved_address.user, &server.host, server.port).to_string(),
        [host] => host.alias.clone(),
        // Ambiguous: the gateway's refusal lists the matching aliases.
        [host, ..] => host.host.clone(),
    }))
}

/// Resolves the destination with `ssh -G`. Returns `None` if it succeeds without printing one, as with `-V`.
fn resolve_destination(ssh: &Path, args: &[impl AsRef<OsStr>]) -> io::Result<Option<Address>> {
    let output = Command::new(ssh).arg("-G").args(args).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    let settings = String::from_utf8_lossy(&output.stdout);
    let get_setting = |name| settings.lines().find_map(|line| line.strip_prefix(name));
    let address = || {
        Some(Address::new(
            get_setting("user ")?,
            get_setting("hostname ")?,
            get_setting("port ")?.parse().ok()?,
        ))
    };
    Ok(address())
}
