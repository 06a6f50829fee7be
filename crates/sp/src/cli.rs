//! Command-line definition and dispatch.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, anyhow};
use clap::{
    CommandFactory, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};
use sealpoint_client::{McpBackend, StateDirectory};
use sealpoint_launcher::aws_shim::AwsShim;
use sealpoint_types::Id;

use crate::{
    commands::{
        activity, approvals, audit, config, console, drill, host, key, lifecycle, onboarding, presign, run,
        sandbox, slot, up, watch,
    },
    context::{Context, Options},
    output,
};

/// Lets AI coding agents use API keys and SSH keys without holding them.
#[derive(Parser)]
#[command(name = "sp", version, max_term_width = 100, after_help = "New here? Run `sp up`.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Create the vault if needed, start the gateway, unlock, and show approval requests
    Up(up::Args),
    /// Run a command whose tools use your keys through the gateway
    Run(run::Args),
    /// Inspect the sandbox of `sp run`
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Serve MCP on standard input and output, for an agent
    Mcp,
    /// Ask the operator for a presigned AWS URL, which works outside the gateway and after a lock
    Presign(presign::Args),
    /// Lock the vault: no agent can use any key
    Lock,
    /// Unlock the vault, starting the gateway in the background if needed
    Unlock(lifecycle::UnlockArgs),
    /// Show whether the gateway is running and the vault is locked
    Status,
    /// Add, list, edit, rotate or remove keys
    #[command(subcommand)]
    Key(key::Command),
    #[command(flatten)]
    Host(host::Command),
    #[command(flatten)]
    Onboarding(onboarding::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a directory
    Man { directory: PathBuf },
    /// Review approval requests in a terminal UI
    Watch,
    #[command(flatten)]
    Console(console::Command),
    /// List pending approval requests
    Pending,
    /// Approve a pending request
    Approve {
        /// From `sp pending`
        id: Id,
    },
    /// Deny a pending request
    Deny {
        /// From `sp pending`
        id: Id,
    },
    /// End a session and close its connections
    Revoke {
        /// From `sp sessions`
        id: Id,
    },
    /// List sessions
    Sessions(activity::SessionsArgs),
    /// List calls
    Activity(activity::ActivityArgs),
    /// Verify, export or prune the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    #[command(flatten)]
    Drill(drill::Command),
    /// Show or change settings
    #[command(subcommand)]
    Config(config::Command),
    /// Add, list or remove unlock methods
    #[command(subcommand)]
    Slot(slot::Command),
    /// Set or remove the approval PIN
    #[command(subcommand)]
    Pin(config::PinCommand),
    /// Create the vault
    Init,
    /// Unlock, and run the gateway in the foreground
    Serve(lifecycle::UnlockArgs),
    /// Lock the vault and stop the gateway
    Stop,
    #[command(hide = true)]
    Gateway { state_directory: PathBuf },
    #[command(hide = true)]
    AwsShim(AwsShim),
}

impl Cli {
    /// Parses the process arguments, and exits on a usage error.
    pub(crate) fn parse_or_exit() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            // `--per-call` has an optional value, which clap recognizes only after `=`.
            let value = std::env::args_os().skip_while(|argument| argument != "--per-call").nth(1);
            if let Some(ContextValue::String(unexpected)) = error.get(ContextKind::InvalidArg)
                && value.is_some_and(|value| value == **unexpected && !unexpected.starts_with('-'))
            {
                let tip = format!("to give --per-call a value, write --per-call={unexpected}");
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }

    pub(crate) fn run(self) -> Result<ExitCode> {
        let context = Context::new(self.options);
        match self.command {
            // These commands require the main thread and create their own runtimes.
            Command::Gateway { state_directory } => run_gateway(state_directory),
            Command::Run(args) => run::run(&context, args),
            command => {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let result = runtime.block_on(command.run(&context));
                // A thread may be blocked on standard input.
                runtime.shutdown_background();
                result
            }
        }
    }
}

impl Command {
    async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Host(command) => return command.run(context).await,
            Self::Onboarding(command) => return command.run(context).await,
            Self::Console(command) => return command.run(context).await,
            Self::AwsShim(shim) => return shim.run(),
            Self::Drill(command) => return command.run(context).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "sp", &mut script);
                output::print_line(String::from_utf8_lossy(&script).trim_end());
                Ok(())
            }
            Self::Man { directory } => std::fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
                .with_context(|| format!("cannot write to {}", directory.display())),
            Self::Up(args) => up::run(context, args).await,
            Self::Mcp => sealpoint_mcp::serve(McpBackend::new(context.find_state_directory()?))
                .await
                .map_err(|error| anyhow!(error)),
            Self::Presign(args) => presign::run(context, args).await,
            Self::Sandbox(command) => command.run(context),
            Self::Lock => lifecycle::lock(context).await,
            Self::Unlock(args) => lifecycle::unlock(context, &args).await,
            Self::Status => lifecycle::print_status(context).await,
            Self::Key(command) => command.run(context).await,
            Self::Watch => watch::run(context, context.authenticate()?).await,
            Self::Pending => approvals::list_pending(context).await,
            Self::Approve { id } => approvals::approve(context, id).await,
            Self::Deny { id } => approvals::deny(context, id).await,
            Self::Revoke { id } => approvals::revoke(context, id).await,
            Self::Sessions(args) => activity::list_sessions(context, &args).await,
            Self::Activity(args) => activity::list_calls(context, &args).await,
            Self::Audit(command) => command.run(context).await,
            Self::Config(command) => command.run(context).await,
            Self::Slot(command) => command.run(context).await,
            Self::Pin(command) => command.run(context).await,
            Self::Init => lifecycle::init(context).await,
            Self::Serve(args) => lifecycle::serve(context, &args).await,
            Self::Stop => lifecycle::stop(context).await,
            Self::Gateway { .. } | Self::Run(_) => unreachable!("dispatched in `Cli::run`"),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn run_gateway(state_directory: PathBuf) -> Result<ExitCode> {
    crate::context::harden_process()?;
    let state_directory = StateDirectory::from_path(&state_directory)?;
    let status = sealpoint_platform::run_main_loop(move || match sealpoint_server::run(&state_directory) {
        Ok(()) => 0,
        Err(error) => {
            output::print_error(error.code, &error.message);
            1
        }
    });
    Ok(if status == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_definition_passes_clap_validation() {
        Cli::command().debug_assert();
    }
}
