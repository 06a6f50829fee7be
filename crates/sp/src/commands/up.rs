//! `sp up`: creates the vault if needed, unlocks it, and opens the terminal UI or the console.

use anyhow::Result;
use sealpoint_authenticators::plugin::Plugin;
use sealpoint_client::{OperatorClient, settings};
use sealpoint_policy::UnlockOptions;
use sealpoint_vault::OnScreenLock;

use super::{
    config, console, key,
    lifecycle::{self, UnlockArgs},
    slot, watch,
};
use crate::{
    context::Context,
    output::{self, BOLD},
    prompt,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    unlock: UnlockArgs,
    /// Open the web console instead of the terminal UI
    #[arg(long)]
    console: bool,
}

pub(crate) async fn run(context: &Context, args: Args) -> Result<()> {
    let is_interactive = context.is_interactive();
    let operator = match context.find_state_directory()?.vault_path().exists() {
        // The console page authenticates anyway, so avoid prompting twice.
        true if args.console && context.passphrase_file.is_none() => {
            return console::serve(
                context,
                &console::Args::default(),
                "",
                args.unlock.to_unlock_options(),
                None,
            )
            .await;
        }
        true => context.authenticate()?,
        false if is_interactive && !context.yes => run_first_time_setup(context).await?,
        false => create_vault(context).await?,
    };
    operator.unlock(args.unlock.to_unlock_options()).await?;
    if args.console {
        return console::serve(
            context,
            &console::Args::default(),
            "",
            UnlockOptions::default(),
            Some(operator),
        )
        .await;
    }
    if is_interactive {
        watch::run(context, operator).await
    } else {
        lifecycle::announce_unlocked(context).await
    }
}

async fn create_vault(context: &Context) -> Result<OperatorClient> {
    let operator = lifecycle::create_vault(context).await?;
    lifecycle::hide_recovery_key(context)?;
    Ok(operator)
}

async fn run_first_time_setup(context: &Context) -> Result<OperatorClient> {
    output::print_line(&format!(
        "{BOLD}Welcome to Sealpoint.{BOLD:#} Your agents use keys through it, and never hold them.\n"
    ));
    let operator = create_vault(context).await?;

    if !offer_touch_id(&operator).await? {
        output::print_line("A short PIN lets you approve an agent without typing the passphrase each time.");
        if prompt::ask_yes_no("Set an approval PIN?", true)? {
            context.apply_change(&operator, config::prompt_new_pin()?, None).await?;
        }
    }

    output::print_line("\nWhen your screen locks, the vault locks too, and your agents stop.");
    output::print_line(
        "You can instead let approved agents continue while you are away. Sleep always locks.",
    );
    if !prompt::ask_yes_no("Lock the vault when the screen locks?", true)? {
        let prepared = settings::prepare_set_on_screen_lock(
            &operator.vault().contents.settings,
            OnScreenLock::Continue,
        )?;
        context.apply_change(&operator, prepared, None).await?;
    }

    output::print_line("\n`sp import .env` imports your keys from a file, at any time.");
    let mut question = "Type in an API key now?";
    while prompt::ask_yes_no(question, false)? {
        match key::add_key_interactively(&operator, None).await {
            Ok(()) => question = "Add another?",
            Err(error) => output::print_warning(&output::format_sentence(error)),
        }
    }
    Ok(operator)
}

/// Returns whether Touch ID was enrolled.
async fn offer_touch_id(operator: &OperatorClient) -> Result<bool> {
    let Ok(plugin) = Plugin::find("se") else {
        if sealpoint_platform::MAY_HAVE_TOUCH_ID {
            output::print_line(
                "To use Touch ID, run `brew install age-plugin-se` and then `sp slot add plugin se`.\n",
            );
        }
        return Ok(false);
    };
    if !prompt::ask_yes_no("Unlock and approve with Touch ID?", true)? {
        return Ok(false);
    }
    let result = slot::add_plugin(operator, &plugin, None).await;
    match &result {
        Ok(_) => output::print_line("Touch ID now unlocks and approves. The passphrase still works too."),
        Err(error) => output::print_warning(&output::format_sentence(error)),
    }
    Ok(result.is_ok())
}
