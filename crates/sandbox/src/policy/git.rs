//! The parts of a git repository that are outside its working tree.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{credential_files::read_small_file, traversal::list_entries};

const MAX_SUBMODULE_DEPTH: usize = 4;

/// The nearest directory at or above `directory` that has a `.git`.
pub(super) fn find_working_tree(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|ancestor| ancestor.join(".git").exists())
}

/// The directory that a `.git` is or names. An agent can choose it, so it must never be made writable.
pub(super) fn resolve_git_directory(dot_git: &Path) -> Option<PathBuf> {
    if dot_git.is_dir() {
        return Some(dot_git.to_owned());
    }
    let link = read_small_file(dot_git)?;
    fs::canonicalize(dot_git.parent()?.join(link.strip_prefix("gitdir:")?.trim())).ok()
}

/// The git directory that a linked worktree or a submodule commits to.
///
/// An agent can write the `.git` file, so it counts only if the directory that it names refers back to it.
pub(super) fn find_external_git_directory(working_tree: &Path) -> Option<PathBuf> {
    let link_file = working_tree.join(".git");
    let git_directory = resolve_git_directory(&link_file).filter(|_| link_file.is_file())?;
    let refers_to = |reference: &str, expected: &Path| {
        fs::canonicalize(git_directory.join(reference.trim())).is_ok_and(|path| path == expected)
    };
    if git_directory.starts_with(working_tree) {
        return None;
    }
    if let Some(reference) = read_small_file(&git_directory.join("gitdir")) {
        let worktrees = git_directory.parent().filter(|parent| parent.ends_with("worktrees"))?;
        let common_directory = worktrees.parent().filter(|common| common.join("objects").is_dir())?;
        return refers_to(&reference, &link_file).then(|| common_directory.to_owned());
    }
    let reference = read_config_value(&git_directory, "worktree")?;
    refers_to(&reference, working_tree).then(|| git_directory.clone())
}

/// The last value of a key in the repository's `config`, in whichever section.
pub(super) fn read_config_value(git_directory: &Path, key: &str) -> Option<String> {
    let config = read_small_file(&git_directory.join("config"))?;
    let mut assignments = config.lines().rev().filter_map(|line| line.split_once('='));
    let (_, value) = assignments.find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
    Some(value.trim().trim_matches('"').to_owned())
}

/// `git_directory`, and those of its linked worktrees and submodules.
pub(super) fn list_git_directories(git_directory: &Path) -> Vec<PathBuf> {
    let mut found = vec![git_directory.to_owned()];
    for container in ["worktrees", "modules"] {
        collect_git_directories(&git_directory.join(container), MAX_SUBMODULE_DEPTH, &mut found);
    }
    found
}

fn collect_git_directories(container: &Path, remaining_depth: usize, found: &mut Vec<PathBuf>) {
    let Some(remaining_depth) = remaining_depth.checked_sub(1) else { return };
    for entry in list_entries(container).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let path = entry.path();
        if path.join("HEAD").exists() {
            collect_git_directories(&path.join("modules"), remaining_depth, found);
            found.push(path);
        } else {
            // A submodule's name can have several components.
            collect_git_directories(&path, remaining_depth, found);
        }
    }
}
