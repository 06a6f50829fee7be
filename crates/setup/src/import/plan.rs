//! Computes the changes that an import would make to a vault.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use sealpoint_credentials::{
    Descriptor, create_key, find_scheme_for_secret, parse_binding, schemes::aws_sigv4, validate_secret,
};
use sealpoint_vault::{Change, Contents, CredentialSecret, Key, KeyInfo, PerCall, SshHost};

use super::findings::{Destination, DetectedSecret, Findings, Skipped};

/// The command-line options of `sp import`.
#[derive(Default)]
pub struct ImportOptions {
    /// Pairs of a label in the file and the `HOST[:PORT][/PATH][#SCHEME]` to bind its key to.
    pub hosts: Vec<(String, String)>,
    /// Applies to `hosts`.
    pub plain_http: bool,
    /// Applies to `hosts`.
    pub ca: Option<String>,
    /// Labels to exclude.
    pub skip: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    pub keys: Vec<PlannedKey>,
    /// Each SSH host, and whether it is new.
    pub hosts: Vec<(SshHost, bool)>,
    pub skipped: Vec<Skipped>,
    /// Labels that were skipped only because they need `--host`.
    pub missing_host: Vec<String>,
    pub notes: Vec<String>,
}

pub struct PlannedKey {
    /// Where the value occurs in the file.
    pub locations: Vec<String>,
    pub key: Key,
    /// False if the vault already has this value.
    pub is_new: bool,
    /// The value must stay in the file, because a skipped entry uses it.
    pub keeps_plaintext: bool,
}

/// Builds a [`Plan`], tracking the values, names and variables in use.
pub(super) struct Planner<'a> {
    pub(super) plan: Plan,
    stored: HashMap<String, &'a Key>,
    planned: HashMap<String, usize>,
    names: HashSet<String>,
    /// The last numeric suffix used for each base name.
    name_suffixes: HashMap<String, usize>,
    /// Maps each environment variable to the key that sets it.
    variables: HashMap<String, String>,
}

impl ImportOptions {
    /// Rejects unknown labels, so that a mistyped `--skip` does not import the key.
    pub(super) fn check_labels<'a>(&self, known: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
        for label in self.hosts.iter().map(|(label, _)| label).chain(&self.skip) {
            let is_known = known.clone().any(|known| known.eq_ignore_ascii_case(label));
            ensure!(
                is_known,
                "the file has nothing called {label} to import. Leave the option out to see what it has"
            );
        }
        Ok(())
    }

    fn get_hosts(&self, label: &str) -> impl Iterator<Item = &String> {
        self.hosts.iter().filter(|(name, _)| name.eq_ignore_ascii_case(label)).map(|(_, host)| host)
    }

    pub(super) fn is_skipped(&self, label: &str) -> bool {
        self.skip.iter().any(|skipped| skipped.eq_ignore_ascii_case(label))
    }
}

impl Plan {
    /// Empty if the vault already contains everything.
    pub fn to_changes(&self) -> Vec<Change> {
        let keys = self
            .keys
            .iter()
            .filter(|planned_key| planned_key.is_new)
            .map(|new| Change::AddKey(new.key.clone()));
        let hosts =
            self.hosts.iter().filter(|(_, is_new)| *is_new).map(|(new, _)| Change::AddHost(new.clone()));
        keys.chain(hosts).collect()
    }
}

impl<'a> Planner<'a> {
    pub(super) fn new(contents: &'a Contents) -> Self {
        let keys = &contents.keys;
        let variables = |key: &'a Key| key.info.env.iter().map(|name| (name.clone(), key.info.name.clone()));
        Self {
            plan: Plan::default(),
            stored: keys.iter().map(|key| (dedup_key(&key.secret, &key.info.ssh_public), key)).collect(),
            planned: HashMap::new(),
            names: keys.iter().map(|key| key.info.name.clone()).collect(),
            name_suffixes: HashMap::new(),
            variables: keys.iter().flat_map(variables).collect(),
        }
    }

    pub(super) fn add_findings(&mut self, findings: &Findings, options: &ImportOptions) -> Result<()> {
        options.check_labels(findings.secrets.iter().map(|found| &found.label))?;
        self.plan.skipped.clone_from(&findings.skipped);
        let mut plaintext_required: Vec<_> = findings.plaintext_required.iter().collect();
        for found in &findings.secrets {
            plaintext_required.extend((!self.add_secret(found, options)?).then_some(found));
        }
        plaintext_required.into_iter().for_each(|found| self.keep_plaintext(found));
        Ok(())
    }

