//! Parses OpenSSH client configs.
//!
//! `ssh -G` would execute `Match exec` commands, and the available libraries attribute a `Match` block's
//! settings to the preceding `Host`.

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, ensure};
use glob::Pattern;

use super::{assignments::split_lines, findings::Skipped};
use crate::files::{self, TextFile, display_path};

/// Stops `Include` cycles.
const MAX_INCLUDED_FILES: usize = 256;

#[derive(Default)]
pub(super) struct SshConfig {
    /// The `Host` names without wildcards, in file order.
    pub(super) aliases: Vec<String>,
    pub(super) skipped: Vec<Skipped>,
    blocks: Vec<Block>,
    file_count: usize,
}

/// Settings that apply if all `conditions` match: the block's `Host` line and those enclosing its `Include`.
struct Block {
    conditions: Vec<Vec<String>>,
    settings: Vec<(String, Vec<String>)>,
}

/// One host's settings in file order. The first value of each keyword wins.
pub(super) struct Settings<'a>(Vec<&'a (String, Vec<String>)>);

pub(super) fn is_ssh_config(text: &str) -> bool {
    split_lines(text).any(|line| {
        let mut words = line.split_whitespace();
        let keyword = words.next().unwrap_or_default().to_ascii_lowercase();
        ["host", "hostname", "include", "identityfile"].contains(&keyword.as_str())
            && words.next().is_some_and(|word| !word.starts_with('='))
            || keyword.starts_with("identityfile=")
    })
}

/// Expands a leading `~`, `%d` or `${HOME}`.
pub(super) fn expand_home(text: &str) -> Result<PathBuf> {
    let relative_path = ["~/", "%d/", "${HOME}/"].iter().find_map(|prefix| text.strip_prefix(prefix));
    relative_path.map_or_else(|| Ok(text.into()), |rest| Ok(files::get_home_directory()?.join(rest)))
}

impl SshConfig {
    pub(super) fn read(file: &TextFile) -> Result<Self> {
        let mut config = Self::default();
        config.parse_file(file, &[])?;
        let mut seen = HashSet::new();
        config.aliases.retain(|alias| seen.insert(alias.clone()));
        Ok(config)
    }

    pub(super) fn settings(&self, alias: &str) -> Settings<'_> {
        let matches_alias = |pattern: &str| {
            pattern == alias
                || pattern.contains(['*', '?']) && Pattern::new(pattern).is_ok_and(|glob| glob.matches(alias))
        };
        let is_satisfied = |patterns: &Vec<String>| {
            patterns.iter().any(|pattern| matches_alias(pattern))
                && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(matches_alias)
        };
        let blocks = self.blocks.iter().filter(|block| block.conditions.iter().all(is_satisfied));
        Settings(blocks.flat_map(|block| &block.settings).collect())
    }

    fn parse_file(&mut self, file: &TextFile, outer_conditions: &[Vec<String>]) -> Result<()> {
        self.file_count += 1;
        ensure!(
            self.file_count <= MAX_INCLUDED_FILES,
            "the Include lines form a loop, or name over {MAX_INCLUDED_FILES} files"
        );
        let mut block = Block { conditions: outer_conditions.into(), settings: Vec::new() };
        for (line_number, line) in
            (1..).zip(split_lines(&file.text)).filter(|(_, line)| !line.starts_with('#'))
        {
            let mut skip = |reason: &str| {
                self.skipped.push(Skipped {
                    location: format!("{} line {line_number}", display_path(&file.path)),
                    reason: reason.into(),
                });
            };
            let (keyword, rest) =
                line.split_once(|c: char| c.is_whitespace() || c == '=').unwrap_or((line, ""));
            let rest = rest.trim_start().trim_start_matches('=').replace(char::is_whitespace, " ");
            let words = shlex::split(&rest).unwrap_or_default();
            if words.is_empty() && !line.is_empty() {
                skip("it is not a keyword and a value");
            }
            let patterns = match keyword.to_ascii_lowercase().as_str() {
                "host" => {
                    self.aliases.extend(words.iter().filter(|word| !word.contains(['*', '?', '!'])).cloned());
                    words
                }
                "match" if rest.trim().eq_ignore_ascii_case("all") => vec!["*".into()],
                "match" => {
                    skip("the settings of a Match block are not applied");
                    Vec::new()
                }
                "include" => {
                    let conditions = block.conditions.clone();
                    self.blocks.push(Block { conditions, settings: std::mem::take(&mut block.settings) });
                    words.iter().try_for_each(|pattern| self.include(pattern, &block.conditions))?;
                    continue;
                }
                keyword => {
                    block.settings.extend((!words.is_empty()).then(|| (keyword.into(), words)));
                    continue;
                }
            };
            let next = Block { conditions: [outer_conditions, &[patterns]].concat(), settings: Vec::new() };
            self.blocks.push(std::mem::replace(&mut block, next));
        }
        self.blocks.push(block);
        Ok(())
    }

    fn include(&mut self, pattern: &str, conditions: &[Vec<String>]) -> Result<()> {
        let pattern = files::get_home_directory()?.join(".ssh").join(expand_home(pattern)?);
        let mut files = glob::glob(&pattern.to_string_lossy())?.flatten().filter(|path| path.is_file());
        files.try_for_each(|path| self.parse_file(&TextFile::read(&path)?, conditions))
    }
}

impl<'a> Settings<'a> {
    pub(super) fn all(&self, keyword: &str) -> impl Iterator<Item = &'a [String]> {
        self.0.iter().filter(move |(name, _)| name == keyword).map(|(_, words)| &words[..])
    }

    /// Returns `None` if `keyword` is unset or `none`.
    pub(super) fn first(&self, keyword: &str) -> Option<&'a str> {
        self.all(keyword).next().map(|words| &*words[0]).filter(|word| !word.eq_ignore_ascii_case("none"))
    }
}
