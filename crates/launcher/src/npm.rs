//! Gives npm a token setting. It reads no token variable by itself, and without a token it will not publish.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use sealpoint_credentials::to_optional_placeholder;
use sealpoint_vault::KeyInfo;

const TOKEN_VARIABLE: &str = "NPM_TOKEN";
const GLOBAL_CONFIG_VARIABLE: &str = "NPM_CONFIG_GLOBALCONFIG";
/// The settings that move the global configuration file.
const LOCATION_SETTINGS: [&str; 2] = ["prefix", "globalconfig"];
const CREDENTIAL_SETTINGS: [&str; 2] = ["_auth", "_password"];

/// Sets a token for each host of the key that has the variable `NPM_TOKEN`.
pub(crate) fn configure_npm<'a>(
    command: &mut Command,
    mut keys: impl Iterator<Item = &'a KeyInfo>,
    session_directory: &Path,
) -> io::Result<()> {
    let Some(key) = keys.find(|key| key.env.iter().any(|name| name == TOKEN_VARIABLE)) else { return Ok(()) };
    // npm sends the token with every request, and public installs must still work during a lock.
    let token = to_optional_placeholder(&key.placeholder);
    let settings: Vec<_> = key.bindings.iter().map(|binding| format!("//{binding}/:_authToken")).collect();
    command.envs(settings.iter().map(|setting| (format!("npm_config_{setting}"), &token)));
    // dash drops variables with such names, so the settings also go in a copy of the global configuration.
    if let Some(global_config) = read_global_config() {
        let lines: String = settings.iter().map(|setting| format!("{setting}={token}\n")).collect();
        let path = session_directory.join("npmrc");
        fs::write(&path, format!("{global_config}\n{lines}"))?;
        command.env(GLOBAL_CONFIG_VARIABLE, path);
    }
    Ok(())
}

/// Returns an empty text if npm has no global configuration, and `None` if its location is uncertain or it
/// holds a credential, which must not be copied.
fn read_global_config() -> Option<String> {
    let is_location_variable = |name: &str| {
        let name = name.to_ascii_lowercase();
        LOCATION_SETTINGS.contains(&name.strip_prefix("npm_config_").unwrap_or(&name))
    };
    let user_config = env::home_dir().and_then(|home| fs::read_to_string(home.join(".npmrc")).ok());
    if env::vars_os().any(|(name, _)| is_location_variable(&name.to_string_lossy()))
        || user_config.is_some_and(|text| LOCATION_SETTINGS.iter().any(|setting| text.contains(setting)))
    {
        return None;
    }
    let search_path = env::var_os("PATH")?;
    let node =
        env::split_paths(&search_path).map(|directory| directory.join("node")).find(|path| path.is_file())?;
    // Homebrew's prefix is that of the link, and other installations' is that of its target.
    let paths = [to_config_path(&node.canonicalize().ok()?)?, to_config_path(&node)?];
    let Some(path) = paths.iter().find(|path| path.exists()) else { return Some(String::new()) };
    fs::read_to_string(path)
        .ok()
        .filter(|text| !CREDENTIAL_SETTINGS.iter().any(|setting| text.contains(setting)))
}

/// `None` for a version manager's shim.
fn to_config_path(node: &Path) -> Option<PathBuf> {
    let prefix = node.ends_with("bin/node").then_some(node)?.ancestors().nth(2)?;
    let is_system_prefix = prefix == Path::new("/usr");
    Some(if is_system_prefix { "/etc/npmrc".into() } else { prefix.join("etc/npmrc") })
}
