//! The shell alias that starts an agent under `sp run`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sealpoint_platform::TERMINAL_STARTS_LOGIN_SHELL;

use crate::files::{get_home_directory, resolve_directory, shell_quote};

/// Returns `None` for an unsupported shell.
pub(super) fn find_startup_file() -> Result<Option<PathBuf>> {
    let shell = std::env::var_os("SHELL").unwrap_or_else(|| "bash".into());
    Ok(match Path::new(&shell).file_name().and_then(|name| name.to_str()) {
        Some("bash") => Some(find_bash_startup_file(&get_home_directory()?, TERMINAL_STARTS_LOGIN_SHELL)),
        Some("zsh") => Some(resolve_directory("ZDOTDIR", "")?.join(".zshrc")),
        Some("fish") => Some(resolve_directory("XDG_CONFIG_HOME", ".config")?.join("fish/config.fish")),
        _ => None,
    })
}

/// A login shell reads only the first profile that exists, so a new one must not shadow another.
fn find_bash_startup_file(home_directory: &Path, is_login_shell: bool) -> PathBuf {
    let names: &[&str] =
        if is_login_shell { &[".bash_profile", ".bash_login", ".profile"] } else { &[".bashrc"] };
    home_directory.join(names.iter().find(|name| home_directory.join(name).exists()).unwrap_or(&names[0]))
}

/// Whether the user has defined another alias for `command`, which the managed one would override.
pub(super) fn has_user_alias(text: &str, command: &str) -> bool {
    let defines_alias = |line: &str| {
        line.split([' ', '\t', '=']).filter(|word| !word.is_empty()).take(2).eq(["alias", command])
    };
    text.lines().any(|line| defines_alias(line) && !is_managed_line(line, command))
}

pub(super) fn has_managed_alias(text: &str, command: &str) -> bool {
    text.lines().any(|line| is_managed_line(line, command))
}

pub(super) fn add_alias(text: &str, command: &str, executable: &str) -> String {
    let run = format!("{} run -- {command}", shell_quote(executable));
    let line = format!("alias {command}={} {}\n", shell_quote(&run), format_marker(command));
    if has_managed_alias(text, command) {
        let update_line = |old: &str| {
            if is_managed_line(old, command) && old.trim() != line.trim() { line.clone() } else { old.into() }
        };
        return text.split_inclusive('\n').map(update_line).collect();
    }
    [text, if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }, &line].concat()
}

pub(super) fn remove_alias(text: &str, command: &str) -> String {
    text.split_inclusive('\n').filter(|line| !is_managed_line(line, command)).collect()
}

fn is_managed_line(line: &str, command: &str) -> bool {
    line.trim_end().ends_with(&format_marker(command))
}

fn format_marker(command: &str) -> String {
    format!("# added by sp setup {command}")
}

#[cfg(test)]
mod tests {
    use super::find_bash_startup_file;

    #[test]
    fn login_shell_uses_first_existing_profile() {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path();
        assert_eq!(find_bash_startup_file(home, true), home.join(".bash_profile"));
        std::fs::write(home.join(".profile"), "").unwrap();
        assert_eq!(find_bash_startup_file(home, true), home.join(".profile"));
        assert_eq!(find_bash_startup_file(home, false), home.join(".bashrc"));
    }
}