    pub(super) fn skip(&mut self, location: &str, reason: impl ToString) {
        self.plan.skipped.push(Skipped { location: location.into(), reason: reason.to_string() });
    }

    /// Returns the index in the plan of a value that is already planned or stored.
    pub(super) fn find_existing(
        &mut self,
        secret: &CredentialSecret,
        ssh_public: &Option<String>,
    ) -> Option<usize> {
        let key_id = dedup_key(secret, ssh_public);
        self.planned
            .get(&key_id)
            .copied()
            .or_else(|| Some(self.push_key((*self.stored.get(&key_id)?).clone(), false)))
    }

    /// Adds a key under a valid, unused name derived from `draft.name`, and returns its index.
    pub(super) fn add_key(&mut self, mut draft: KeyInfo, secret: CredentialSecret) -> usize {
        let normalized = draft.name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let base_name = Some(normalized[..normalized.len().min(56)].trim_matches('-'))
            .filter(|base_name| !base_name.is_empty());
        let base_name = base_name.unwrap_or("key");
        let suffix = self.name_suffixes.entry(base_name.into()).or_insert(1);
        draft.name = base_name.into();
        while !self.names.insert(draft.name.clone()) {
            *suffix += 1;
            draft.name = format!("{base_name}-{suffix}");
        }
        self.push_key(create_key(draft, secret), true)
    }

    fn push_key(&mut self, key: Key, is_new: bool) -> usize {
        let index = self.plan.keys.len();
        self.planned.insert(dedup_key(&key.secret, &key.info.ssh_public), index);
        self.plan.keys.push(PlannedKey { locations: Vec::new(), key, is_new, keeps_plaintext: false });
        index
    }

    /// Returns false if the secret is skipped.
    fn add_secret(&mut self, found: &DetectedSecret, options: &ImportOptions) -> Result<bool> {
        let DetectedSecret { label, location, secret, .. } = found;
        let index = if options.is_skipped(label) {
            Err("left out with --skip".into())
        } else if let Some(index) = self.find_existing(secret, &None) {
            self.merge_duplicate(index, found, options)?.map(|()| index)
        } else if let Err(error) = validate_secret(get_descriptor(secret)?, secret) {
            Err(error.to_string())
        } else {
            let draft =
                build_key_info(found, options)?.inspect_err(|_| self.plan.missing_host.push(label.clone()));
            draft.map(|draft| self.add_key(draft, secret.clone()))
        };
        match &index {
            Ok(index) => self.record_location(*index, found),
            Err(reason) => self.skip(location, reason),
        }
        Ok(index.is_ok())
    }

    /// Handles another occurrence of a known value, which may need an additional binding.
    fn merge_duplicate(
        &mut self,
        index: usize,
        found: &DetectedSecret,
        options: &ImportOptions,
    ) -> Result<Result<(), String>> {
        let PlannedKey { key: Key { info, .. }, is_new, .. } = &mut self.plan.keys[index];
        let Ok(mut draft) = build_key_info(found, options)? else { return Ok(Ok(())) };
        draft.bindings.retain(|new| {
            !info.bindings.iter().any(|old| old.covers_origin(&new.origin) && old.covers_path(&new.path))
        });
        let is_preset_default = matches!(found.destination, Destination::Service(_))
            && options.get_hosts(&found.label).next().is_none();
        match draft.bindings.first() {
            Some(_) if *is_new && draft.ca == info.ca => {
                info.bindings.extend(draft.bindings);
                info.per_call = if info.per_call == PerCall::Never { draft.per_call } else { info.per_call };
            }
            // Bindings that the operator has customized are not reset to the preset's.
            Some(missing) if !is_preset_default => {
                let name = &info.name;
                return Ok(Err(format!(
                    "it is the key {name}, which does not go to {missing}. See `sp key edit {name} --host`"
                )));
            }
            _ => {}
        }
        Ok(Ok(()))
    }

    /// Excludes the value from replacement, which affects every occurrence and cannot be reversed.
    fn keep_plaintext(&mut self, found: &DetectedSecret) {
        if let Some(&index) = self.planned.get(&dedup_key(&found.secret, &None)) {
            let planned_key = &mut self.plan.keys[index];
            planned_key.keeps_plaintext = true;
            let (name, location) = (&planned_key.key.info.name, &found.location);
            self.plan.notes.push(format!(
                "The value of {name} has to stay in the file as plain text: {location} needs it."
            ));
        }
    }

