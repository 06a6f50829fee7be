//! Brings a key up to date with a corrected preset.

use std::collections::HashMap;

use sealpoint_credentials::{
    correct_placeholder,
    presets::{self, Preset},
};
use sealpoint_ipc::{Error, Result};
use sealpoint_vault::{Binding, Change, Edit, KeyInfo};

use crate::change::PreparedChange;

pub struct PresetUpdate {
    /// One line for each difference, for the operator to confirm.
    pub differences: Vec<String>,
    edit: Edit<KeyInfo>,
}

/// The name of the key that holds each variable.
type VariableOwners<'a> = HashMap<&'a str, &'a str>;

impl PresetUpdate {
    pub fn key_name(&self) -> &str {
        &self.edit.base.name
    }

    pub fn into_change(self) -> PreparedChange {
        let message = format!("Updated {}. Restart `sp run` to get its new variables.", self.key_name());
        PreparedChange { change: Change::EditKey(Box::new(self.edit)), message }
    }
}

pub fn list_preset_updates<'a>(keys: impl IntoIterator<Item = &'a KeyInfo> + Clone) -> Vec<PresetUpdate> {
    let variables = |key: &'a KeyInfo| key.env.iter().map(|variable| (&**variable, &*key.name));
    let owners = keys.clone().into_iter().flat_map(variables).collect();
    keys.into_iter().filter_map(|key| build_update(key, &owners)).collect()
}

pub fn find_preset_update<'a>(
    name: &str,
    keys: impl IntoIterator<Item = &'a KeyInfo> + Clone,
) -> Result<PresetUpdate> {
    list_preset_updates(keys).into_iter().find(|update| update.key_name() == name).ok_or_else(|| {
        Error::failed(format!(
            "{name} has no preset update: it is up to date, or its hosts are not a preset's"
        ))
    })
}

fn build_update(base: &KeyInfo, owners: &VariableOwners) -> Option<PresetUpdate> {
    let mut edited = base.clone();
    if let Some((preset, earlier_variables)) = presets::find_earlier_version(base) {
        update_bindings(&mut edited, preset);
        // A second account leaves the variables to the first, and a variable that the operator removed stays removed.
        if preset.env.iter().all(|variable| owners.get(&**variable).is_none_or(|owner| *owner == base.name)) {
            let is_new = |name: &&String| !earlier_variables.contains(name) && !base.env.contains(name);
            edited.env.extend(preset.env.iter().filter(is_new).cloned());
        }
    }
    edited.placeholder = correct_placeholder(&base.placeholder).unwrap_or(edited.placeholder);
    let differences = list_differences(base, &edited);
    (!differences.is_empty()).then(|| PresetUpdate { differences, edit: Edit { base: base.clone(), edited } })
}

/// A host that the key already has keeps its `public` setting.
fn update_bindings(key: &mut KeyInfo, preset: &Preset) {
    let keep_public = |binding: Binding| {
        let existing = key.bindings.iter().find(|existing| existing.origin == binding.origin);
        Binding { public: existing.map_or(binding.public, |existing| existing.public), ..binding }
    };
    key.bindings = preset.bindings().into_iter().map(keep_public).collect();
}

fn list_differences(base: &KeyInfo, edited: &KeyInfo) -> Vec<String> {
    let describe_missing = |verb: &str, from: &KeyInfo, to: &KeyInfo| {
        let missing = from.bindings.iter().filter(|binding| !to.bindings.contains(binding));
        missing.map(|binding| format!("{verb} the host {binding} as {}", binding.auth)).collect::<Vec<_>>()
    };
    let mut differences =
        [describe_missing("remove", base, edited), describe_missing("add", edited, base)].concat();
    let new_variables = edited.env.iter().filter(|name| !base.env.contains(name));
    differences.extend(new_variables.map(|name| format!("add the variable {name}")));
    if edited.placeholder != base.placeholder {
        differences.push(
            "replace the placeholder, whose format the service's client rejects; a file that holds it needs the new one"
                .into(),
        );
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholder_in_the_wrong_alphabet_is_replaced_once() {
        let key = KeyInfo { placeholder: format!("sbp_SEALPOINT{}", "A".repeat(31)), ..KeyInfo::new("key") };
        let edited = find_preset_update("key", [&key]).unwrap().edit.edited;
        let digits = edited.placeholder.strip_prefix("sbp_").unwrap();
        assert!(digits.len() == 40 && digits.chars().all(|digit| digit.is_ascii_hexdigit()));
        assert!(list_preset_updates([&edited]).is_empty());
    }
}
