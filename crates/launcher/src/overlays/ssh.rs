//! Makes SSH clients that run without the wrapper know the vault's aliases and trust the session's host key.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use sealpoint_crypto::Hex;
use sealpoint_policy::RoutingTable;
use sealpoint_ssh::{Address, get_session_host_key};
use sealpoint_vault::SshHost;
use tokio::sync::watch;

use super::files::Overlays;

const SYSTEM_CONFIG_PATH: &str = "/etc/ssh/ssh_config";
const SYSTEM_KNOWN_HOSTS_PATH: &str = "/etc/ssh/ssh_known_hosts";

/// Also spawns a task that follows changes to the vault's hosts.
pub(super) fn add_client_files(
    overlays: &mut Overlays,
    session_directory: &Path,
    mut routing_table: watch::Receiver<Arc<RoutingTable>>,
    host_key_seed: Hex<32>,
) -> io::Result<()> {
    let mut add_empty_file = |name| {
        let path = std::path::absolute(session_directory.join(name))?;
        File::create_new(&path)?;
        overlays.add_file(&path, &[]).map(|file| (path, file))
    };
    let (aliases_path, aliases_file) = add_empty_file("ssh-aliases")?;
    let (known_hosts_path, known_hosts_file) = add_empty_file("ssh-known-hosts")?;
    let include = format!("Include \"{}\"\n", aliases_path.display());
    let trust =
        format!("GlobalKnownHostsFile \"{}\" {SYSTEM_KNOWN_HOSTS_PATH}\n", known_hosts_path.display());
    let mut add_around = |path: &Path, prefix: &str, suffix: &str| match fs::read(path) {
        Ok(original) => {
            overlays.add_file(path, &[prefix.as_bytes(), &original, suffix.as_bytes()].concat()).map(drop)
        }
        Err(_) => Ok(()),
    };
    add_around(SYSTEM_CONFIG_PATH.as_ref(), &include, &format!("\nHost *\n{trust}"))?;
    let hosts = routing_table.borrow_and_update().hosts.clone();
    if let Some(home) = env::home_dir().filter(|_| !hosts.is_empty()) {
        add_around(&home.join(".ssh/config"), &include, "")?;
        // SSH libraries read only this file.
        add_around(&home.join(".ssh/known_hosts"), &format_known_hosts(&hosts, host_key_seed), "")?;
    }
    let update_files = move |hosts: &[SshHost]| {
        overwrite_file(&known_hosts_file, &format_known_hosts(hosts, host_key_seed))?;
        overwrite_file(
            &aliases_file,
            &hosts.iter().map(|host| format_alias(host, &trust)).collect::<String>(),
        )
    };
    update_files(&hosts)?;
    tokio::spawn(async move {
        while routing_table.changed().await.is_ok() {
            let _ = update_files(&routing_table.borrow_and_update().hosts);
        }
    });
    Ok(())
}

/// The alias stays the host name, so that its synthetic address identifies it. The gateway makes any jump itself.
fn format_alias(SshHost { alias, user, .. }: &SshHost, trust: &str) -> String {
    format!(
        "Host {alias}\nHostName {alias}\nPort {}\nUser \"{user}\"\nProxyCommand none\nControlPath none\n\
         CanonicalizeHostname no\nHostKeyAlias {alias}\nHostKeyAlgorithms ssh-ed25519\n{trust}",
        Address::DEFAULT_PORT
    )
}

fn format_known_hosts(hosts: &[SshHost], host_key_seed: Hex<32>) -> String {
    let host_key = std::cell::LazyCell::new(|| get_session_host_key(host_key_seed));
    let format_line = |host: &SshHost| {
        let (alias, name, port) = (&host.alias, host.host.trim_matches(['[', ']']), host.port);
        let address = if port == Address::DEFAULT_PORT { name.into() } else { format!("[{name}]:{port}") };
        format!("{alias},[{alias}]:{port},{address} {}\n", *host_key)
    };
    hosts.iter().map(format_line).collect()
}

fn overwrite_file(file: &File, text: &str) -> io::Result<()> {
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)
}
