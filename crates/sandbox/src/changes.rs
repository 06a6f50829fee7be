//! Finds changes to files that can run outside the sandbox and that the sandbox could not make read-only.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    Policy,
    policy::{Comparison, list_executed_paths},
};

const MAX_CONTENT_SIZE: u64 = 32 << 20;
const MAX_DEPTH: usize = 3;
/// Keys of an agent's JSON settings whose values run programs or choose which ones run.
const EXECUTING_JSON_KEYS: [&str; 12] = [
    "hooks",
    "mcpServers",
    "command",
    "env",
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "otelHeadersHelper",
    "enabledPlugins",
    "enableAllProjectMcpServers",
    "discoveryCommand",
    "callCommand",
];
/// The git settings that ordinary commands write, none of which names a program.
const HARMLESS_GIT_KEYS: [(&str, &[&str]); 8] = [
    (
        "remote",
        &["url", "pushurl", "fetch", "push", "tagopt", "promisor", "partialclonefilter", "gh-resolved"],
    ),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "vscode-merge-base"]),
    ("user", &["name", "email"]),
    ("submodule", &["url", "active"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("lfs", &["repositoryformatversion"]),
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "bare",
            "logallrefupdates",
            "ignorecase",
            "precomposeunicode",
            "symlinks",
            "autocrlf",
        ],
    ),
];

/// The state of every monitored file at one time.
#[derive(Debug)]
pub struct Snapshot {
    /// Checked again at exit, even if a later search would not find them.
    paths: BTreeMap<PathBuf, Comparison>,
    states: BTreeMap<PathBuf, FileState>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub kind: ChangeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Created,
    Modified,
}

#[derive(Debug, PartialEq)]
enum FileState {
    Exists,
    /// No process can set the change time.
    Metadata {
        inode: u64,
        size: u64,
        change_time: (i64, i64),
    },
    Content(Comparison, Vec<u8>),
}

impl Snapshot {
    pub fn capture(policy: &Policy) -> Self {
        Self::capture_paths(policy, policy.monitored_paths.clone())
    }

    /// Records `paths`, and those that the project has at present.
    fn capture_paths(policy: &Policy, mut paths: BTreeMap<PathBuf, Comparison>) -> Self {
        let in_project = policy.project_directory().map(list_executed_paths).unwrap_or_default();
        paths.extend(in_project.into_iter().map(|executed| (executed.path, executed.comparison)));
        let mut snapshot = Self { paths: BTreeMap::new(), states: BTreeMap::new() };
        for (path, comparison) in &paths {
            snapshot.record(path, *comparison, MAX_DEPTH);
        }
        Self { paths, ..snapshot }
    }

    /// The files that have gained something to run since this snapshot.
    pub fn list_changes(&self, policy: &Policy) -> Vec<Change> {
        let changes = Self::capture_paths(policy, self.paths.clone()).states.into_iter().filter_map(
            |(path, current)| {
                let previous = self.states.get(&path);
                let kind = if previous.is_some() { ChangeKind::Modified } else { ChangeKind::Created };
                is_significant_change(previous, &current).then_some(Change { path, kind })
            },
        );
        changes.collect()
    }

    fn record(&mut self, path: &Path, comparison: Comparison, remaining_depth: usize) {
        let Ok(metadata) = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)) else { return };
        let entries = || fs::read_dir(path).into_iter().flatten().flatten();
        if comparison == Comparison::DotEntryNames {
            let dot_entries =
                entries().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."));
            for entry in dot_entries {
                self.states.entry(entry.path()).or_insert(FileState::Exists);
            }
        } else if metadata.is_dir() && remaining_depth > 0 {
            // Git never runs its sample hooks.
            for path in entries()
                .map(|entry| entry.path())
                .filter(|path| path.extension().is_none_or(|suffix| suffix != "sample"))
            {
                self.record(&path, Comparison::Everything, remaining_depth - 1);
            }
        } else if comparison != Comparison::Everything
            && metadata.is_file()
            && metadata.len() <= MAX_CONTENT_SIZE
            && let Ok(content) = fs::read(path)
        {
            self.states.insert(path.to_owned(), FileState::Content(comparison, content));
        } else {
            let change_time = (metadata.ctime(), metadata.ctime_nsec());
            self.states.insert(
                path.to_owned(),
                FileState::Metadata { inode: metadata.ino(), size: metadata.len(), change_time },
            );
        }
    }
}

