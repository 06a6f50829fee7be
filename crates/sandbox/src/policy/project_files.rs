//! The files of a project that run later outside the sandbox.

use std::path::{Path, PathBuf};

use super::{git, traversal::find_dot_entries_and_sockets};

/// Which differences between two versions of a path are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    /// Any, in a file or a directory tree.
    Everything,
    /// New entries of a directory whose names begin with a dot.
    DotEntryNames,
    /// A worktree's `commondir`, unless it has git's own value.
    GitCommonDirectory,
    GitConfig,
    AgentJson,
    CodexConfig,
}

/// A path that names programs to run.
#[derive(Debug)]
pub(crate) struct ExecutedPath {
    pub(crate) path: PathBuf,
    pub(crate) comparison: Comparison,
    /// Why it is read-only. `None` if ordinary work has to rewrite it.
    pub(crate) protection: Option<&'static str>,
}

const GIT_HOOKS: Option<&str> = Some("git hooks run outside the sandbox");
const EDITOR_TASKS: Option<&str> = Some("an editor runs these settings outside the sandbox");
const AGENT_SETTINGS: Option<&str> = Some("an agent's hooks and MCP servers can run outside the sandbox");

type Entry = (&'static str, Comparison, Option<&'static str>);

const WORKING_TREE_ENTRIES: [Entry; 18] = [
    (".envrc", Comparison::Everything, Some("direnv runs it outside the sandbox")),
    (".vscode/tasks.json", Comparison::Everything, EDITOR_TASKS),
    (".vscode/settings.json", Comparison::Everything, EDITOR_TASKS),
    (".vscode/launch.json", Comparison::Everything, EDITOR_TASKS),
    (".zed/tasks.json", Comparison::Everything, EDITOR_TASKS),
    (".idea/runConfigurations", Comparison::Everything, EDITOR_TASKS),
    (".vscode/mcp.json", Comparison::Everything, AGENT_SETTINGS),
    (".mcp.json", Comparison::Everything, AGENT_SETTINGS),
    (".claude/settings.json", Comparison::Everything, AGENT_SETTINGS),
    (".claude/hooks", Comparison::Everything, AGENT_SETTINGS),
    (".codex/config.toml", Comparison::Everything, AGENT_SETTINGS),
    (".codex/hooks.json", Comparison::Everything, AGENT_SETTINGS),
    (".cursor/mcp.json", Comparison::Everything, AGENT_SETTINGS),
    (".cursor/hooks.json", Comparison::Everything, AGENT_SETTINGS),
    (".gemini/settings.json", Comparison::Everything, AGENT_SETTINGS),
    (".claude/settings.local.json", Comparison::AgentJson, None),
    // `npm install` regenerates a part of it.
    (".husky", Comparison::Everything, None),
    (".pre-commit-config.yaml", Comparison::Everything, None),
];

const GIT_DIRECTORY_ENTRIES: [Entry; 4] = [
    ("hooks", Comparison::Everything, GIT_HOOKS),
    // `git push -u` and `git remote add` replace it.
    ("config", Comparison::GitConfig, None),
    ("config.worktree", Comparison::GitConfig, None),
    ("commondir", Comparison::GitCommonDirectory, None),
];

/// Lists such paths in `project` and in the projects nested in it. Some of them do not exist.
pub(crate) fn list_executed_paths(project: &Path) -> Vec<ExecutedPath> {
    let mut found = Vec::new();
    let mut add = |directory: &Path, (name, comparison, protection): Entry| {
        found.push(ExecutedPath { path: directory.join(name), comparison, protection });
    };
    WORKING_TREE_ENTRIES.into_iter().for_each(|entry| add(project, entry));
    let mut git_directories = Vec::from_iter(git::find_external_git_directory(project));
    // Not left to the bounded search, which an agent could exhaust.
    git_directories.extend(git::resolve_git_directory(&project.join(".git")));
    if project.join(".git").is_file() {
        add(project, (".git", Comparison::Everything, Some("it names the git directory, and so the hooks")));
    }
    for dot_entry in find_dot_entries_and_sockets(&[project], None) {
        let (name, path) = (dot_entry.file_name(), dot_entry.path());
        if name == ".git" {
            git_directories.extend(git::resolve_git_directory(&path));
        } else if let Some(directory) = path.parent().filter(|directory| *directory != project) {
            let matching =
                WORKING_TREE_ENTRIES.into_iter().filter(|entry| Path::new(entry.0).starts_with(&name));
            matching.for_each(|entry| add(directory, entry));
        }
    }
    git_directories.sort();
    git_directories.dedup();
    for directory in git_directories.iter().flat_map(|directory| git::list_git_directories(directory)) {
        GIT_DIRECTORY_ENTRIES.into_iter().for_each(|entry| add(&directory, entry));
    }
    let hooks_path = git::read_config_value(&project.join(".git"), "hooksPath");
    // An absolute value, such as /dev/null, or an empty one does not name a directory of the project's.
    let is_in_project = |path: &String| !path.is_empty() && !path.starts_with(['/', '~']) && path != ".";
    if let Some(path) = hooks_path.filter(|path| is_in_project(path) && !path.starts_with(".husky")) {
        let path = project.join(path);
        found.push(ExecutedPath { path, comparison: Comparison::Everything, protection: GIT_HOOKS });
    }
    found
}

pub(super) fn is_executed_path(project: &Path, path: &Path) -> bool {
    list_executed_paths(project).iter().any(|executed| path.starts_with(&executed.path))
}
