//! Reads a file to import and detects its format.

use std::path::Path;

use anyhow::{Result, ensure};
use sealpoint_vault::Contents;

use super::{
    assignments,
    findings::{Destination, DetectedSecret, Findings},
    mcp,
    plan::{ImportOptions, Plan, Planner},
    ssh::{self, PassphrasePrompt},
    ssh_config, variables,
};
use crate::{
    config::Config,
    files::{TextFile, display_path},
};

pub struct Source {
    pub kind: SourceKind,
    pub(super) file: TextFile,
    pub(super) findings: Findings,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SourceKind {
    /// A `.env` file, a shell startup file or AWS credentials.
    Variables,
    Mcp,
    Ssh,
}

impl Source {
    /// Detects the format from the contents and extension.
    pub fn read(path: &Path) -> Result<Self> {
        let file = TextFile::read(path)?;
        let first_line = assignments::split_lines(&file.text)
            .find(|line| !line.is_empty() && !assignments::is_comment(line))
            .unwrap_or_default();
        ensure!(
            !first_line.starts_with("-----BEGIN"),
            "{} is a key itself. For an SSH key, use `sp key add NAME --auth ssh < FILE`, or import ~/.ssh/config",
            display_path(path)
        );
        let is_json = first_line.starts_with('{')
            || first_line.starts_with("/*")
            || path.extension().is_some_and(|extension| extension == "json");
        let mut findings = Findings::default();
        let kind = if is_json || Config::is_toml(&file) {
            mcp::find_mcp_secrets(&Config::parse(&file)?.to_value(), &mut findings);
            SourceKind::Mcp
        } else {
            for group in assignments::parse_assignments(&file.text, &mut findings) {
                variables::find_secrets(&group, &mut findings);
            }
            // A script line such as `hostname -f` must not classify a file with keys as an SSH config.
            let is_ssh = findings.secrets.is_empty() && ssh_config::is_ssh_config(&file.text);
            if is_ssh { SourceKind::Ssh } else { SourceKind::Variables }
        };
        Ok(Self { kind, file, findings })
    }

    pub fn create_plan(
        &self,
        contents: &Contents,
        options: &ImportOptions,
        prompt: PassphrasePrompt,
    ) -> Result<Plan> {
        let mut planner = Planner::new(contents);
        if self.kind == SourceKind::Ssh {
            ensure!(options.hosts.is_empty(), "--host is not for an SSH config, which names its own hosts");
            ssh::plan_hosts(&self.file, contents, options, prompt, &mut planner)?;
        } else {
            planner.add_findings(&self.findings, options)?;
        }
        Ok(planner.plan)
    }

    pub fn has_keys(&self) -> bool {
        !self.findings.secrets.is_empty()
    }

    /// Locations of the keys that can be imported without `--host`.
    pub(crate) fn known_keys(&self) -> impl Iterator<Item = &str> {
        let is_known = |found: &&DetectedSecret| !matches!(found.destination, Destination::Unknown(_));
        self.findings.secrets.iter().filter(is_known).map(|found| found.location.as_str())
    }

    /// Labels of the probable secrets that need `--host`.
    pub(crate) fn unknown_keys(&self) -> impl Iterator<Item = &str> {
        let is_unknown = |found: &&DetectedSecret| matches!(found.destination, Destination::Unknown(_));
        self.findings.secrets.iter().filter(is_unknown).map(|found| found.label.as_str())
    }
}