fn is_significant_change(previous: Option<&FileState>, current: &FileState) -> bool {
    if previous == Some(current) {
        return false;
    }
    let FileState::Content(comparison, content) = current else { return true };
    let known = match previous {
        Some(FileState::Content(_, content)) => list_executing_settings(*comparison, content),
        _ => Vec::new(),
    };
    list_executing_settings(*comparison, content).iter().any(|setting| !known.contains(setting))
}

/// The parts of a file that can run a program. What cannot be parsed counts as such a part.
fn list_executing_settings(comparison: Comparison, content: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(content);
    match comparison {
        Comparison::GitCommonDirectory if text.trim() == "../.." => Vec::new(),
        Comparison::GitConfig => list_ini_settings(&text, |section, key, _| {
            HARMLESS_GIT_KEYS.iter().any(|(name, keys)| *name == section && keys.contains(&key))
        }),
        Comparison::CodexConfig => list_ini_settings(&text, |section, key, value| {
            let is_scalar = value.parse::<bool>().is_ok() || value.parse::<i64>().is_ok();
            ["model", "model_reasoning_effort", "trust_level"].contains(&key)
                || is_scalar && ["notice", "tui"].contains(&section)
        }),
        Comparison::AgentJson if let Ok(document) = serde_json::from_str(&text) => {
            let mut settings = Vec::new();
            collect_json_settings("", &document, &mut settings);
            settings
        }
        Comparison::AgentJson
        | Comparison::GitCommonDirectory
        | Comparison::Everything
        | Comparison::DotEntryNames => {
            vec![text.into_owned()]
        }
    }
}

/// Each line, with its section header, unless `is_harmless(section, key, value)`.
fn list_ini_settings(text: &str, is_harmless: fn(&str, &str, &str) -> bool) -> Vec<String> {
    let mut header = "";
    let mut settings = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if line.starts_with('[') {
            header = line;
            // Git accepts a setting on the same line as a header.
            if line.find(']') == Some(line.len() - 1) {
                continue;
            }
        }
        let section = header.trim_start_matches('[').split([' ', '.', ']']).next().unwrap_or_default();
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        // A continuation could make the next line look like a header.
        let is_continued = line.ends_with('\\') || line.contains("\"\"\"") || line.contains("'''");
        if is_continued
            || !is_harmless(&section.to_ascii_lowercase(), &key.trim().to_ascii_lowercase(), value.trim())
        {
            settings.push(format!("{header}{line}"));
        }
    }
    settings
}

fn collect_json_settings(pointer: &str, value: &Value, settings: &mut Vec<String>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        let is_empty = value.as_object().is_some_and(serde_json::Map::is_empty);
        if !EXECUTING_JSON_KEYS.contains(&key.as_str()) {
            collect_json_settings(&format!("{pointer}/{key}"), value, settings);
        } else if !is_empty {
            settings.push(format!("{pointer}/{key}={value}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_can_run_a_program_are_significant() {
        use Comparison::{AgentJson, CodexConfig, GitCommonDirectory, GitConfig};
        for (comparison, content, expected) in [
            (GitConfig, "[remote \"origin\"]\n\turl = a\n[branch \"main\"]\n\tremote = origin", false),
            (GitConfig, "[core]\n\tfsmonitor = program", true),
            (GitConfig, "[core] hooksPath = directory", true),
            (GitConfig, "[pager]\n\tfetch = program", true),
            (GitConfig, "[user]\n\tname = a\\\n[remote]\n\tfetch = b", true),
            (GitCommonDirectory, "../..\n", false),
            (GitCommonDirectory, "../other\n", true),
            (AgentJson, r#"{"numStartups": 2, "projects": {"/a": {"mcpServers": {}}}}"#, false),
            (AgentJson, r#"{"projects": {"/a": {"mcpServers": {"b": {"command": "c"}}}}}"#, true),
            (AgentJson, "// not JSON", true),
            (CodexConfig, "model = \"a\"\n[projects.\"/a\"]\ntrust_level = \"trusted\"", false),
            (CodexConfig, "[mcp_servers.a]\ncommand = \"b\"", true),
        ] {
            let state = FileState::Content(comparison, content.into());
            assert_eq!(is_significant_change(None, &state), expected, "{content}");
            assert!(!is_significant_change(Some(&state), &state), "{content}");
        }
    }
}
