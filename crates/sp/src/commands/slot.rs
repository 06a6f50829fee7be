//! `sp slot`: manages unlock methods.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use sealpoint_authenticators::plugin::Plugin;
use sealpoint_client::{
    OperatorClient,
    slots::{self, AddedSlot},
    text::{escape_control_chars, format_local_time},
};
use sealpoint_policy::UnlockOptions;
use sealpoint_vault::{SealedVault, Slot};
use serde_json::json;

use super::{console, lifecycle};
use crate::{
    context::Context,
    output::{self, Table},
    plugin_auth::{PluginPrompter, format_fingerprint},
    prompt,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add an unlock method. To change the passphrase, add the new one and remove the old one
    #[command(subcommand)]
    Add(UnlockMethod),
    /// List the unlock methods
    List,
    /// Remove an unlock method, and rotate the vault's data key
    Remove {
        /// The unlock method's ID, or its kind if it is the only one of that kind
        slot: String,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum UnlockMethod {
    /// Another passphrase, from a hidden prompt or standard input
    Passphrase,
    /// Another recovery key, shown once
    Recovery,
    /// Touch ID, Windows Hello or a security key, for the console. Opens the console to register it
    Passkey(console::Args),
    /// A hardware key through an age plugin, for the terminal and the console
    Plugin {
        /// se (Touch ID on a Mac), yubikey or tpm; age-plugin-NAME must be on PATH
        name: String,
        /// Use the identity in this file instead of generating one. It must require a touch or a PIN
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(method) => method.add_slot(context).await,
            Self::List => list_slots(context),
            Self::Remove { slot } => remove_slot(context, &slot).await,
        }
    }
}

impl UnlockMethod {
    async fn add_slot(self, context: &Context) -> Result<()> {
        let added = match self {
            Self::Passkey(args) => {
                output::print_warning("In the console's Settings, press \"Add a passkey\".");
                return console::serve(context, &args, "#settings", UnlockOptions::default(), None).await;
            }
            Self::Recovery => return add_recovery_key(context).await,
            Self::Plugin { name, identity } => {
                // Report a missing plugin before prompting.
                Plugin::find(&name)?;
                let operator = context.authenticate()?;
                let identity = identity.as_deref().map(prompt::read_file).transpose()?;
                add_plugin(&operator, &Plugin::find(&name)?, identity).await?
            }
            Self::Passphrase => {
                let operator = context.authenticate()?;
                let passphrase =
                    prompt::read_piped_secret()?.map_or_else(lifecycle::prompt_new_passphrase, Ok)?;
                operator.add_passphrase(&passphrase).await?
            }
        };
        context.print_result(added.message, slot_to_json(&added.slot));
        Ok(())
    }
}

async fn add_recovery_key(context: &Context) -> Result<()> {
    let (added, recovery_key) = context.authenticate()?.add_recovery_key().await?;
    let mut object = slot_to_json(&added.slot);
    object["recovery_key"] = json!(recovery_key);
    context.print_result(
        format!("{}\n\n{}", added.message, lifecycle::format_recovery_notice(&recovery_key)),
        object,
    );
    if context.passphrase_file.is_some() { Ok(()) } else { lifecycle::hide_recovery_key(context) }
}

fn list_slots(context: &Context) -> Result<()> {
    let operator = context.authenticate()?;
    let slots = operator.vault().slots().iter();
    if context.json {
        slots.for_each(|slot| output::print_json(&slot_to_json(slot)));
    } else {
        Table::new(["ID", "KIND", "ADDED", "NAME"]).print(slots.map(|slot| {
            let label = slot.method.label().unwrap_or_default();
            [slot.id.to_string(), slot.method.name().into(), format_local_time(slot.added), label]
        }));
    }
    Ok(())
}

async fn remove_slot(context: &Context, name: &str) -> Result<()> {
    let sealed_vault = SealedVault::read(&context.find_state_directory()?.vault_path())?;
    // The only slot must still authenticate, so that the error can say that it is the last.
    let skipped_slot =
        slots::find_slot(sealed_vault.slots(), name).ok().filter(|_| sealed_vault.slots().count() > 1);
    let operator = context.authenticate_without_plugin(skipped_slot.map(|slot| slot.id))?;
    let slot = slots::find_slot(operator.vault().slots(), name)?;
    let question = slots::format_removal_question(slot, operator.vault().slots());
    let message = context.apply_change(&operator, slots::prepare_remove(slot.id), Some(&question)).await?;
    context.print_result(message, slot_to_json(slot));
    Ok(())
}

/// Enrolls `identity`, or a newly generated identity if it is `None`.
pub(crate) async fn add_plugin(
    operator: &OperatorClient,
    plugin: &Plugin,
    identity: Option<String>,
) -> Result<AddedSlot> {
    ensure!(prompt::has_terminal(), "adding a plugin unlock method tests it, which requires a terminal");
    let path = escape_control_chars(&plugin.path().display().to_string());
    output::print_warning(&format!(
        "Enrolling {path} for {}. It will ask for a touch or a PIN.",
        format_fingerprint(operator.vault())
    ));
    let is_generated = identity.is_none();
    let identity = identity.map_or_else(|| plugin.generate_identity(), Ok)?;
    let slot = plugin.enroll_identity(
        &identity,
        operator.vault().root(),
        &mut PluginPrompter { plugin_name: plugin.program_name() },
    );
    if slot.is_err() && is_generated {
        output::print_warning(
            "The new identity may occupy a slot on the hardware. To reuse it, pass these lines with --identity FILE:",
        );
        identity.lines().for_each(output::print_warning);
    }
    Ok(operator.add_slot(slot.map_err(|error| anyhow!(escape_control_chars(&error.to_string())))?).await?)
}

fn slot_to_json(slot: &Slot) -> serde_json::Value {
    json!({"id": slot.id, "kind": slot.method.name(), "added": slot.added, "name": slot.method.label()})
}
