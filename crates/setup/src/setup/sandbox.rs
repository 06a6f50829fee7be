//! Configures an agent's built-in sandbox so that its commands can reach the proxy of `sp run`.

use std::collections::BTreeSet;

use anyhow::Result;
use sealpoint_vault::KeyInfo;
use serde_json::json;

use super::{
    clients::Client,
    edits::{UndoAction, to_owned_path},
    installer::{ConfirmPrompt, Setup},
};
use crate::{
    config::{get_at_path, to_strings},
    files::resolve_directory,
};

impl Setup {
    /// Requires confirmation, because it loosens the sandbox.
    pub fn offer_sandbox(&mut self, keys: Option<&[KeyInfo]>, confirm: ConfirmPrompt) -> Result<()> {
        match self.client {
            Client::ClaudeCode => self.allow_hosts(keys.unwrap_or_default(), confirm),
            Client::Codex => self.disable_daemon().and_then(|()| self.allow_network(confirm)),
            _ => Ok(()),
        }
    }

    /// Claude Code's sandbox has its own proxy, which forwards allowed hosts to the gateway.
    fn allow_hosts(&mut self, keys: &[KeyInfo], confirm: ConfirmPrompt) -> Result<()> {
        const ALLOWED_DOMAINS_PATH: [&str; 3] = ["sandbox", "network", "allowedDomains"];
        let file = resolve_directory("CLAUDE_CONFIG_DIR", ".claude")?.join("settings.json");
        let mut is_enabled = false;
        for settings in [&file, &".claude/settings.json".into(), &".claude/settings.local.json".into()] {
            is_enabled |= self.edits.read_value(settings)?["sandbox"]["enabled"] == true;
        }
        let allowed = to_strings(get_at_path(&self.edits.read_value(&file)?, &ALLOWED_DOMAINS_PATH));
        let hosts = keys.iter().flat_map(|key| &key.bindings).map(|binding| binding.origin.host.clone());
        let hosts = Vec::from_iter(hosts.filter(|host| !allowed.contains(host)).collect::<BTreeSet<_>>());
        if !is_enabled || hosts.is_empty() {
            return Ok(());
        }
        if !confirm(&format!("Let commands in Claude Code's sandbox reach {}?", hosts.join(", ")))? {
            self.report
                .notes
                .push("Claude Code's sandbox will ask you about each of your keys' hosts.".into());
            return Ok(());
        }
        self.edits.edit_config(&file, |config, current| {
            match get_at_path(current, &ALLOWED_DOMAINS_PATH).is_null() {
                true => config.set(&ALLOWED_DOMAINS_PATH, &json!(hosts)),
                false => config.splice(&ALLOWED_DOMAINS_PATH, allowed.len()..allowed.len(), &hosts),
            }
        })?;
        self.report_change(&file, format!("the sandbox allows {}", hosts.join(", ")));
        for item in hosts {
            self.edits.record_undo(
                &file,
                UndoAction::RemoveItem { path: to_owned_path(&ALLOWED_DOMAINS_PATH), item },
            );
        }
        Ok(())
    }

    /// Without namespaces, Codex's sessions would share one daemon, and so the first session's approval.
    fn disable_daemon(&mut self) -> Result<()> {
        const AUTO_START_PATH: [&str; 2] = ["features", "daemon_auto_start"];
        let file = self.client.config_path()?;
        let before = get_at_path(&self.edits.read_value(&file)?, &AUTO_START_PATH).clone();
        if self.edits.edit_config(&file, |config, _| config.set(&AUTO_START_PATH, &json!(false)))? {
            self.edits
                .record_undo(&file, UndoAction::Restore { path: to_owned_path(&AUTO_START_PATH), before });
            self.report_change(&file, "sessions do not start a shared daemon");
        }
        Ok(())
    }

    /// Codex's sandbox blocks all network access, including loopback.
    fn allow_network(&mut self, confirm: ConfirmPrompt) -> Result<()> {
        const NETWORK_ACCESS_PATH: [&str; 2] = ["sandbox_workspace_write", "network_access"];
        let file = self.client.config_path()?;
        let config = self.edits.read_value(&file)?;
        let before = get_at_path(&config, &NETWORK_ACCESS_PATH).clone();
        if before == true || config["sandbox_mode"] == "danger-full-access" {
            return Ok(());
        }
        if confirm(
            "Codex's sandbox keeps curl and git from the gateway. Let its commands use the whole network?",
        )? {
            self.edits.edit_config(&file, |config, _| config.set(&NETWORK_ACCESS_PATH, &json!(true)))?;
            self.edits.record_undo(
                &file,
                UndoAction::Restore { path: to_owned_path(&NETWORK_ACCESS_PATH), before },
            );
            self.report_change(&file, "commands in the workspace-write sandbox may use the whole network");
        } else {
            let note =
                "Commands in Codex's sandbox have no network, so only the MCP tools can use your keys.";
            self.report.notes.push(note.into());
        }
        Ok(())
    }
}
