//! Detects base-URL overrides: with `OPENAI_BASE_URL` set, `OPENAI_API_KEY` may belong to another service.

use std::collections::BTreeMap;

use sealpoint_credentials::{DEFAULT_AUTH, parse_binding, presets::Preset};

use super::{
    assignments::{Assignment, AssignmentGroup},
    findings::Destination,
};

/// Name suffixes that mark a variable as an address.
const ADDRESS_SUFFIXES: [&str; 9] =
    ["URL", "URI", "HOST", "HOSTNAME", "ENDPOINT", "BASE", "SERVER", "INSTANCE", "REGISTRY"];

/// Address assignments, keyed by the service prefix of their name: `OPENAI` for `OPENAI_API_BASE`.
pub(super) struct Addresses<'a>(BTreeMap<String, Vec<&'a Assignment>>);

impl<'a> Addresses<'a> {
    pub(super) fn from_assignments(assignments: impl Iterator<Item = &'a Assignment>) -> Self {
        let mut services = BTreeMap::<_, Vec<_>>::new();
        for assignment in assignments.filter(|assignment| !assignment.value.is_empty()) {
            let mut words = split_name(&assignment.name);
            let is_address = |word: &mut String| ADDRESS_SUFFIXES.contains(&word.as_str());
            if words.pop_if(is_address).is_some() {
                while words.pop_if(|word| is_address(word) || word == "API" || word == "CONFIG").is_some() {}
                services.entry(words.join("_")).or_default().push(assignment);
            }
        }
        Self(services)
    }

    /// Returns `preset`, unless an address for the service or for `variable` is outside the preset's hosts.
    pub(super) fn resolve_destination(
        &self,
        preset: &'static Preset,
        variable: &str,
        group: &AssignmentGroup,
    ) -> Destination {
        let words = split_name(variable);
        // `VITE_API_URL` does not apply to `VITE_OPENAI_KEY`, but `LLM_URL` applies to `LLM_KEY`.
        let prefixes = (1..words.len()).map(|count| words[..count].join("_"));
        let prefixes = prefixes.filter(|prefix| preset.is_named_in(prefix) || !preset.is_named_in(variable));
        let names = preset.names().map(str::to_ascii_uppercase);
        // A bare `HOST` is a listen address in a `.env` file, but an upstream in a profile or MCP server.
        let services = prefixes.chain(names).chain(group.name.as_ref().map(|_| String::new()));
        let is_preset_host = |address: &&&Assignment| {
            parse_binding(address.value.trim_start_matches("http://"), DEFAULT_AUTH, false).is_ok_and(
                |parsed| preset.bindings().iter().any(|binding| binding.covers_origin(&parsed.origin)),
            )
        };
        let addresses = services.filter_map(|service| self.0.get(&service)).flatten();
        match addresses.filter(|address| !is_preset_host(address)).map(|address| &address.name).min() {
            Some(name) => Destination::Unknown(format!("{name} points away from {}", preset.name)),
            None => Destination::Service(preset),
        }
    }
}

fn split_name(name: &str) -> Vec<String> {
    name.split(['_', '-', '.']).map(str::to_ascii_uppercase).collect()
}
