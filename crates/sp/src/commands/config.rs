//! `sp config` and `sp pin`.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use sealpoint_client::{
    PreparedChange,
    settings::{self, Setting},
};
use sealpoint_vault::{Settings, validate_pin};
use serde_json::json;

use crate::{context::Context, output, prompt};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show one setting, or all
    Get {
        #[arg(value_parser = PossibleValuesParser::new(Settings::NAMES))]
        name: Option<String>,
    },
    /// Change a setting
    Set {
        #[arg(value_parser = PossibleValuesParser::new(Settings::NAMES))]
        name: String,
        /// `lock` or `continue`; a duration such as 8h or 45s; a proxy URL; comma-separated hosts; or `none`.
        /// `-` reads the value from a hidden prompt or standard input, for a URL with a password
        value: String,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum PinCommand {
    /// Set the PIN for approvals in the terminal UI, from a hidden prompt or standard input
    Set,
    /// Remove the PIN, so that approvals require the passphrase
    Remove,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let operator = context.authenticate()?;
        let stored = &operator.vault().contents.settings;
        match self {
            Self::Get { name: Some(name) } => {
                let setting = settings::find_setting(stored, &name)?;
                context.print_result(&setting.value, &setting);
            }
            Self::Get { name: None } => {
                let format_row = |setting: &Setting| [setting.name.into(), setting.value.clone()];
                output::print_list(
                    context.json,
                    &settings::list_settings(stored),
                    ["SETTING", "VALUE"],
                    format_row,
                    "",
                );
            }
            Self::Set { name, mut value } => {
                ensure!(
                    name != "upstream-proxy" || !value.contains('@'),
                    "any program can read a password in an argument. Run `sp config set {name} -` and type the URL"
                );
                if value == "-" {
                    value = prompt::read_piped_secret()?
                        .map_or_else(|| prompt::read_hidden(&name), Ok)?
                        .expose()
                        .into();
                }
                let (prepared, setting) = settings::prepare_set(&name, &stored.get(&name)?, &value)?;
                context.print_result(context.apply_change(&operator, prepared, None).await?, setting);
            }
        }
        Ok(())
    }
}

impl PinCommand {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        let operator = context.authenticate()?;
        let prepared = match self {
            Self::Set => match prompt::read_piped_secret()? {
                Some(pin) => settings::prepare_set_pin(pin)?,
                None => prompt_new_pin()?,
            },
            Self::Remove => settings::prepare_remove_pin(),
        };
        let message = context.apply_change(&operator, prepared, None).await?;
        context.print_result(message, json!({"pin": matches!(self, Self::Set)}));
        Ok(())
    }
}

pub(crate) fn prompt_new_pin() -> Result<PreparedChange> {
    let pin = prompt::read_hidden_confirmed(&settings::format_pin_label(), |pin| {
        validate_pin(pin).map_err(output::format_sentence)
    })?;
    Ok(settings::prepare_set_pin(pin)?)
}
