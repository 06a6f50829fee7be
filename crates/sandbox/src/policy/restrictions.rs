//! The steps of building a policy that make paths read-only, hidden or monitored.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::{
    Access, Comparison,
    builder::Builder,
    credential_files::{has_only_placeholders, has_secret, is_dotenv_name, read_small_file},
    list_executed_paths, locations,
    rules::{resolve_existing, resolve_existing_prefix},
    traversal::{find_dot_entries_and_sockets, is_socket, list_entries},
};
use crate::os;

const OUTSIDE_SOCKET: &str = "a socket of a process outside the sandbox";

impl Builder<'_> {
    pub(super) fn protect_executed_paths(&mut self) {
        let executed_paths = self.policy.project_directory().map(list_executed_paths).unwrap_or_default();
        for executed in executed_paths {
            if let Some(reason) = executed.protection {
                self.rules.protect(&executed.path, reason);
            }
        }
        for path in locations::EXECUTED_LATER.map(|location| self.locate(location)).into_iter().flatten() {
            self.rules.protect(&path, "it can run later outside the sandbox");
            // A mount on a directory is reliable. One on a file is lost if the file is replaced from outside.
            if !path.is_dir() || path.is_symlink() {
                self.monitor(path, Comparison::Everything);
            }
        }
        for (location, comparison) in locations::REWRITTEN_BY_AGENTS {
            if let Some(path) = self.locate(location) {
                self.monitor(path, comparison);
            }
        }
        let Some(home) = self.home.clone().filter(|home| self.rules.get_access(home) == Access::Writable)
        else {
            return;
        };
        for path in list_entries(&home)
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
            .map(|entry| entry.path())
        {
            if self.rules.find_rule(&path).1.reason == self.rules.find_rule(&home).1.reason {
                self.rules.protect(&path, "settings in the home directory can run outside the sandbox");
            }
        }
        self.policy.monitored_paths.insert(home, Comparison::DotEntryNames);
    }

    pub(super) fn protect_programs(&mut self) {
        for directory in self.search_path.clone() {
            // Installing a package writes to these, and can change what their programs run in any case.
            let is_package_environment =
                directory.ends_with("node_modules/.bin") || directory.with_file_name("pyvenv.cfg").exists();
            if !is_package_environment && self.policy.project_directory() != Some(&directory) {
                self.rules.protect(&directory, "a directory on the operator's PATH");
            }
            if self.rules.get_access(&resolve_existing_prefix(&directory)) == Access::Writable {
                self.policy.monitored_paths.insert(directory.clone(), Comparison::Everything);
            }
            self.rules.keep_visible(&directory, "a directory on the operator's PATH");
        }
        if let Some(program) = self
            .options
            .command
            .first()
            .map(Path::new)
            .filter(|path| path.is_absolute() && !path.is_symlink())
        {
            self.rules.keep_visible(program, "the command");
        }
        if let Ok(executable) = env::current_exe() {
            self.rules.protect(&executable, "Sealpoint's own executable");
            self.rules.keep_visible(&executable, "Sealpoint's own executable");
        }
    }

    pub(super) fn hide_credentials(&mut self) {
        for (reason, hidden) in locations::HIDDEN_PATHS {
            for path in hidden.iter().flat_map(|location| self.locate_all(location)).collect::<Vec<_>>() {
                self.rules.hide(&path, reason);
            }
        }
        for entry in self.locate(".ssh").iter().flat_map(|directory| list_entries(directory)) {
            if !locations::is_public_ssh_file(&entry.file_name().to_string_lossy()) {
                continue;
            }
            match resolve_existing(&entry.path()) {
                Some(target) if entry.path().is_symlink() => {
                    drop(self.rules.aliases.insert(entry.path(), target))
                }
                _ => self.rules.set_access(
                    &entry.path(),
                    Access::ReadOnly,
                    "SSH configuration or a public key",
                ),
            }
        }
        let markers = &self.options.placeholder_markers;
        for path in
            locations::CREDENTIAL_FILES.map(|location| self.locate_all(location)).into_iter().flatten()
        {
            if path.exists() && read_small_file(&path).is_none_or(|text| has_secret(&text, markers)) {
                self.rules.hide(&path, "it holds a credential that is not a placeholder");
            }
        }
    }

    pub(super) fn hide_dotenv_files_and_nearby_sockets(&mut self) {
        let project = self.policy.project_directory.clone();
        let parent = project.as_deref().and_then(Path::parent);
        let parent =
            parent.filter(|parent| parent.parent().is_some() && self.rules.get_access(parent).is_visible());
        let mut roots: Vec<_> = parent.into_iter().chain(self.home.as_deref()).collect();
        roots.dedup();
        for entry in find_dot_entries_and_sockets(&roots, project.as_deref()) {
            // The kernel's list has no path for a socket that was bound by a relative name or in a container.
            if is_socket(&entry) {
                self.rules.hide(&entry.path(), OUTSIDE_SOCKET);
            } else if is_dotenv_name(&entry.file_name().to_string_lossy())
                && entry.file_type().is_ok_and(|kind| kind.is_file())
                && !read_small_file(&entry.path())
                    .is_some_and(|text| has_only_placeholders(&text, &self.options.placeholder_markers))
            {
                self.rules.hide(&entry.path(), "another project's .env file");
            }
        }
    }

    /// A read-only mount does not stop `connect`.
    pub(super) fn hide_sockets(&mut self, allowed: &[PathBuf]) {
        let allowed: Vec<_> = allowed.iter().filter_map(|path| resolve_existing(path)).collect();
        for socket in os::list_bound_sockets().iter().filter_map(|path| resolve_existing(path)) {
            if self.rules.get_access(&socket).is_visible() && !allowed.contains(&socket) {
                self.rules.hide(&socket, OUTSIDE_SOCKET);
            }
        }
    }

    fn monitor(&mut self, path: PathBuf, comparison: Comparison) {
        let is_replaceable =
            path.parent().is_some_and(|parent| self.rules.get_access(parent) == Access::Writable);
        if is_replaceable || self.rules.get_access(&resolve_existing_prefix(&path)) == Access::Writable {
            self.policy.monitored_paths.insert(path, comparison);
        }
    }
}
