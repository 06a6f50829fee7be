//! Imports keys from existing files.
//!
//! A [`Source`] is a parsed file. A [`Plan`] is the set of changes that it would make to a vault.

mod addresses;
mod assignments;
mod findings;
mod mcp;
mod plan;
mod replace;
mod source;
mod ssh;
mod ssh_config;
mod variables;

pub use findings::Skipped;
pub use plan::{ImportOptions, Plan, PlannedKey};
pub use source::{Source, SourceKind};
pub use ssh::PassphrasePrompt;
