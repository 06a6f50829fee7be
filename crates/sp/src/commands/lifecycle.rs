//! `sp init`, `unlock`, `serve`, `lock`, `stop` and `status`.

use std::time::Duration;

use anyhow::{Result, bail};
use sealpoint_client::{OperatorClient, StateDirectory, Status, slots::RECOVERY_KEY_HINT, text};
use sealpoint_crypto::Secret;
use sealpoint_policy::{UnlockOptions, VaultState};
use sealpoint_vault::{check_passphrase_strength, parse_duration};
use serde_json::json;

use crate::{
    context::{Context, harden_process},
    output::{self, BOLD, get_status_style},
    prompt,
};

#[derive(clap::Args, Default)]
pub(crate) struct UnlockArgs {
    /// Lock again after this duration (such as 30m or 12h), overriding the auto-lock setting
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Let approved agents continue while the screen is locked, for this unlock only
    #[arg(long)]
    away: bool,
}

impl UnlockArgs {
    pub(crate) fn to_unlock_options(&self) -> UnlockOptions {
        UnlockOptions { duration: self.duration, away: self.away, resume_sessions: Vec::new() }
    }
}

pub(crate) async fn init(context: &Context) -> Result<()> {
    create_vault(context).await?;
    // `--passphrase-file` suggests a script, which cannot respond to the prompt.
    if context.passphrase_file.is_some() { Ok(()) } else { hide_recovery_key(context) }
}

pub(crate) async fn create_vault(context: &Context) -> Result<OperatorClient> {
    harden_process()?;
    let state_directory = context.find_state_directory()?;
    OperatorClient::check_uninitialized(&state_directory)?;
    let passphrase = match context.read_passphrase_file()? {
        Some(passphrase) => passphrase,
        None if prompt::has_terminal() => prompt_new_passphrase()?,
        None => {
            bail!("a new vault needs a passphrase. Run this at a terminal, or give --passphrase-file PATH")
        }
    };
    let (operator, recovery_key) = OperatorClient::create(&state_directory, &passphrase).await?;
    context.print_result(
        format!(
            "Created the vault at {}.\n\n{}",
            state_directory.vault_path().display(),
            format_recovery_notice(&recovery_key)
        ),
        json!({"vault": state_directory.vault_path().to_string_lossy(), "recovery_key": recovery_key}),
    );
    Ok(operator)
}

pub(crate) fn prompt_new_passphrase() -> Result<Secret> {
    output::print_warning(
        "Choose a passphrase of four or more unrelated words. An agent can copy the vault and brute-force it.",
    );
    prompt::read_hidden_confirmed("New passphrase", |passphrase| {
        check_passphrase_strength(passphrase).map_err(output::format_sentence)
    })
}

pub(crate) fn format_recovery_notice(recovery_key: &Secret) -> String {
    format!(
        "Your recovery key, shown only now:\n\n    {BOLD}{}{BOLD:#}\n\n\
         {RECOVERY_KEY_HINT} Keep it out of the scrollback too.",
        recovery_key.expose()
    )
}

/// Clears the scrollback, which an agent can read (for example with `tmux capture-pane`).
pub(crate) fn hide_recovery_key(context: &Context) -> Result<()> {
    if context.is_interactive() {
        prompt::read_input("\nPress Enter once you have written it down; the screen will be cleared.")?;
        output::clear_screen()?;
    }
    Ok(())
}

pub(crate) async fn unlock(context: &Context, args: &UnlockArgs) -> Result<()> {
    context.authenticate()?.unlock(args.to_unlock_options()).await?;
    announce_unlocked(context).await
}

pub(crate) async fn announce_unlocked(context: &Context) -> Result<()> {
    let state_directory = context.find_state_directory()?;
    let status = sealpoint_client::get_status(&state_directory).await?;
    let state = status.map_or("locked".into(), |status| text::describe_vault_state(status.vault));
    context.print_result(format!("The vault is {state}."), status_to_json(&state_directory, status));
    Ok(())
}

pub(crate) async fn serve(context: &Context, args: &UnlockArgs) -> Result<()> {
    Err(context.authenticate()?.serve(args.to_unlock_options()).await.into())
}

pub(crate) async fn lock(context: &Context) -> Result<()> {
    let state_directory = context.find_state_directory()?;
    let status = sealpoint_client::lock(&state_directory).await?;
    let note = if status.is_some() { "" } else { " No gateway is running." };
    context.print_result(format!("{}{note}", text::LOCKED_MESSAGE), status_to_json(&state_directory, status));
    Ok(())
}

pub(crate) async fn stop(context: &Context) -> Result<()> {
    let state_directory = context.find_state_directory()?;
    let message = if sealpoint_client::stop(&state_directory).await? {
        "Locked, and the gateway has stopped."
    } else {
        "No gateway was running."
    };
    context.print_result(message, status_to_json(&state_directory, None));
    Ok(())
}

pub(crate) async fn print_status(context: &Context) -> Result<()> {
    let state_directory = context.find_state_directory()?;
    let status = sealpoint_client::get_status(&state_directory).await?;
    let colorize =
        |state: &str, text: &str| format!("{}{text}{:#}", get_status_style(state), get_status_style(state));
    let lines = match status {
        Some(Status { pid, vault, screen }) => format!(
            "Gateway  {} (pid {pid})\nVault    {}\nScreen   {}",
            colorize("running", "running"),
            colorize(vault.as_str(), &text::describe_vault_state(vault)),
            text::get_screen_label(screen)
        ),
        None if state_directory.vault_path().exists() => {
            format!("Gateway  stopped\nVault    {}; `sp up` unlocks it", colorize("locked", "locked"))
        }
        None => "Gateway  stopped\nVault    absent; `sp up` creates it".into(),
    };
    context.print_result(lines, status_to_json(&state_directory, status));
    Ok(())
}

fn status_to_json(state_directory: &StateDirectory, status: Option<Status>) -> serde_json::Value {
    let Some(Status { pid, vault, screen }) = status else {
        return json!({"gateway": "stopped", "pid": null, "vault": if state_directory.vault_path().exists() { "locked" } else { "absent" }});
    };
    let mut object = json!({"gateway": "running", "pid": pid, "vault": vault.as_str(), "screen": screen});
    if let VaultState::Unlocked { until, away } = vault {
        (object["until"], object["away"]) = (json!(until), json!(away));
    }
    object
}
