//! Presets for well-known services, loaded from `presets.toml`.

mod history;

use std::{collections::HashMap, sync::LazyLock};

pub use history::find_earlier_version;
use sealpoint_vault::{Binding, KeyInfo, PerCall};
use serde::{Deserialize, Serialize};

use crate::{DEFAULT_AUTH, contains_placeholder, parse_binding};

/// With fewer characters after a prefix, a value is treated as an ordinary word.
const MIN_RANDOM_LENGTH: usize = 16;

static PRESETS: LazyLock<Presets> = LazyLock::new(|| {
    toml_edit::de::from_str(include_str!("../../presets.toml"))
        .expect("presets.toml is validated by a unit test")
});

static PRESETS_BY_HOST: LazyLock<HashMap<&str, &Preset>> = LazyLock::new(|| {
    let list_hosts = |preset: &'static Preset| {
        preset.hosts.iter().filter_map(move |host| Some((host.split(['/', '#']).next()?, preset)))
    };
    list_presets().iter().flat_map(list_hosts).collect()
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Presets {
    shared_prefixes: Vec<String>,
    shared_variables: Vec<String>,
    hex_digit_counts: HashMap<String, usize>,
    preset: Vec<Preset>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    pub name: String,
    pub category: String,
    /// Each as `HOST[/PATH]#SCHEME`.
    pub hosts: Vec<String>,
    /// The subset of `hosts` that also accepts unauthenticated requests.
    #[serde(default)]
    pub public: Vec<String>,
    #[serde(default)]
    pub env: Vec<String>,
    /// Token prefixes.
    #[serde(default)]
    pub prefixes: Vec<String>,
    #[serde(default)]
    pub per_call: PerCall,
    /// The agent that uses this key for its model API.
    pub agent: Option<String>,
    /// Path patterns of the reads that are sent as POST.
    #[serde(default)]
    pub reads: Vec<String>,
    /// Whether a GET can call any operation, so that only `reads` are reads.
    #[serde(default)]
    pub ignores_method: bool,
    /// The operations whose result outlives a lock, each as `METHOD /PATH/SUFFIX`.
    #[serde(default)]
    pub creates_access: Vec<String>,
    /// The names of such GraphQL mutations.
    #[serde(default)]
    pub creates_access_mutations: Vec<String>,
    /// A query or form parameter in which clients also send the token.
    pub token_parameter: Option<String>,
    /// The provider's documentation and client packages for this entry.
    pub sources: Vec<String>,
}

pub fn list_presets() -> &'static [Preset] {
    &PRESETS.preset
}

pub fn find_by_name(name: &str) -> Option<&'static Preset> {
    list_presets().iter().find(|preset| preset.name.eq_ignore_ascii_case(name))
}

/// Finds the preset that covers `host`, given as `HOST[:PORT][/PATH]`.
pub fn find_by_host(host: &str) -> Option<&'static Preset> {
    let origin = parse_binding(host, DEFAULT_AUTH, false).ok()?.origin;
    list_presets()
        .iter()
        .find(|preset| preset.bindings().iter().any(|binding| binding.covers_origin(&origin)))
}

/// Finds the service that a request with `key` reaches at `host`. A self-hosted one is recognized by the key's
/// token prefix or variables.
pub fn find_service(host: &str, key: &KeyInfo) -> Option<&'static Preset> {
    (PRESETS_BY_HOST.get(host).copied())
        .or_else(|| find_by_unique_prefix(find_longest_prefix(&key.placeholder)?))
        .or_else(|| key.env.iter().find_map(|variable| find_by_variable(variable)))
}

/// Whether `host` has a preset whose paths exclude `path`, as with the website beside an API.
pub fn is_outside_api(host: &str, path: &str) -> bool {
    PRESETS_BY_HOST.get(host).is_some_and(|preset| {
        !preset.bindings().iter().any(|binding| binding.origin.host == host && binding.covers_path(path))
    })
}

pub(crate) fn get_hex_digit_count(prefix: &str) -> Option<usize> {
    PRESETS.hex_digit_counts.get(prefix).copied()
}

fn parse_host(host: &str) -> Binding {
    parse_binding(host, DEFAULT_AUTH, false).expect("preset hosts are validated by a unit test")
}

pub(crate) fn is_variable_unused(variable: &str, keys: &[KeyInfo]) -> bool {
    !keys.iter().flat_map(|key| &key.env).any(|taken| taken == variable)
}

impl Preset {
    /// Builds the metadata of a new key, omitting variables that `others` use.
    pub fn to_key_info(&self, name: &str, others: &[KeyInfo]) -> KeyInfo {
        KeyInfo {
            bindings: self.bindings(),
            per_call: self.per_call,
            env: self.env.iter().filter(|variable| is_variable_unused(variable, others)).cloned().collect(),
            ..KeyInfo::new(name)
        }
    }

    pub fn bindings(&self) -> Vec<Binding> {
        let parse = |host: &String| {
            let binding = parse_host(host);
            Binding { public: self.public.contains(&binding.origin.host), ..binding }
        };
        self.hosts.iter().map(parse).collect()
    }

