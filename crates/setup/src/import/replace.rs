//! Replaces imported values in the source file with their placeholders.

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Result, bail, ensure};
use sealpoint_vault::Contents;

use super::{
    plan::{ImportOptions, Plan, secret_values},
    source::{Source, SourceKind},
};
use crate::files::display_path;

impl Source {
    /// Replaces the values that are already in the vault, and returns their key names.
    pub fn replace_stored_values(&self, contents: &Contents) -> Result<Vec<String>> {
        let mut plan =
            self.create_plan(contents, &ImportOptions::default(), &|_| bail!("no SSH key is opened here"))?;
        plan.keys.retain(|planned_key| !planned_key.is_new && !planned_key.keeps_plaintext);
        if !plan.keys.is_empty() {
            self.replace_values(&plan)?;
        }
        Ok(plan.keys.into_iter().map(|planned_key| planned_key.key.info.name).collect())
    }

    /// Replaces every occurrence, including in comments, and changes no other byte. Call only after `plan` is stored.
    pub fn replace_values(&self, plan: &Plan) -> Result<()> {
        let (file, path) = (&self.file, display_path(&self.file.path));
        ensure!(self.kind != SourceKind::Ssh, "an SSH key has no placeholder");
        ensure!(file.path.is_file(), "{path} is not a file that can be rewritten");
        let (mut patterns, mut placeholders) = (Vec::new(), Vec::new());
        let replaced_keys = || {
            plan.keys
                .iter()
                .filter(|planned_key| !planned_key.keeps_plaintext)
                .map(|planned_key| &planned_key.key)
        };
        for key in replaced_keys() {
            for value in secret_values(&key.secret) {
                let escaped = value.replace('\\', "\\\\");
                for pattern in [value, &escaped, &escaped.replace('/', "\\/")] {
                    patterns.push(file.encode(pattern));
                    placeholders.push(file.encode(&key.info.placeholder));
                }
            }
        }
        let (old, mut new) = (file.bytes.as_deref().unwrap_or_default(), Vec::new());
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&patterns)?;
        searcher.replace_all_with_bytes(old, &mut new, |matched, value, new| {
            // A match inside a longer token belongs to another key, which may not be in the vault.
            // The hyphen of `${NAME:-value}` is not part of a token.
            let before = Some(&old[..matched.start()]).filter(|before| !before.ends_with(b":-"));
            let mut adjacent_bytes = before.and_then(<[u8]>::last).into_iter().chain(old.get(matched.end()));
            let is_substring =
                adjacent_bytes.any(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte));
            new.extend(if is_substring { value } else { &placeholders[matched.pattern()] });
            true
        });
        file.write(&new)?;
        let remaining = Self::read(&file.path)?.findings.secrets;
        let unreplaced = remaining.iter().find(|found| replaced_keys().any(|key| key.secret == found.secret));
        match unreplaced {
            Some(found) => {
                bail!(
                    "{} is written with escapes, and is still in {path}. Replace it by hand",
                    found.location
                )
            }
            None => Ok(()),
        }
    }
}
