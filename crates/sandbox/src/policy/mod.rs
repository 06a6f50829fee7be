//! What applies to each path inside the sandbox, independent of the mechanism that enforces it.

mod builder;
mod credential_files;
mod git;
mod grants;
mod locations;
mod project_files;
mod restrictions;
mod rules;
mod traversal;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

pub(crate) use project_files::{Comparison, list_executed_paths};
pub use rules::Access;
pub(crate) use rules::{Rule, RuleSet};

use crate::Error;

/// The inputs of a [`Policy`].
#[derive(Clone, Debug, Default)]
pub struct PolicyOptions {
    pub working_directory: PathBuf,
    /// The operator's variables: `HOME`, `PATH`, and those that move caches and agents' state.
    pub environment: BTreeMap<OsString, OsString>,
    /// The command and its arguments.
    pub command: Vec<OsString>,
    /// `SP_HOME`.
    pub state_directory: PathBuf,
    /// The directory of the gateway's agent socket, which is inside `state_directory`.
    pub agent_socket_directory: PathBuf,
    /// The launcher's temporary directory for this session.
    pub session_directory: Option<PathBuf>,
    /// Files that hold the operator's passphrase.
    pub passphrase_files: Vec<PathBuf>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    /// A value that contains one of these strings is a placeholder, not a secret.
    pub placeholder_markers: Vec<String>,
    /// Whether to create missing cache and state directories, which cannot be created from inside.
    pub creates_directories: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub(crate) rules: RuleSet,
    /// Pairs of a path and the host file that is shown in its place.
    pub(crate) overlays: Vec<(PathBuf, PathBuf)>,
    /// Paths outside the project directory whose changes are reported at exit.
    pub(crate) monitored_paths: BTreeMap<PathBuf, Comparison>,
    pub(crate) proxy_port: Option<u16>,
    pub(crate) agent_socket_directory: PathBuf,
    pub(crate) project_directory: Option<PathBuf>,
}

/// What applies to one path, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// With symbolic links resolved.
    pub path: PathBuf,
    pub access: Access,
    pub reason: &'static str,
    /// The path, or the parent directory, that the deciding rule names.
    pub rule_path: PathBuf,
    /// Whether a change that could run code outside the sandbox is reported at exit.
    pub reported_at_exit: bool,
}

impl Policy {
    pub fn new(options: &PolicyOptions) -> Result<Self, Error> {
        builder::build_policy(options)
    }

    /// `None` if the working directory is too broad to be made writable, as the home directory is.
    pub fn project_directory(&self) -> Option<&Path> {
        self.project_directory.as_deref()
    }

    /// Shows the host file `source` read-only at `path`, if `path` exists. Only mount namespaces can do this.
    pub fn add_overlay(&mut self, path: &Path, source: &Path) {
        if let Ok(resolved) = fs::canonicalize(path) {
            self.overlays.push((resolved, source.to_owned()));
        }
    }

    /// Without a network namespace, allows TCP connections only to `proxy_port`.
    pub fn restrict_tcp(&mut self, proxy_port: u16) {
        self.proxy_port = Some(proxy_port);
    }

    /// `path` is canonical.
    pub fn is_writable(&self, path: &Path) -> bool {
        self.rules.get_access(path) == Access::Writable
    }

    /// `path` is absolute, and need not exist.
    pub fn explain(&self, path: &Path) -> Explanation {
        let path = rules::resolve_existing_prefix(path);
        let (rule_path, Rule { access, reason }) = self.rules.find_rule(&path);
        let is_monitored = self.monitored_paths.iter().any(|(monitored, comparison)| match comparison {
            Comparison::DotEntryNames => {
                path.strip_prefix(monitored).is_ok_and(|rest| rest.to_string_lossy().starts_with('.'))
                    && rule_path == monitored
            }
            _ => path.starts_with(monitored),
        }) || self
            .project_directory()
            .is_some_and(|project| project_files::is_executed_path(project, &path));
        let reported_at_exit = access == Access::Writable && is_monitored;
        Explanation { rule_path: rule_path.to_owned(), path, access, reason, reported_at_exit }
    }
}
