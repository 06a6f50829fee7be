//! Registers `sp mcp` and the shell alias for one agent.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sealpoint_client::StateDirectory;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    alias,
    clients::Client,
    edits::{StagedEdits, UndoAction},
};
use crate::{
    config::get_at_path,
    files::{self, display_path},
};

/// Nothing is written before [`Setup::save`].
pub struct Setup {
    pub(super) client: Client,
    /// The absolute path of `executable`, since desktop applications do not inherit the shell's `PATH`.
    pub(super) executable: String,
    /// A non-default `SP_HOME`. It is set explicitly, because clients remove it from their servers' environment.
    pub(super) custom_state_directory: Option<String>,
    pub(super) edits: StagedEdits,
    pub(super) report: Report,
}

#[derive(Default)]
pub struct Report {
    pub changes: Vec<FileChange>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct FileChange {
    pub file: String,
    #[serde(rename = "what")]
    pub description: String,
}

/// Prompts the user with a yes/no question.
pub type ConfirmPrompt<'a> = &'a dyn Fn(&str) -> Result<bool>;

impl Setup {
    pub fn new(client: Client, state_directory: &StateDirectory) -> Result<Self> {
        let path_to_string = |path: &Path| {
            path.to_str().map(String::from).context("a config cannot hold a path that is not UTF-8")
        };
        let is_default = state_directory.path() == files::get_home_directory()?.join(".sealpoint");
        Ok(Self {
            client,
            executable: path_to_string(
                &std::env::current_exe().context("cannot determine where `sp` is installed")?,
            )?,
            custom_state_directory: (!is_default)
                .then(|| path_to_string(state_directory.path()))
                .transpose()?,
            edits: StagedEdits::load(&state_directory.path().join(format!("setup-{}.json", client.name())))?,
            report: Report::default(),
        })
    }

    /// Adds `sp mcp` to the agent's servers, preserving fields that the user added to an existing entry.
    pub fn register(&mut self) -> Result<()> {
        let (file, entry) = (self.client.config_path()?, self.client.entry_path());
        let mut fields = vec![(vec!["command"], json!(self.executable)), (vec!["args"], json!(["mcp"]))];
        if matches!(self.client, Client::ClaudeCode | Client::VsCode) {
            fields.insert(0, (vec!["type"], json!("stdio")));
        }
        fields.extend(
            self.custom_state_directory
                .iter()
                .map(|state_directory| (vec!["env", "SP_HOME"], json!(state_directory))),
        );
        let is_changed = self.edits.edit_config(&file, |config, current| {
            let old = get_at_path(current, &entry);
            ensure!(
                old.is_null() || is_sealpoint_entry(old),
                "it has another server called sealpoint. Rename that one"
            );
            let mut differing = fields.iter().filter(|(path, value)| get_at_path(old, path) != value);
            differing.try_for_each(|(path, value)| config.set(&[&entry, &path[..]].concat(), value))
        })?;
        if is_changed {
            self.report_change(&file, "registered `sp mcp`");
        }
        Ok(())
    }

    /// Offers an alias that starts a terminal agent under `sp run`.
    pub fn offer_alias(&mut self, confirm: ConfirmPrompt) -> Result<()> {
        let Some(command) = self.client.command() else { return Ok(()) };
        let manual_hint =
            format!("Start it as `sp run -- {command}`, so that curl, git and the rest use your keys too.");
        let Some(file) = alias::find_startup_file()? else {
            self.report.notes.push(manual_hint);
            return Ok(());
        };
        let text = self.edits.text_mut(&file)?;
        let question =
            format!("Make `{command}` start under `sp run`, with an alias in {}?", display_path(&file));
        if alias::has_user_alias(text, command) {
            self.report.notes.push(format!(
                "{} has an alias of your own for {command}. {manual_hint}",
                display_path(&file)
            ));
        } else if alias::has_managed_alias(text, command) || confirm(&question)? {
            let new = alias::add_alias(text, command, &self.executable);
            if std::mem::replace(text, new) != *text {
                self.report_change(&file, format!("`{command}` starts under `sp run` in new terminals"));
            }
            self.edits.record_undo(&file, UndoAction::RemoveAlias { command: command.into() });
        } else {
            self.report.notes.push(manual_hint);
        }
        Ok(())
    }

    pub fn save(self) -> Result<Report> {
        self.edits.save()?;
        Ok(self.report)
    }

    /// Reverts the setup, and returns the changed files.
    pub fn undo(mut self) -> Result<Vec<PathBuf>> {
        let (file, entry) = (self.client.config_path()?, self.client.entry_path());
        if is_sealpoint_entry(get_at_path(&self.edits.read_value(&file)?, &entry)) {
            self.edits.record_undo(&file, UndoAction::remove(&entry));
        }
        self.edits.undo()
    }

    pub(super) fn report_change(&mut self, file: &Path, description: impl Into<String>) {
        self.report.changes.push(FileChange { file: display_path(file), description: description.into() });
    }
}

fn is_sealpoint_entry(entry: &Value) -> bool {
    entry["args"][0] == "mcp"
}
