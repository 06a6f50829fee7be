//! Recognizes a key that has an earlier version of a preset.

use std::sync::LazyLock;

use sealpoint_vault::{Binding, KeyInfo};
use serde::Deserialize;

use super::{Preset, find_by_name, parse_host};

static HISTORY: LazyLock<History> = LazyLock::new(|| {
    toml_edit::de::from_str(include_str!("../../preset-history.toml"))
        .expect("preset-history.toml is validated by a unit test")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct History {
    version: Vec<PresetVersion>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PresetVersion {
    name: String,
    hosts: Vec<String>,
    env: Vec<String>,
}

/// Returns the current preset and the earlier version's variables. A key whose hosts the operator changed matches
/// nothing, so that a narrowed key is never widened again.
pub fn find_earlier_version(key: &KeyInfo) -> Option<(&'static Preset, &'static [String])> {
    let first_host = &key.bindings.first()?.origin.host;
    let has_binding = |host: &String| {
        let listed = parse_host(host);
        key.bindings.iter().any(|binding| Binding { public: listed.public, ..binding.clone() } == listed)
    };
    let version = HISTORY.version.iter().find(|version| {
        version.hosts.len() == key.bindings.len()
            && version.hosts.iter().any(|host| host.starts_with(first_host))
            && version.hosts.iter().all(has_binding)
    })?;
    Some((find_by_name(&version.name)?, &version.env))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_leads_to_its_preset() {
        for version in &HISTORY.version {
            let bindings = version.hosts.iter().map(|host| parse_host(host)).collect();
            let (preset, _) = find_earlier_version(&KeyInfo { bindings, ..KeyInfo::new("key") }).unwrap();
            assert_eq!(preset.name, version.name);
        }
    }
}
