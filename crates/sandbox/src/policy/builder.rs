//! Derives a policy from the working directory, the environment and the options. Later steps take precedence.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use super::{
    Access, Policy, PolicyOptions, RuleSet, locations,
    rules::{resolve_existing, resolve_existing_prefix},
};
use crate::Error;

pub(super) struct Builder<'a> {
    pub(super) options: &'a PolicyOptions,
    pub(super) home: Option<PathBuf>,
    /// The absolute directories of `PATH`.
    pub(super) search_path: Vec<PathBuf>,
    pub(super) rules: RuleSet,
    pub(super) policy: Policy,
}

pub(super) fn build_policy(options: &PolicyOptions) -> Result<Policy, Error> {
    let get_variable = |name: &str| options.environment.get(OsStr::new(name));
    let mut builder = Builder {
        options,
        home: get_variable("HOME").and_then(|home| resolve_existing(home.as_ref())),
        search_path: get_variable("PATH")
            .into_iter()
            .flat_map(env::split_paths)
            .filter(|path| path.is_absolute())
            .collect(),
        rules: RuleSet::default(),
        policy: Policy::default(),
    };
    let working_directory = resolve_existing_prefix(&options.working_directory);
    let allow_write = builder.resolve_option("--allow-write", &options.allow_write)?;
    let allow_read = builder.resolve_option("--allow-read", &options.allow_read)?;

    builder.add_system_directories();
    builder.add_caches();
    builder.add_agent_state();
    builder.add_project(&working_directory);
    // Once before the restrictions, which then apply inside these paths, and once after, for the paths themselves.
    builder.share_private_directories(&allow_write);
    builder.allow_writes(&allow_write);
    builder.protect_executed_paths();
    builder.protect_programs();
    builder.hide_credentials();
    builder.hide_dotenv_files_and_nearby_sockets();
    builder.allow_reads(&allow_read);
    builder.hide_sockets(&allow_read);
    builder.allow_writes(&allow_write);
    builder.add_sealpoint_directories();

    let (_, rule) = builder.rules.find_rule(&working_directory);
    if rule.access == Access::Hidden {
        return Err(Error::HiddenWorkingDirectory { path: working_directory, reason: rule.reason });
    }
    Ok(Policy { rules: builder.rules, ..builder.policy })
}

impl Builder<'_> {
    pub(super) fn get_path_variable(&self, name: &str) -> Option<PathBuf> {
        self.options.environment.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Where a path of [`locations`] is for this user.
    pub(super) fn locate(&self, location: &str) -> Option<PathBuf> {
        let mut movable = locations::MOVABLE_DIRECTORIES.iter().chain(&locations::XDG_DIRECTORIES);
        let moved = movable.find_map(|(directory, variable)| {
            let rest = Path::new(location).strip_prefix(directory).ok()?;
            Some(self.get_path_variable(variable)?.components().chain(rest.components()).collect())
        });
        moved.or_else(|| self.locate_default(location))
    }

    fn locate_default(&self, location: &str) -> Option<PathBuf> {
        if location.starts_with('/') {
            Some(location.into())
        } else {
            Some(self.home.as_ref()?.join(location))
        }
    }

    /// A secret may remain in the default location after a variable has moved it.
    pub(super) fn locate_all(&self, location: &str) -> Vec<PathBuf> {
        let mut paths: Vec<_> =
            self.locate(location).into_iter().chain(self.locate_default(location)).collect();
        paths.dedup();
        paths
    }

    pub(super) fn contains_home(&self, path: &Path) -> bool {
        path.parent().is_none() || self.home.as_ref().is_some_and(|home| home.starts_with(path))
    }

    pub(super) fn resolve_option(
        &self,
        option: &'static str,
        paths: &[PathBuf],
    ) -> Result<Vec<PathBuf>, Error> {
        let state_directory = resolve_existing_prefix(&self.options.state_directory);
        let resolve = |path: &PathBuf| {
            let absolute = self.options.working_directory.join(path);
            match fs::canonicalize(&absolute) {
                Err(cause) => Err(Error::InvalidPath { option, path: path.clone(), cause }),
                Ok(resolved) if resolved.starts_with(&state_directory) => {
                    Err(Error::StateDirectory { option, path: path.clone() })
                }
                Ok(_) => Ok(absolute),
            }
        };
        paths.iter().map(resolve).collect()
    }
}
