//! Required features: additions to the format that a binary must implement in order to open a vault.

use crate::{Contents, Error, Result};

struct Feature {
    name: &'static str,
    /// A vault requires the feature only while this holds, so that older binaries can open all other vaults.
    is_used: fn(&Contents) -> bool,
}

/// Add an entry for each stored field or scheme option that an older binary must not ignore.
const SUPPORTED_FEATURES: &[Feature] = &[Feature {
    name: "oauth-target",
    is_used: |contents| {
        let mut option_names = contents.keys.iter().flat_map(|key| key.info.options.keys());
        option_names.any(|name| matches!(name.as_str(), "audience" | "resources"))
    },
}];

pub(crate) fn list_required(contents: &Contents) -> Vec<String> {
    let used = SUPPORTED_FEATURES.iter().filter(|feature| (feature.is_used)(contents));
    used.map(|feature| feature.name.into()).collect()
}

pub(crate) fn check_supported(required: &[String]) -> Result<()> {
    match required.iter().find(|name| !SUPPORTED_FEATURES.iter().any(|feature| feature.name == *name)) {
        Some(name) => Err(Error::UnsupportedFeature(name.clone())),
        None => Ok(()),
    }
}
