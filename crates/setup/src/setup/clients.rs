//! The supported agents and their config locations.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use strum::{IntoEnumIterator, VariantNames};

use crate::files::{get_home_directory, resolve_directory};

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Client {
    ClaudeCode,
    Codex,
    Cursor,
    #[strum(serialize = "vscode")]
    VsCode,
    Gemini,
    ClaudeDesktop,
}

impl Client {
    pub const NAMES: &[&str] = Self::VARIANTS;

    /// Matches the name, title or command, ignoring case and non-letters.
    pub fn from_name(name: &str) -> Option<Self> {
        let normalize =
            |name: &str| name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
        let matches_name = |client: &Self| {
            let mut names = [client.name(), client.title()].into_iter().chain(client.command());
            names.any(|candidate| normalize(candidate) == normalize(name))
        };
        Self::iter().find(matches_name)
    }

    /// Lists the clients that have a config file or a command on `PATH`.
    pub fn list_installed() -> Vec<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let is_on_path = |command| env::split_paths(&path).any(|directory| directory.join(command).is_file());
        let is_installed = |client: &Self| {
            client
                .list_existing_configs()
                .is_ok_and(|paths| paths.iter().any(|path| client.is_identified_by(path)))
                || client.command().is_some_and(is_on_path)
        };
        Self::iter().filter(is_installed).collect()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::VsCode => "VS Code",
            Self::Gemini => "Gemini CLI",
            Self::ClaudeDesktop => "Claude Desktop",
        }
    }

    /// The user-level and project-level config files that exist.
    pub fn list_existing_configs(self) -> Result<Vec<PathBuf>> {
        let project_configs: &[&str] = match self {
            Self::ClaudeCode => &[".mcp.json"],
            Self::Codex => &[".codex/config.toml"],
            Self::Cursor => &[".cursor/mcp.json"],
            Self::VsCode => &[".vscode/mcp.json", ".mcp.json"],
            Self::Gemini => &[".gemini/settings.json"],
            Self::ClaudeDesktop => &[],
        };
        let mut paths = vec![self.config_path()?];
        for path in project_configs {
            paths.push(std::path::absolute(path)?);
        }
        paths.retain(|path| path.is_file());
        paths.dedup_by_key(|path| path.canonicalize().ok());
        Ok(paths)
    }

    /// Several clients read `.mcp.json`, so it does not show that VS Code is installed.
    fn is_identified_by(self, config_path: &Path) -> bool {
        self != Self::VsCode || !config_path.ends_with(".mcp.json")
    }

    /// The terminal command, if the client has one.
    pub(crate) fn command(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some("claude"),
            Self::Codex => Some("codex"),
            Self::Cursor => Some("cursor-agent"),
            Self::Gemini => Some("gemini"),
            Self::VsCode | Self::ClaudeDesktop => None,
        }
    }

    /// The user-level config, which applies to every project.
    pub(crate) fn config_path(self) -> Result<PathBuf> {
        let get_config_directory =
            || dirs::config_dir().ok_or_else(|| anyhow!("HOME is not set. Set it to your home directory"));
        Ok(match self {
            Self::ClaudeCode => resolve_directory("CLAUDE_CONFIG_DIR", "")?.join(".claude.json"),
            Self::Codex => resolve_directory("CODEX_HOME", ".codex")?.join("config.toml"),
            Self::Cursor => get_home_directory()?.join(".cursor/mcp.json"),
            Self::VsCode => get_config_directory()?.join("Code/User/mcp.json"),
            Self::Gemini => resolve_directory("GEMINI_CLI_HOME", "")?.join(".gemini/settings.json"),
            Self::ClaudeDesktop => get_config_directory()?.join("Claude/claude_desktop_config.json"),
        })
    }

    /// The key path of Sealpoint's entry in the config.
    pub(crate) fn entry_path(self) -> [&'static str; 2] {
        let table = match self {
            Self::Codex => "mcp_servers",
            Self::VsCode => "servers",
            _ => "mcpServers",
        };
        [table, "sealpoint"]
    }
}
