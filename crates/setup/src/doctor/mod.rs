//! Diagnoses the installation. It needs no authentication, changes nothing and reports no secret values.

mod finding;
mod plaintext_keys;

use std::{
    env, fs,
    os::unix::{fs::PermissionsExt, net::UnixStream},
    path::Path,
};

use anyhow::Result;
pub use finding::{Finding, Level};
use sealpoint_client::{StateDirectory, text};
use sealpoint_policy::VaultState;
use sealpoint_types::ScreenState;
use sealpoint_vault::SealedVault;

use crate::{
    config::{Config, get_at_path},
    files::{TextFile, display_path},
    servers,
    setup::Client,
};

const QUARANTINE_FIX: &str = "sp audit verify; sp audit accept";

pub async fn run_checks(state_directory: &StateDirectory) -> Result<Vec<Finding>> {
    let mut findings = vec![check_state_directory(state_directory)];
    if state_directory.vault_path().exists() {
        match sealpoint_client::get_status(state_directory).await {
            Ok(Some(status)) => {
                findings.extend([check_gateway(status.vault), check_screen_lock(status.screen)])
            }
            Ok(None) => findings.push(Finding::warning(
                "gateway",
                "it is not running, so no key can be used",
                "sp up",
            )),
            Err(error) => findings.push(Finding::problem("gateway", error, "sp stop && sp up")),
        }
        findings.push(check_audit_log(state_directory));
        findings.push(describe_diagnostic_log(state_directory));
    }
    let clients = Client::list_installed();
    if clients.is_empty() {
        findings.push(Finding::warning("agent", "no known agent was found", "sp setup CLIENT"));
    }
    for client in clients {
        findings.push(check_agent(client)?);
    }
    findings.extend(plaintext_keys::find_plaintext_keys()?);
    findings.push(check_ssh_agent());
    Ok(findings)
}

fn check_state_directory(state_directory: &StateDirectory) -> Finding {
    let (directory, vault) =
        (display_path(state_directory.path()), display_path(&state_directory.vault_path()));
    let is_accessible_to_others =
        |path: &Path| fs::metadata(path).is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0);
    match SealedVault::read(&state_directory.vault_path()) {
        Err(sealpoint_vault::Error::NotFound(_)) => {
            Finding::problem("home", format!("{directory} has no vault"), "sp up")
        }
        Err(error @ sealpoint_vault::Error::Damaged(_)) => {
            Finding::problem("home", error, format!("mv {vault} {vault}.damaged && cp YOUR-BACKUP {vault}"))
        }
        Err(error) => Finding { level: Level::Problem, ..Finding::ok("home", error) },
        Ok(_)
            if is_accessible_to_others(state_directory.path())
                || is_accessible_to_others(&state_directory.vault_path()) =>
        {
            Finding::problem(
                "home",
                format!("{directory} is open to other users"),
                format!("chmod -R go= {directory}"),
            )
        }
        Ok(_) => Finding::ok("home", format!("{directory} is private and holds a vault")),
    }
}

fn check_gateway(vault: VaultState) -> Finding {
    match vault {
        VaultState::Unlocked { until, .. } => {
            Finding::ok("gateway", format!("running, and unlocked until {}", text::format_local_time(until)))
        }
        VaultState::Locked => Finding::warning("gateway", "running, but locked", "sp unlock"),
        VaultState::Quarantined => Finding::problem("gateway", "the vault is quarantined", QUARANTINE_FIX),
    }
}

fn check_screen_lock(state: ScreenState) -> Finding {
    if state != ScreenState::Unwatched {
        return Finding::ok("screen", text::describe_screen_state(state));
    }
    let message = "the gateway sees no screen lock here. Start it in your desktop session, or lock sooner";
    Finding::warning("screen", message, "sp config set auto-lock 1h")
}

fn check_audit_log(state_directory: &StateDirectory) -> Finding {
    match sealpoint_audit::verify_log(&state_directory.audit_path(), &[]) {
        Ok(report) => Finding::ok("log", format!("its {} records verify", report.head.records)),
        Err(error) => Finding::problem(
            "log",
            format!("{error}. Accepted damage shows until it is pruned"),
            QUARANTINE_FIX,
        ),
    }
}

fn describe_diagnostic_log(state_directory: &StateDirectory) -> Finding {
    let path = state_directory.diagnostic_log_path();
    let state = if path.exists() { "are in" } else { "will be written to" };
    Finding::ok("errors", format!("the gateway's own errors {state} {}", display_path(&path)))
}

fn check_agent(client: Client) -> Result<Finding> {
    let (title, fix, user_config) =
        (client.title(), format!("sp setup {}", client.name()), client.config_path()?);
    let mut finding = Finding::warning("agent", format!("{title} is not connected"), &fix);
    for path in client.list_existing_configs()? {
        let config = match TextFile::read(&path).and_then(|file| Config::parse(&file)) {
            Ok(config) => config.to_value(),
            Err(error) => {
                return Ok(Finding::problem(
                    "agent",
                    format!("{error:#}"),
                    format!("$EDITOR {}", display_path(&path)),
                ));
            }
        };
        for server in servers::list_servers(&config) {
            let can_be_wrapped = server.command().is_some() && !server.is_in_container();
            if can_be_wrapped && server.contains_placeholder() && server.wrapped_command_index().is_none() {
                let message = format!(
                    "{title}'s server {} holds a placeholder, but is not under `sp run`",
                    server.name()
                );
                return Ok(Finding::problem("agent", message, fix));
            }
        }
        finding = match get_at_path(&config, &client.entry_path())["command"]
            .as_str()
            .filter(|_| path == user_config)
            .map(Path::new)
        {
            None => finding,
            Some(executable) if executable.is_absolute() && !executable.is_file() => Finding::problem(
                "agent",
                format!("{title} starts {}, which does not exist", display_path(executable)),
                &fix,
            ),
            Some(_) => Finding::ok("agent", format!("{title} is connected")),
        };
    }
    Ok(finding)
}

fn check_ssh_agent() -> Finding {
    match env::var_os("SSH_AUTH_SOCK").filter(|socket| UnixStream::connect(socket).is_ok()) {
        Some(_) => Finding::warning(
            "ssh-agent",
            "one is reachable. Any program of yours can use the keys in it, whether Sealpoint is locked or not",
            "sp import ~/.ssh/config && ssh-add -D",
        ),
        None => Finding::ok("ssh-agent", "none is reachable through SSH_AUTH_SOCK"),
    }
}
