//! A set of rules by path, in which the longest matching path decides.

use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Writable,
    ReadOnly,
    /// Replaced by an empty, writable directory that is discarded at exit.
    Private,
    Hidden,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub(crate) access: Access,
    pub(crate) reason: &'static str,
}

const DEFAULT_RULE: Rule =
    Rule { access: Access::ReadOnly, reason: "the default outside the project directory" };

#[derive(Clone, Debug, Default)]
pub(crate) struct RuleSet {
    /// By canonical path. A directory sorts before its contents.
    pub(crate) by_path: BTreeMap<PathBuf, Rule>,
    /// Restrictions on paths that do not exist. Seatbelt enforces these; a mount cannot.
    pub(crate) absent: BTreeMap<PathBuf, Rule>,
    /// Other names of visible paths, which are recreated as symbolic links if a rule removes them.
    pub(crate) aliases: BTreeMap<PathBuf, PathBuf>,
}

impl Access {
    pub fn is_visible(self) -> bool {
        matches!(self, Self::Writable | Self::ReadOnly)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Writable => "writable",
            Self::ReadOnly => "read-only",
            Self::Private => "private",
            Self::Hidden => "hidden",
        })
    }
}

impl RuleSet {
    pub(crate) fn find_rule(&self, path: &Path) -> (&Path, Rule) {
        let found = path.ancestors().find_map(|ancestor| self.by_path.get_key_value(ancestor));
        found.map_or((Path::new("/"), DEFAULT_RULE), |(path, rule)| (path, *rule))
    }

    pub(crate) fn get_access(&self, path: &Path) -> Access {
        self.find_rule(path).1.access
    }

    /// Can widen access, so `path` must not be one that an agent could have replaced with a symbolic link.
    pub(super) fn set_access(&mut self, path: &Path, access: Access, reason: &'static str) {
        let Some(resolved) = resolve_existing(path) else { return };
        if resolved != path {
            self.aliases.insert(path.to_owned(), resolved.clone());
        }
        self.by_path.insert(resolved, Rule { access, reason });
    }

    /// Keeps a path readable although it is inside a private directory. Never reveals a hidden one.
    pub(super) fn keep_visible(&mut self, path: &Path, reason: &'static str) {
        let Some(resolved) = resolve_existing(path) else { return };
        if self.get_access(&resolved) == Access::Private && !self.by_path.contains_key(&resolved) {
            self.set_access(path, Access::ReadOnly, reason);
        } else if resolved != path && self.get_access(path) == Access::Private {
            self.aliases.insert(path.to_owned(), resolved);
        }
    }

    /// Makes a writable path read-only, and leaves any other as it is.
    pub(super) fn protect(&mut self, path: &Path, reason: &'static str) {
        self.restrict(path, Rule { access: Access::ReadOnly, reason }, |access| access == Access::Writable);
    }

    /// Hides a path together with everything that earlier rules made visible inside it.
    pub(super) fn hide(&mut self, path: &Path, reason: &'static str) {
        if let Some(resolved) = resolve_existing(path) {
            self.by_path.retain(|other, _| !other.starts_with(&resolved));
        }
        self.restrict(path, Rule { access: Access::Hidden, reason }, Access::is_visible);
    }

    /// Replaces a writable directory with an empty one.
    pub(super) fn make_private(&mut self, path: &Path, reason: &'static str) {
        self.restrict(path, Rule { access: Access::Private, reason }, |access| access == Access::Writable);
    }

    fn restrict(&mut self, path: &Path, rule: Rule, applies_to: fn(Access) -> bool) {
        let Some(resolved) = resolve_existing(path) else {
            if applies_to(self.get_access(path)) {
                self.absent.insert(path.to_owned(), rule);
            }
            return;
        };
        if applies_to(self.get_access(&resolved)) {
            self.pin_parents(&resolved);
            self.by_path.insert(resolved, rule);
        }
    }

    /// A directory with a rule of its own cannot be renamed, so no other can be put in its place.
    fn pin_parents(&mut self, path: &Path) {
        let Some(parent) = path.parent() else { return };
        let (rule_path, rule) = self.find_rule(parent);
        if rule.access == Access::Writable {
            let parents: Vec<_> = parent.ancestors().take_while(|ancestor| *ancestor != rule_path).collect();
            self.by_path.extend(parents.into_iter().map(|parent| (parent.to_owned(), rule)));
        }
    }
}

/// Most listed paths do not exist, which one `stat` finds faster than `realpath` does.
pub(super) fn resolve_existing(path: &Path) -> Option<PathBuf> {
    path.exists().then(|| fs::canonicalize(path).ok()).flatten()
}

pub(super) fn resolve_existing_prefix(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|ancestor| {
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(fs::canonicalize(ancestor).ok()?.components().chain(rest.components()).collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}
