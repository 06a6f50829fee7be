//! `sp sandbox explain`, and what `sp run` says about its sandbox.

use std::{
    io::{IsTerminal, stderr},
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use sealpoint_client::text::escape_control_chars;
use sealpoint_launcher::sandbox::PathOptions;
use sealpoint_sandbox::{Access, Change, ChangeKind, Policy};
use sealpoint_types::Confinement;

use crate::{context::Context, output};

const MAX_LISTED_CHANGES: usize = 50;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show what applies to a path under `sp run` in this directory, and why
    Explain {
        path: PathBuf,
        #[command(flatten)]
        options: PathOptions,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let Self::Explain { path, options } = self;
        let policy = Policy::new(&options.to_policy_options(&context.find_state_directory()?)?)?;
        let explanation = policy.explain(&std::path::absolute(&path).context("PATH cannot be used")?);
        let mut lines = vec![format!(
            "{} is {}: {}.",
            explanation.path.display(),
            explanation.access,
            explanation.reason
        )];
        if explanation.rule_path != explanation.path {
            lines.push(format!("The rule is on {}.", explanation.rule_path.display()));
        }
        let is_fixed = explanation.path.starts_with(context.find_state_directory()?.path());
        lines.extend(
            match explanation.access {
                Access::Writable if explanation.reported_at_exit => {
                    Some("It can run code outside the sandbox, so such a change is reported at exit.")
                }
                Access::Writable => None,
                _ if is_fixed => None,
                Access::ReadOnly => Some("`--allow-write PATH` makes it writable."),
                Access::Hidden => Some("`--allow-read PATH` makes it readable."),
                Access::Private => Some("The directory starts empty and is discarded at exit. `--allow-write PATH` shares a path."),
            }
            .map(String::from),
        );
        let text: Vec<_> = lines.iter().map(|line| escape_control_chars(line)).collect();
        let object = serde_json::json!({
            "path": explanation.path.to_string_lossy(),
            "access": explanation.access,
            "reason": explanation.reason,
            "rule_path": explanation.rule_path.to_string_lossy(),
            "reported_at_exit": explanation.reported_at_exit,
        });
        context.print_result(text.join("\n"), object);
        Ok(())
    }
}

/// `fallback_reasons` says why each preferred mechanism is unavailable.
pub(super) fn print_limitations(confinement: Confinement, policy: &Policy, fallback_reasons: &[String]) {
    let limitations = sealpoint_sandbox::list_limitations(confinement);
    if !fallback_reasons.is_empty() {
        output::print_warning(&format!(
            "sp: namespaces are unavailable ({}). On Ubuntu, Sealpoint's package has an AppArmor profile that allows them.",
            fallback_reasons.join("; ")
        ));
    }
    if !limitations.is_empty() {
        output::print_warning(&format!("sp: the sandbox uses {confinement}, with these limitations:"));
        limitations.iter().for_each(|limitation| output::print_warning(&format!("  - {limitation}")));
    }
    let is_writable = std::env::current_dir().is_ok_and(|directory| policy.is_writable(&directory));
    if !is_writable && stderr().is_terminal() {
        output::print_warning(
            "sp: this directory is too broad to be a project, so the agent cannot change it. Start in a project's \
             directory, or give --allow-write PATH.",
        );
    }
}

pub(super) fn print_changes(changes: &[Change]) {
    if changes.is_empty() {
        return;
    }
    output::print_warning(
        "sp: these files changed during the session and can run code outside the sandbox. Review them:",
    );
    for Change { path, kind } in changes.iter().take(MAX_LISTED_CHANGES) {
        let verb = match kind {
            ChangeKind::Created => "created ",
            ChangeKind::Modified => "modified",
        };
        output::print_warning(&format!("  {verb} {}", path.display()));
    }
    // Listed by directory, so that a flood of harmless files cannot hide one.
    let remaining = changes.iter().skip(MAX_LISTED_CHANGES).filter_map(|change| change.path.parent());
    for directory in std::collections::BTreeSet::from_iter(remaining) {
        output::print_warning(&format!("  more in  {}", directory.display()));
    }
}