    fn record_location(&mut self, index: usize, found: &DetectedSecret) {
        let Plan { keys, notes, .. } = &mut self.plan;
        let PlannedKey { locations, key: Key { info, secret }, is_new, .. } = &mut keys[index];
        let (name, label) = (&info.name, &found.label);
        if locations.is_empty() && *is_new {
            notes.extend(match &found.destination {
                _ if aws_sigv4::has_session_token(secret) => Some(format!(
                    "{name} is temporary. Once it expires, renew it with `sp key rotate {name}`."
                )),
                Destination::Service(preset) => preset
                    .model_warning(name)
                    .map(|warning| format!("{warning} `--skip {label}` leaves it out.")),
                Destination::Explicit(_) => {
                    Some(format!("The agent itself calls the server {label}, so it must run under `sp run`."))
                }
                Destination::Unknown(_) => None,
            });
        }
        locations.push(found.location.clone());
        let Some(variable) = found.variable.as_ref().filter(|_| *is_new) else { return };
        match self.variables.get(variable) {
            Some(owner) if owner == name => {}
            Some(owner) => notes.push(format!(
                "`sp run` sets {variable} for the key {owner}, not for {name}. If this value replaces that one, \
                 use `sp key rotate {owner}` instead."
            )),
            None => {
                self.variables.insert(variable.clone(), name.clone());
                info.env.push(variable.clone());
            }
        }
    }
}

/// Returns the new key's metadata or the reason to skip it. The outer error is an invalid `--host`.
fn build_key_info(found: &DetectedSecret, options: &ImportOptions) -> Result<Result<KeyInfo, String>> {
    let DetectedSecret { label, account, secret, destination, .. } = found;
    let mut draft = match destination {
        Destination::Service(preset) => {
            let name = account.iter().fold(preset.name.clone(), |name, account| format!("{name}-{account}"));
            KeyInfo { env: Vec::new(), ..preset.to_key_info(&name, &[]) }
        }
        Destination::Explicit(binding) => KeyInfo { bindings: vec![binding.clone()], ..KeyInfo::new(label) },
        Destination::Unknown(_) => KeyInfo::new(&extract_service_name(label)),
    };
    let auth = if draft.bindings.is_empty() { get_descriptor(secret)?.name } else { draft.auth() };
    let mut explicit_bindings = Vec::new();
    for host in options.get_hosts(label) {
        match parse_binding(host, auth, options.plain_http) {
            Ok(binding) => explicit_bindings.push(binding),
            Err(error) => bail!("--host {label}: {error}"),
        }
    }
    if !explicit_bindings.is_empty() {
        (draft.bindings, draft.ca) = (explicit_bindings, options.ca.clone());
    } else if let Destination::Unknown(reason) = destination {
        return Ok(Err(format!("{reason}. If it is an API key, add --host {label}=HOST")));
    }
    Ok(Ok(draft))
}

/// The default scheme for a credential with the fields of `secret`.
fn get_descriptor(secret: &CredentialSecret) -> Result<&'static Descriptor> {
    Ok(find_scheme_for_secret(secret).context("no auth scheme declares the fields of this key")?.descriptor())
}

/// Strips generic words from `label`: `ACME_API_KEY` gives `ACME`.
fn extract_service_name(label: &str) -> String {
    let is_generic = |word: &&str| ["API", "KEY", "TOKEN", "SECRET", "ACCESS", "ID"].contains(word);
    let upper = label.to_ascii_uppercase();
    let words: Vec<_> = upper.split(['_', '-', '.']).filter(|word| !is_generic(word)).collect();
    if words.is_empty() { upper } else { words.join("-") }
}

/// Equal for two keys exactly when they are interchangeable.
fn dedup_key(secret: &CredentialSecret, ssh_public: &Option<String>) -> String {
    match (ssh_public, secret) {
        // Omits the public key's comment.
        (Some(public), _) => public.split(' ').take(2).collect(),
        (None, secret) => secret_values(secret).collect::<Vec<_>>().join("\n"),
    }
}

/// The parts of a credential that a file may contain. Includes the AWS access key ID, which selects the key.
pub(super) fn secret_values(secret: &CredentialSecret) -> impl Iterator<Item = &str> {
    secret.fields().map(|(_, value)| value.expose())
}
