//! Imports an SSH config's hosts, identity files and `known_hosts` pins, without contacting any host.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail, ensure};
use sealpoint_credentials::schemes::ssh::create_key_info;
use sealpoint_crypto::Secret;
use sealpoint_ssh::{Address, HostKeyPins, KeyError, StoredKey};
use sealpoint_vault::{Contents, SshHost, validate_name};

use super::{
    plan::{ImportOptions, Planner},
    ssh_config::{self, Settings, SshConfig},
};
use crate::files::{self, TextFile, display_path};

/// Prompts for the passphrase of a key file.
pub type PassphrasePrompt<'a> = &'a dyn Fn(&Path) -> Result<Secret>;

/// Used if the config has no `IdentityFile`.
const DEFAULT_IDENTITY_FILES: [&str; 3] = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];
/// Their entries often omit `User`, because git remote URLs include `git@`.
const GIT_HOSTS: [&str; 5] = ["github.com", "ssh.github.com", "gitlab.com", "bitbucket.org", "codeberg.org"];

struct Importer<'a, 'v> {
    config: &'a SshConfig,
    contents: &'a Contents,
    options: &'a ImportOptions,
    prompt: PassphrasePrompt<'a>,
    planner: &'a mut Planner<'v>,
    /// The key name or error for each identity file, so that each is opened once.
    keys: HashMap<PathBuf, Result<String, String>>,
    /// For each visited alias, whether it is stored or planned.
    visited: HashMap<String, bool>,
}

pub(super) fn plan_hosts(
    file: &TextFile,
    contents: &Contents,
    options: &ImportOptions,
    prompt: PassphrasePrompt,
    planner: &mut Planner,
) -> Result<()> {
    let config = &SshConfig::read(file)?;
    options.check_labels(config.aliases.iter())?;
    planner.plan.skipped.clone_from(&config.skipped);
    let (keys, visited) = Default::default();
    let mut importer = Importer { config, contents, options, prompt, planner, keys, visited };
    for alias in &config.aliases {
        importer.import_host(alias, 1);
    }
    Ok(())
}

impl Importer<'_, '_> {
    fn import_host(&mut self, alias: &str, depth: usize) -> bool {
        if let Some(&is_imported) = self.visited.get(alias) {
            return is_imported;
        }
        // Inserted before recursing, to stop `ProxyJump` cycles.
        self.visited.insert(alias.into(), false);
        match self.resolve_host(alias, depth) {
            Ok(host) => {
                self.planner.plan.hosts.push(host);
                self.visited.insert(alias.into(), true);
            }
            Err(reason) => self.planner.skip(&format!("Host {alias}"), format!("{reason:#}")),
        }
        self.visited[alias]
    }

    /// Returns the host and whether it is new to the vault.
    fn resolve_host(&mut self, alias: &str, depth: usize) -> Result<(SshHost, bool)> {
        ensure!(!self.options.is_skipped(alias), "left out with --skip");
        validate_name(alias)?;
        let settings = self.config.settings(alias);
        ensure!(settings.first("proxycommand").is_none(), "the gateway runs no ProxyCommand. Use ProxyJump");
        let address = resolve_address(alias, &settings)?;
        if let Ok(stored) = self.contents.host(alias) {
            let is_same =
                (&stored.user, &stored.host, stored.port) == (&address.user, &address.host, address.port);
            ensure!(is_same, "the vault has another host of that name. See `sp host list`");
            // The identity file is not needed, and may have been deleted after an earlier import.
            return Ok((stored.clone(), false));
        }
        let jump = settings.first("proxyjump");
        if let Some(jump) = jump {
            let is_defined = self.config.aliases.iter().any(|other| other == jump);
            ensure!(
                is_defined,
                "its ProxyJump must name one Host of this config. Give each hop a Host of its own"
            );
            ensure!(
                depth < SshHost::MAX_HOPS && self.import_host(jump, depth + 1),
                "its jump host {jump} is not imported"
            );
        }
        let expand = |text: &str| {
            ssh_config::expand_home(
                &text.replace("%h", &address.host).replace("%r", &address.user).replace("%n", alias),
            )
        };
        let mut identity_files: Vec<_> = settings.all("identityfile").map(|words| &*words[0]).collect();
        if identity_files.is_empty() {
            identity_files = DEFAULT_IDENTITY_FILES.into();
        }
        // A `.pub` identity file refers to the matching private key.
        let paths = identity_files
            .iter()
            .map(|name| expand(name.trim_end_matches(".pub")))
            .collect::<Result<Vec<_>>>()?;
        let path = paths.iter().find(|path| path.is_file());
        let key = self.get_key_name(
            path.ok_or_else(|| anyhow!("there is no key file at {}", display_path(&paths[0])))?,
        )?;

        let known_hosts_address = match settings.first("hostkeyalias") {
            Some(name) => Address::new(&address.user, name, Address::DEFAULT_PORT),
            None => address.clone(),
        };
        let pins = match settings.all("userknownhostsfile").next() {
            Some(names) => {
                let files = names.iter().filter_map(|name| TextFile::read(&expand(name).ok()?).ok());
                HostKeyPins::from_known_hosts_text(
                    &files.map(|file| file.text + "\n").collect::<String>(),
                    &known_hosts_address,
                )
            }
            None => HostKeyPins::from_known_hosts(&known_hosts_address),
        };
        let jump_option = jump.map(|jump| format!(" --jump {jump}")).unwrap_or_default();
        ensure!(
            !pins.is_empty(),
            "known_hosts has no key for it. Check and pin one with `sp host add {alias} {address} --key {key}{jump_option}`"
        );
        Ok((address.into_ssh_host(alias, &key, pins, jump.map(String::from)), true))
    }

    fn get_key_name(&mut self, path: &Path) -> Result<String> {
        if !self.keys.contains_key(path) {
            let name = self.import_key(path).map_err(|reason| format!("{}: {reason:#}", display_path(path)));
            self.keys.insert(path.into(), name);
        }
        self.keys[path].clone().map_err(|reason| anyhow!(reason))
    }

    fn import_key(&mut self, path: &Path) -> Result<String> {
        let (text, name) =
            (TextFile::read(path)?.text, path.file_name().unwrap_or_default().to_string_lossy());
        let StoredKey { secret, public_key } = match StoredKey::import(&name, &text, None) {
            Err(KeyError::NeedsPassphrase) => StoredKey::import(&name, &text, Some(&(self.prompt)(path)?))?,
            result => result?,
        };
        let draft = create_key_info(&name, public_key);
        let known = self.planner.find_existing(&secret, &draft.ssh_public);
        let index = known.unwrap_or_else(|| self.planner.add_key(draft, secret));
        let planned_key = &mut self.planner.plan.keys[index];
        planned_key.locations.push(files::display_path(path));
        Ok(planned_key.key.info.name.clone())
    }
}

fn resolve_address(alias: &str, settings: &Settings) -> Result<Address> {
    let get_login_name = || std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).ok();
    let host = settings.first("hostname").unwrap_or("%h").replace("%h", alias);
    let default_user = GIT_HOSTS.iter().any(|known| host.eq_ignore_ascii_case(known)).then_some("git");
    let Some(user) = settings.first("user").or(default_user).map(String::from).or_else(get_login_name) else {
        bail!("it has no User line, and USER is not set");
    };
    let port = settings.first("port").map_or(Ok(Address::DEFAULT_PORT), str::parse);
    Ok(Address::new(&user, &host, port.map_err(|_| anyhow!("its Port is not a number up to 65535"))?))
}
