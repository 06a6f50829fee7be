//! Stages edits to several files in memory, and keeps the undo log that reverts them.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::alias;
use crate::{
    config::{Config, get_at_path, to_strings},
    files::{TextFile, display_path},
    servers::Server,
};

pub(super) struct StagedEdits {
    /// Each file as read, with its pending text.
    files: BTreeMap<PathBuf, (TextFile, String)>,
    undo_file: TextFile,
    undo: Vec<(PathBuf, UndoAction)>,
}

/// Stored in the state directory. Holds config paths but never server arguments, which may contain a key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum UndoAction {
    /// `before` is null if the setting did not exist.
    Restore {
        path: Vec<String>,
        before: Value,
    },
    #[serde(rename = "unlist")]
    RemoveItem {
        path: Vec<String>,
        item: String,
    },
    Unwrap {
        path: Vec<String>,
    },
    #[serde(rename = "unalias")]
    RemoveAlias {
        command: String,
    },
    DeleteIfEmpty,
}

impl StagedEdits {
    pub(super) fn load(undo_file: &Path) -> Result<Self> {
        let undo_file = TextFile::read_or_empty(undo_file)?;
        let undo = undo_file.bytes.as_deref().map_or(Ok(Vec::new()), serde_json::from_slice);
        let undo = undo.with_context(|| {
            format!("{} is damaged. Delete it and try again", display_path(&undo_file.path))
        })?;
        Ok(Self { files: BTreeMap::new(), undo_file, undo })
    }

    pub(super) fn text_mut(&mut self, path: &Path) -> Result<&mut String> {
        Ok(&mut self.load_file(path)?.1)
    }

    pub(super) fn read_value(&mut self, path: &Path) -> Result<Value> {
        let (file, text) = self.load_file(path)?;
        Ok(Config::parse_text(file, text)?.to_value())
    }

    /// Applies `edit` to the config at `path`, and returns whether its value changed.
    pub(super) fn edit_config(
        &mut self,
        path: &Path,
        edit: impl FnOnce(&mut Config, &Value) -> Result<()>,
    ) -> Result<bool> {
        let (file, text) = self.load_file(path)?;
        let mut config = Config::parse_text(file, text)?;
        let before = config.to_value();
        edit(&mut config, &before).with_context(|| format!("cannot edit {}", display_path(path)))?;
        let is_changed = config.to_value() != before;
        if is_changed {
            *text = config.to_text();
        }
        Ok(is_changed)
    }

    pub(super) fn has_undo(&self, file: &Path, undo: &UndoAction) -> bool {
        self.undo.iter().any(|(recorded_file, recorded)| recorded_file == file && recorded == undo)
    }

    pub(super) fn record_undo(&mut self, file: &Path, undo: UndoAction) {
        if !self.has_undo(file, &undo) {
            self.undo.push((file.into(), undo));
        }
    }

    /// Writes the undo log first, so that a partial failure can be undone.
    pub(super) fn save(mut self) -> Result<()> {
        let changed_files = self.take_changed_files()?;
        for (file, _) in changed_files.iter().filter(|(file, _)| file.bytes.is_none()) {
            self.record_undo(&file.path, UndoAction::DeleteIfEmpty);
        }
        if !changed_files.is_empty() {
            self.undo_file.write(&serde_json::to_vec_pretty(&self.undo)?)?;
        }
        changed_files.iter().try_for_each(|(file, bytes)| file.write(bytes))
    }

    /// Reverts all recorded edits, and returns the changed files.
    pub(super) fn undo(mut self) -> Result<Vec<PathBuf>> {
        for (file, undo) in self.undo.clone().iter().rev().filter(|(file, _)| file.exists()) {
            match undo {
                UndoAction::DeleteIfEmpty => {}
                UndoAction::RemoveAlias { command } => {
                    let text = self.text_mut(file)?;
                    *text = alias::remove_alias(text, command);
                }
                UndoAction::Restore { path, .. }
                | UndoAction::RemoveItem { path, .. }
                | UndoAction::Unwrap { path } => {
                    let path: Vec<_> = path.iter().map(String::as_str).collect();
                    self.edit_config(file, |config, current| {
                        undo.apply(config, get_at_path(current, &path), &path)
                    })?;
                }
            }
        }
        let changed_files = self.take_changed_files()?;
        for (file, bytes) in &changed_files {
            let is_empty = bytes.iter().all(|byte| byte.is_ascii_whitespace() || b"{}".contains(byte));
            if is_empty && self.has_undo(&file.path, &UndoAction::DeleteIfEmpty) {
                fs::remove_file(&file.path)
                    .with_context(|| format!("cannot remove {}", display_path(&file.path)))?;
            } else {
                file.write(bytes)?;
            }
        }
        if self.undo_file.bytes.is_some() {
            fs::remove_file(&self.undo_file.path)?;
        }
        Ok(changed_files.into_iter().map(|(file, _)| file.path).collect())
    }

    fn load_file(&mut self, path: &Path) -> Result<&mut (TextFile, String)> {
        Ok(match self.files.entry(path.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let file = TextFile::read_or_empty(path)?;
                let text = file.text.clone();
                entry.insert((file, text))
            }
        })
    }

    fn take_changed_files(&mut self) -> Result<Vec<(TextFile, Vec<u8>)>> {
        let changed_files =
            std::mem::take(&mut self.files).into_values().filter(|(file, text)| file.text != *text);
        changed_files.map(|(file, text)| file.encode_contents(&text).map(|bytes| (file, bytes))).collect()
    }
}

impl UndoAction {
    pub(super) fn remove(path: &[&str]) -> Self {
        Self::Restore { path: to_owned_path(path), before: Value::Null }
    }

    /// Does nothing if the user has since removed the setting.
    fn apply(&self, config: &mut Config, current: &Value, path: &[&str]) -> Result<()> {
        match self {
            _ if current.is_null() => Ok(()),
            Self::Restore { before: Value::Null, .. } => config.remove(path),
            Self::Restore { before, .. } => config.set(path, before),
            Self::RemoveItem { item, .. } => {
                let items = to_strings(current);
                let index = items.iter().position(|other| other == item);
                index.map_or(Ok(()), |index| remove_items(config, path, index..index + 1, items.len()))
            }
            Self::Unwrap { .. } => {
                let server = Server { path: path.into(), entry: current };
                let (Some(start), args) = (server.wrapped_command_index(), server.args()) else {
                    return Ok(());
                };
                config.set(&server.field_path("command"), &args[start].as_str().into())?;
                remove_items(config, &server.field_path("args"), 0..start + 1, args.len())
            }
            Self::RemoveAlias { .. } | Self::DeleteIfEmpty => Ok(()),
        }
    }
}

pub(super) fn to_owned_path(path: &[&str]) -> Vec<String> {
    path.iter().map(ToString::to_string).collect()
}

fn remove_items(config: &mut Config, list: &[&str], items: Range<usize>, length: usize) -> Result<()> {
    if items.len() == length { config.remove(list) } else { config.splice(list, items, &[]) }
}
