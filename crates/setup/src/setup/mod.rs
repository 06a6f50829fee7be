//! Configures an agent to use Sealpoint, and reverts that configuration.

mod alias;
mod clients;
mod edits;
mod installer;
mod sandbox;
mod wrap;

pub use clients::Client;
pub use installer::{ConfirmPrompt, FileChange, Report, Setup};
