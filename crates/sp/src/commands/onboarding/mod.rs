//! `sp import`, `setup` and `doctor`.

mod doctor;
mod import;
mod setup;

use std::process::ExitCode;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Import keys from a .env file, AWS credentials, an SSH config or an agent's MCP config
    Import(import::Args),
    /// Connect an agent to Sealpoint
    Setup(setup::Args),
    /// Check this machine's configuration, and search for plaintext keys
    Doctor,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Import(args) => import::run(context, args).await?,
            Self::Setup(args) => setup::run(context, args).await?,
            Self::Doctor => return doctor::run(context).await,
        }
        Ok(ExitCode::SUCCESS)
    }
}