    /// Returns a warning if an agent may need this key to reach its model API.
    pub fn model_warning(&self, key: &str) -> Option<String> {
        self.agent.as_ref().map(|agent| {
            format!(
                "{agent} can use {key} for its own model. If yours does, a lock stops the agent too, and it \
                 must run under `sp run`."
            )
        })
    }

    /// The preset's name and the first word of each of its variables, such as `GH`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.list_unique_variables().filter_map(|name| name.split('_').next()).chain([&*self.name])
    }

    fn list_unique_variables(&self) -> impl Iterator<Item = &String> {
        self.env.iter().filter(|name| !PRESETS.shared_variables.contains(name))
    }

    pub fn is_named_in(&self, variable: &str) -> bool {
        self.names().any(|name| variable.split(['_', '-', '.']).any(|word| word.eq_ignore_ascii_case(name)))
    }

    pub fn matches_prefix(&self, value: &str) -> bool {
        self.prefixes.iter().any(|prefix| value.starts_with(prefix))
    }
}

/// Identifies the service of a variable and its value. A false match would send the key to the wrong host,
/// so a similar name or a shared prefix alone is not sufficient.
pub fn detect_preset(variable: &str, value: &str) -> Option<&'static Preset> {
    find_by_prefix(value).or_else(|| find_by_variable(variable)).or_else(|| {
        list_presets().iter().find(|preset| preset.matches_prefix(value) && preset.is_named_in(variable))
    })
}

pub fn find_by_variable(variable: &str) -> Option<&'static Preset> {
    let is_match =
        |name: &String| name.eq_ignore_ascii_case(variable) && !PRESETS.shared_variables.contains(name);
    list_presets().iter().find(|preset| preset.env.iter().any(is_match))
}

/// Returns the service of the first recognizable token in `text`.
pub fn scan_for_token(text: &str) -> Option<&'static Preset> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).find_map(find_by_prefix)
}

pub fn has_known_prefix(value: &str) -> bool {
    value.len() > MIN_RANDOM_LENGTH && find_longest_prefix(value).is_some()
}

fn find_by_prefix(value: &str) -> Option<&'static Preset> {
    if value.len() <= MIN_RANDOM_LENGTH || contains_placeholder(value) {
        return None;
    }
    let prefix = find_longest_prefix(value)?;
    let rest = &value[prefix.len()..];
    let looks_random = rest.len() >= MIN_RANDOM_LENGTH
        && rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    find_by_unique_prefix(prefix).filter(|_| looks_random)
}

fn find_by_unique_prefix(prefix: &str) -> Option<&'static Preset> {
    let contains_prefix = |prefixes: &[String]| prefixes.iter().any(|other| other == prefix);
    list_presets()
        .iter()
        .find(|preset| contains_prefix(&preset.prefixes) && !contains_prefix(&PRESETS.shared_prefixes))
}

pub(crate) fn find_longest_prefix(value: &str) -> Option<&'static str> {
    let prefixes = list_presets().iter().flat_map(|preset| &preset.prefixes).chain(&PRESETS.shared_prefixes);
    prefixes.map(String::as_str).filter(|prefix| value.starts_with(prefix)).max_by_key(|prefix| prefix.len())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const RANDOM_SUFFIX: &str = "7Hq2Zx9Lm4Vb8Nc1Rt6Yw3Pd5";

    #[test]
    fn presets_are_valid_and_have_unique_identifiers() {
        let mut seen = HashSet::new();
        for preset in list_presets() {
            sealpoint_vault::validate_name(&preset.name).unwrap();
            let bindings = preset.bindings();
            assert!(!bindings.is_empty() && preset.hosts.iter().all(|host| host.contains('#')));
            assert!(preset.public.iter().all(|host| bindings.iter().any(|bound| bound.origin.host == *host)));
            let is_source = |source: &String| source.starts_with("https://") || source.starts_with("pkg:");
            assert!(!preset.sources.is_empty() && preset.sources.iter().all(is_source));
            assert!(preset.reads.iter().all(|pattern| pattern.starts_with('/')), "{}", preset.name);
            for operation in &preset.creates_access {
                let (method, _) = operation.split_once(" /").unwrap();
                assert!(["GET", "POST", "PUT", "PATCH"].contains(&method), "{operation}");
            }
            let unique_prefixes =
                preset.prefixes.iter().filter(|prefix| !PRESETS.shared_prefixes.contains(prefix));
            for identifier in unique_prefixes.chain(&preset.env).chain([&preset.name]) {
                assert!(seen.insert(identifier), "{identifier} is in two presets");
            }
        }
    }

    #[test]
    fn similar_name_or_shared_prefix_alone_does_not_match() {
        let detect = |variable, prefix| {
            detect_preset(variable, &format!("{prefix}{RANDOM_SUFFIX}")).map(|preset| &*preset.name)
        };
        assert_eq!(detect("ANYTHING", "ghp_"), Some("github"));
        assert_eq!(detect("github_token", ""), Some("github"));
        assert_eq!(detect("MY_STRIPE_KEY", "sk_live_"), Some("stripe"));
        assert_eq!(detect("stripe-key", "sk_live_"), Some("stripe"));
        assert_eq!(detect("LOGIN_SECRET_KEY", "sk_live_"), None);
        assert_eq!(detect("GOOGLE_API_KEY", ""), None);
        assert_eq!(detect("AZURE_OPENAI_API_KEY", ""), None);
    }
}
