//! `sp console`.

use std::process::ExitCode;

use anyhow::Result;
use sealpoint_client::OperatorClient;
use sealpoint_console::Console;
use sealpoint_policy::UnlockOptions;
use sealpoint_vault::SealedVault;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    context::{Context, harden_process},
    output::{self, BOLD},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve the web console until interrupted. The page requires authentication
    Console(Args),
}

#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Print the URL without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Listen on this localhost port instead of a free one. While the console is stopped, an agent can serve
    /// its own page on that port
    #[arg(long, value_parser = clap::value_parser!(u16).range(1024..))]
    port: Option<u16>,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self::Console(args) = self;
        serve(context, &args, "", UnlockOptions::default(), None).await.map(|()| ExitCode::SUCCESS)
    }
}

/// Opens the browser at the URL `fragment`. With an `operator`, notifications start before any page authenticates.
pub(crate) async fn serve(
    context: &Context,
    args: &Args,
    fragment: &str,
    unlock_options: UnlockOptions,
    operator: Option<OperatorClient>,
) -> Result<()> {
    harden_process()?;
    let state_directory = context.find_state_directory()?;
    SealedVault::read(&state_directory.vault_path())?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let console = Console::start(&state_directory, args.port.unwrap_or(0), unlock_options)?;
    if let Some(operator) = operator {
        console.attach(&operator).await?;
    }
    let url = format!("{}{fragment}", console.url());
    context.print_result(
        format!("The console is at {BOLD}{url}{BOLD:#} until you press Ctrl-C."),
        json!({"url": url}),
    );
    if !args.no_open {
        tokio::spawn(async move {
            if let Err(error) = sealpoint_platform::open_in_browser(&url).await {
                output::print_warning(&format!("Cannot open a browser ({error}). Open the URL manually."));
            }
        });
    }
    let shutdown_signal = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    console.notify_until(shutdown_signal).await;
    if sealpoint_client::get_status(&state_directory).await?.is_some_and(|status| status.vault.is_unlocked())
    {
        output::print_warning("The vault is still unlocked. `sp lock` locks it.");
    }
    Ok(())
}
