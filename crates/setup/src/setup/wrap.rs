//! Wraps local MCP servers in `sp run`, so that their placeholders work.

use std::path::Path;

use anyhow::Result;
use sealpoint_vault::KeyInfo;
use serde_json::json;

use super::{
    edits::{UndoAction, to_owned_path},
    installer::Setup,
};
use crate::{
    config::{Config, to_strings},
    files::display_path,
    import::Source,
    servers::{self, Server, string_fields},
};

impl Setup {
    /// Wraps each local server that uses a vault key. `keys` is `None` if the key list is unavailable.
    pub fn wrap_servers(&mut self, keys: Option<&[KeyInfo]>) -> Result<()> {
        for file in self.client.list_existing_configs()? {
            let config = self.edits.read_value(&file)?;
            for server in servers::list_servers(&config).iter().filter(|server| server.command().is_some()) {
                self.wrap_server(&file, server, keys)?;
            }
            if Source::read(&file)?.known_keys().next().is_some() {
                let file = display_path(&file);
                let note = format!(
                    "{file} holds keys in plain text. Run `sp import {file} --replace`, then this again."
                );
                self.report.notes.push(note);
            }
        }
        Ok(())
    }

    fn wrap_server(&mut self, file: &Path, server: &Server, keys: Option<&[KeyInfo]>) -> Result<()> {
        let (name, undo) = (server.name(), UndoAction::Unwrap { path: to_owned_path(&server.path) });
        let used_keys = find_used_keys(server, keys.unwrap_or_default());
        let is_wrapped_by_user =
            server.wrapped_command_index().is_some() && !self.edits.has_undo(file, &undo);
        if is_wrapped_by_user || used_keys.is_empty() && !server.contains_placeholder() {
            return Ok(());
        }
        if server.is_in_container() {
            self.report
                .notes
                .push(format!("The server {name} runs in a container, which cannot reach the gateway."));
            return Ok(());
        }
        let home_field = [&server.path[..], &["env", "SP_HOME"]].concat();
        let missing_home =
            self.custom_state_directory.as_ref().filter(|_| server.entry["env"]["SP_HOME"].is_null());
        let is_changed = self.edits.edit_config(file, |config, _| {
            config.set(&server.field_path("command"), &json!(self.executable))?;
            missing_home.iter().try_for_each(|home| config.set(&home_field, &json!(home)))?;
            prepend_run_args(config, server, &used_keys)
        })?;
        self.edits.record_undo(file, undo);
        if missing_home.is_some() {
            self.edits.record_undo(file, UndoAction::remove(&home_field));
        }
        if is_changed {
            let scope = match &used_keys[..] {
                [] => "and may ask for any key. Run this again after `sp up` to narrow that".into(),
                used_keys => format!("with {} only", used_keys.join(", ")),
            };
            self.report_change(file, format!("the server {name} starts under `sp run`, {scope}"));
        }
        Ok(())
    }
}

fn prepend_run_args(config: &mut Config, server: &Server, used_keys: &[&str]) -> Result<()> {
    let (args, field) = (server.args(), server.field_path("args"));
    let command =
        server.wrapped_command_index().map_or(server.command().unwrap_or_default(), |start| &args[start]);
    let scope = used_keys.iter().flat_map(|key| ["--key", key]);
    let existing_options = server.wrapped_command_index().map_or(&[][..], |start| &args[1..start - 1]);
    let options = scope.chain(remove_key_options(existing_options));
    let prefix_args: Vec<_> =
        ["run"].into_iter().chain(options).chain(["--", command]).map(String::from).collect();
    match server.wrapped_command_index() {
        // Without key names, the existing narrower scope is kept.
        Some(_) if used_keys.is_empty() => Ok(()),
        Some(start) => config.splice(&field, 0..start + 1, &prefix_args),
        None if server.entry["args"].is_null() => config.set(&field, &json!(prefix_args)),
        None => config.splice(&field, 0..0, &prefix_args),
    }
}

/// Returns the options of `sp run` that the user added, such as `--allow-write PATH`.
fn remove_key_options(options: &[String]) -> impl Iterator<Item = &str> {
    let is_key_option = |index: usize| {
        options[index] == "--key"
            || options[index].starts_with("--key=")
            || index > 0 && options[index - 1] == "--key"
    };
    (0..options.len()).filter(move |index| !is_key_option(*index)).map(|index| options[index].as_str())
}

/// Returns the keys whose placeholder is in the server's entry or whose variable it inherits.
fn find_used_keys<'a>(server: &Server, keys: &'a [KeyInfo]) -> Vec<&'a str> {
    let text = server.entry.to_string();
    let mut inherited = to_strings(&server.entry["env_vars"]);
    let references = string_fields(&server.entry["env"]).filter(|(name, value)| {
        [format!("${name}"), format!("${{{name}}}"), format!("${{env:{name}}}")]
            .iter()
            .any(|form| form == value)
    });
    inherited.extend(references.map(|(name, _)| name.into()));
    let is_used = |key: &&KeyInfo| {
        !key.bindings.is_empty() && text.contains(&key.placeholder)
            || key.env.iter().any(|name| inherited.contains(name))
    };
    keys.iter().filter(is_used).map(|key| key.name.as_str()).collect()
}
