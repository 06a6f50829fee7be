//! The steps of building a policy that make paths writable, private or visible.

use std::{
    fs::{DirBuilder, OpenOptions},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{
    Access,
    builder::Builder,
    git, locations,
    rules::{resolve_existing, resolve_existing_prefix},
    traversal::list_entries,
};
use crate::os;

impl Builder<'_> {
    pub(super) fn add_system_directories(&mut self) {
        let variables = ["TMPDIR", "XDG_RUNTIME_DIR"].map(|name| self.get_path_variable(name));
        let of_user: Vec<_> =
            variables.into_iter().flatten().filter(|path| !self.contains_home(path)).collect();
        for directory in locations::PRIVATE_DIRECTORIES.map(PathBuf::from).into_iter().chain(of_user) {
            self.rules.set_access(&directory, Access::Private, "each session has its own");
        }
        self.rules.set_access("/dev/shm".as_ref(), Access::Private, "each session has its own");
        for profile in locations::SYSTEM_PROFILES {
            self.rules.keep_visible(profile.as_ref(), "the system's programs");
        }
        for entry in list_entries("/dev".as_ref()) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if locations::BASIC_DEVICES.contains(&name.as_str())
                || locations::GPU_DEVICE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            {
                self.rules.set_access(&entry.path(), Access::Writable, "a basic device or a GPU");
            }
        }
        self.rules.set_access("/proc".as_ref(), Access::Writable, "nested sandboxes write to it");
        if !self.options.allow_write.iter().any(|path| path == Path::new("/proc")) {
            for path in os::list_kernel_settings() {
                self.rules.protect(&path, "root could change the kernel's settings there");
            }
        }
        if let Some(home) = self.get_path_variable("HOME") {
            self.rules.keep_visible(&home, "the home directory");
        }
    }

    pub(super) fn add_caches(&mut self) {
        let is_installed =
            |program: &str| self.search_path.iter().any(|directory| directory.join(program).exists());
        let mut caches = Vec::new();
        for (location, program) in locations::PACKAGE_CACHES {
            let Some(path) = self.locate(location) else { continue };
            if !path.exists() && program.is_some_and(is_installed) {
                self.create_directory(&path);
            }
            caches.push(path);
        }
        caches.extend(self.get_path_variable("CARGO_TARGET_DIR"));
        for (location, program) in locations::DISCARDING_DIRECTORIES {
            let Some(directory) = self.locate(location).filter(|path| !self.contains_home(path)) else {
                continue;
            };
            if !directory.exists() && program.is_none_or(is_installed) {
                self.create_directory(&directory);
            }
            self.rules.set_access(&directory, Access::Private, "new entries last for one session");
            for entry in list_entries(&directory).filter(|entry| entry.file_name() != ".lock") {
                self.rules.keep_visible(&entry.path(), "not a package cache");
            }
        }
        caches.iter().for_each(|path| self.add_writable_directory(path, "a package cache"));
    }

    fn add_writable_directory(&mut self, path: &Path, reason: &'static str) {
        // An agent could have put a symbolic link there, if a variable points into its project.
        let is_in_project = path.starts_with(&self.options.working_directory)
            && !self.contains_home(&self.options.working_directory);
        if !is_in_project && resolve_existing(path).is_some_and(|resolved| !self.contains_home(&resolved)) {
            self.rules.set_access(path, Access::Writable, reason);
        }
    }

    pub(super) fn add_agent_state(&mut self) {
        let is_in_command = |word: &str| {
            self.options.command.iter().any(|argument| argument.to_string_lossy().contains(word))
        };
        if self.options.creates_directories
            && is_in_command("claude")
            && self.get_path_variable("CLAUDE_CONFIG_DIR").is_none()
            && let Some(path) = self.locate(locations::CLAUDE_STATE_FILE)
            && let Ok(mut file) = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
        {
            let _ = file.write_all(b"{}\n");
        }
        for (location, word) in locations::AGENT_STATE {
            if let Some(path) = self.locate(location).filter(|_| word.is_some_and(is_in_command)) {
                self.create_directory(&path);
            }
        }
        for (location, _) in locations::AGENT_STATE {
            if let Some(path) = self.locate(location) {
                self.add_writable_directory(&path, "an agent's own state");
            }
        }
        for location in locations::PER_SESSION_STATE {
            let Some(path) = self.locate(location).map(|path| resolve_existing_prefix(&path)) else {
                continue;
            };
            if self.rules.get_access(&path) == Access::Writable {
                self.create_directory(&path);
                self.rules.make_private(&path, "sessions must not share a daemon or shell scripts");
            }
        }
    }

    pub(super) fn add_project(&mut self, working_directory: &Path) {
        let is_too_broad = |path: &Path| {
            self.contains_home(path)
                || ["/proc", "/sys"].iter().any(|system| path.starts_with(system))
                || locations::PRIVATE_DIRECTORIES
                    .iter()
                    .any(|private| resolve_existing(private.as_ref()).as_deref() == Some(path))
        };
        let mut candidates = git::find_working_tree(working_directory).into_iter().chain([working_directory]);
        let Some(project) = candidates.find(|path| !is_too_broad(path)) else {
            self.rules.keep_visible(working_directory, "the working directory");
            return;
        };
        let git_directory = git::find_external_git_directory(project).filter(|path| !is_too_broad(path));
        self.rules.set_access(project, Access::Writable, "the project directory");
        if let Some(git_directory) = git_directory {
            self.rules.set_access(&git_directory, Access::Writable, "the project's git directory");
        }
        self.policy.project_directory = Some(project.to_owned());
    }

    /// Removes the rules that only keep the entries of these directories visible.
    pub(super) fn share_private_directories(&mut self, paths: &[PathBuf]) {
        for directory in paths.iter().filter_map(|path| resolve_existing(path)) {
            if self.rules.get_access(&directory) == Access::Private {
                self.rules
                    .by_path
                    .retain(|path, rule| rule.access != Access::ReadOnly || !path.starts_with(&directory));
            }
        }
    }

    pub(super) fn allow_writes(&mut self, paths: &[PathBuf]) {
        paths.iter().for_each(|path| self.rules.set_access(path, Access::Writable, "--allow-write"));
    }

    pub(super) fn allow_reads(&mut self, paths: &[PathBuf]) {
        for path in paths {
            let resolved = resolve_existing_prefix(path);
            if !self.contains_home(&resolved) {
                let inner = self.rules.by_path.iter_mut().filter(|(inner, _)| inner.starts_with(&resolved));
                for (_, rule) in inner.filter(|(_, rule)| rule.access == Access::Hidden) {
                    (rule.access, rule.reason) = (Access::ReadOnly, "--allow-read");
                }
            }
            if !self.rules.get_access(&resolved).is_visible() {
                self.rules.set_access(path, Access::ReadOnly, "--allow-read");
            }
        }
    }

    pub(super) fn add_sealpoint_directories(&mut self) {
        let options = self.options;
        for path in options.passphrase_files.iter().filter(|path| path.is_file()) {
            self.rules.hide(path, "the operator's passphrase");
        }
        self.rules.hide(&options.state_directory, "Sealpoint's state directory");
        self.rules.set_access(
            &options.agent_socket_directory,
            Access::ReadOnly,
            "the gateway's socket for agents",
        );
        self.policy.agent_socket_directory = resolve_existing_prefix(&options.agent_socket_directory);
        if let Some(directory) = &options.session_directory {
            // The launcher's own sockets are in it.
            let resolved = resolve_existing_prefix(directory);
            self.rules.by_path.retain(|path, _| !path.starts_with(&resolved));
            self.rules.set_access(directory, Access::Writable, "the session's temporary directory");
        }
    }

    /// A failure leaves the path without a rule, and so read-only.
    fn create_directory(&self, path: &Path) {
        if self.options.creates_directories {
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(path);
        }
    }
}
